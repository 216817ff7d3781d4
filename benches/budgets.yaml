# The median call through the gateway, with a warm pool, against the median of starting the server for each call.
timesFasterThanAStart: 28
# The median call that runs two copies, against the median call that runs one, both with warm pools.
twoCopiesOverOne: 1.5
