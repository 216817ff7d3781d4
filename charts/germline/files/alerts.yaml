# Prometheus rules. A counter's series starts at its first event, which `increase` alone would miss.
groups:
  - name: germline
    rules:
      - alert: GermlineComponentDown
        expr: |-
          up{pod=~"germline-(controller|gateway|node)-.+"} == 0
          or absent(up{pod=~"germline-controller-.+"})
          or absent(up{pod=~"germline-gateway-.+"})
          or absent(up{pod=~"germline-node-.+"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.pod `A component of Germline` }} is missing or cannot be scraped."
          runbook: "Run `germline doctor`, and read the pod's events and log. Servers on a node whose pod is down take no calls."
      - alert: GermlineServerNotReady
        expr: |-
          max by (namespace, server) (germline_server_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.server }} is not ready."
          runbook: "Read the Ready condition in `kubectl describe germlinetool`. It names the cause, and says whether an earlier revision still serves."
      - alert: GermlineCallsFailing
        expr: |-
          sum by (namespace, server) (rate(germline_invocations_total{outcome=~"refused|failed|timeout"}[5m]))
          / sum by (namespace, server) (rate(germline_invocations_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the calls to {{ $labels.namespace }}/{{ $labels.server }} get no result."
          runbook: "Repeat one with `germline call`, which prints the cause. Only callers get a copy's stderr."
      - alert: GermlineCallsIndeterminate
        expr: |-
          sum by (namespace, server) (
            (germline_invocations_total{outcome="indeterminate"} unless germline_invocations_total{outcome="indeterminate"} offset 15m)
            or increase(germline_invocations_total{outcome="indeterminate"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "A call to {{ $labels.namespace }}/{{ $labels.server }} may have had its effect, and has no result."
          runbook: "Find its receipt in the gateway's audit log. Check at the sinks that it names before anyone repeats the call."
      - alert: GermlineCallsWaiting
        expr: |-
          histogram_quantile(0.9, sum by (namespace, server, le) (rate(germline_phase_duration_seconds_bucket{phase="queue"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.namespace }}/{{ $labels.server }} wait over a second for a copy."
          runbook: "Raise pool.warm, pool.max, replicas or maxConcurrent, or use `isolation: Process`. A Degraded condition says if a limit has lowered them."
      - alert: GermlineLeakProven
        expr: |-
          max by (namespace, server) (germline_server_quarantined) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.server }} is quarantined, because it would leak withheld data."
          runbook: "The data was withheld. `kubectl describe germlinetool` says what was proven, what serves now, and how to release the server. Replace the image."
      - alert: GermlineSinkDiverged
        expr: |-
          sum by (namespace, server, sink) (
            (germline_divergences_total unless germline_divergences_total offset 15m)
            or increase(germline_divergences_total[15m])
          ) > 0
        labels: {severity: info}
        annotations:
          summary: "The sink {{ $labels.sink }} of {{ $labels.namespace }}/{{ $labels.server }} did not get what the server meant to send it."
          runbook: "Either it needs a source that it does not receive, or the server tried to leak. `germline witness find` tells which source matters."
      - alert: GermlineEgressDenied
        expr: |-
          sum by (namespace, server, sink, reason) (
            (germline_egress_denied_total unless germline_egress_denied_total offset 15m)
            or increase(germline_egress_denied_total[15m])
          ) > 0
        labels: {severity: info}
        annotations:
          summary: "Requests of {{ $labels.namespace }}/{{ $labels.server }} were refused: {{ $labels.reason }}."
          runbook: "`germline call --suggest` shows the hosts. The server chose them, so allow only those that you know."
