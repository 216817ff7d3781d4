# The median call through the gateway, with a warm pool, against the median of starting the server for each call.
timesFasterThanAStart: 28
