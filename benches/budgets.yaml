# Each is a ratio of two figures from one run. docs/performance.md says how they are measured.
processAgainstShared: {measure: "`Process` p50 against a shared process", atMost: 1.0}
processTail: {measure: "`Process` p99 against its p50", atMost: 3}
processAgainstPerCall: {measure: "A process per call against `Process`, p50", atLeast: 130}
podAgainstPerCall: {measure: "A process per call against `Pod`, p50", atLeast: 60}
twoCopies: {measure: "Two copies against one, `Pod` p50", atMost: 1.5}
oneView: {measure: "One view against the earlier commit, p50", atMost: 1.1}
oneWayBeside: {measure: "With a `oneWay` sink beside it against one view, p50", atMost: 2.2}
processRate: {measure: "`Process` rate against a process per call", atLeast: 25}
podRate: {measure: "`Pod` rate against bare pods", atLeast: 0.8}
httpsRequest: {measure: "One HTTPS request, against the unconfined server's", atMost: 2}
readyCopies: {measure: "Memory of 100 ready copies against one server", atMost: 10}
memoryGrowth: {measure: "Memory after 20,000 calls against 2,000", atMost: 1.1}
objectGrowth: {measure: "Kernel objects after 20,000 calls against 2,000", atMost: 1}
manyServers: {measure: "p50 with 30 servers against 3", atMost: 1.2}
largeMessages: {measure: "Time per byte at 10 MB against 1 MB", atMost: 1.2}
controllerScale: {measure: "The controller with 200 servers against 20", atMost: 12}
neighbour: {measure: "p50 beside a troubled namespace against alone", atMost: 1.2}
soakMemory: {measure: "Memory after the soak against before", atMost: 1.1}
soakObjects: {measure: "Kernel objects after the soak against before", atMost: 1}
