# Each is a ratio of two figures from one run. docs/reference/performance.md says how they are measured.
processAgainstShared: {measure: "p50: `Process` / shared process", atMost: 1.0}
processTail: {measure: "`Process`: p99 / p50", atMost: 3}
processAgainstPerCall: {measure: "p50: process per call / `Process`", atLeast: 130}
podAgainstPerCall: {measure: "p50: process per call / `Pod`", atLeast: 60}
twoCopies: {measure: "p50 with `Pod`: two sinks / one sink", atMost: 1.5}
oneView: {measure: "p50 with one view: this build / earlier commit", atMost: 1.1}
oneWayBeside: {measure: "p50: with an extra `oneWay` sink / one sink", atMost: 2.2}
processRate: {measure: "Throughput: `Process` / process per call", atLeast: 25}
podRate: {measure: "Throughput: `Pod` calls / bare pod starts", atLeast: 0.8}
httpsRequest: {measure: "Time of one HTTPS request: Germline / unconfined", atMost: 2}
ruleCheck: {measure: "Check of a 10 kB request / 0.2 ms", atMost: 1}
ruleGrowth: {measure: "Check time per byte: 4 MiB / 0.4 MiB", atMost: 1.5}
readyCopies: {measure: "Memory: 100 ready copies / one unconfined server", atMost: 10}
memoryGrowth: {measure: "Memory: after 20,000 calls / after 2,000", atMost: 1.1}
objectGrowth: {measure: "Kernel objects: after 20,000 calls / after 2,000", atMost: 1}
manyServers: {measure: "p50: 30 servers running / 3 servers", atMost: 1.2}
largeMessages: {measure: "Time per byte: 10 MB message / 1 MB message", atMost: 1.2}
controllerScale: {measure: "Controller: 200 servers / 20 servers", atMost: 12}
neighbour: {measure: "p50: next to a misbehaving server / alone", atMost: 1.2}
soakMemory: {measure: "Memory: after the soak test / before", atMost: 1.1}
soakObjects: {measure: "Kernel objects: after the soak test / before", atMost: 1}
