description: Grafana dashboards, data sources, Prometheus queries and annotations.
command: [uvx, "mcp-grafana@2.1.1"]
installed: [/mcp-grafana]
env: {GRAFANA_URL: "https://grafana.example", GRAFANA_USAGE_STATS: disabled}
credentials: [GRAFANA_SERVICE_ACCOUNT_TOKEN]
host: grafana.example
replies:
  - {request: "GET /api/search", body: []}
  - {request: "GET /api/dashboards/uid/*", body: {dashboard: {title: Overview}, meta: {}}}
  - {request: "GET /api/datasources", body: []}
  - {request: "POST /api/datasources/*/api/v1/query", body: {status: success, data: {resultType: vector, result: [{metric: {}, value: [1, "1"]}]}}}
  - {request: "POST /api/datasources/*/api/v1/query_range", body: {status: success, data: {resultType: matrix, result: [{metric: {}, values: [[1, "1"]]}]}}}
  - {request: "GET /api/datasources/uid/*", body: {id: 1, uid: prometheus, name: Prometheus, type: prometheus}}
calls:
  - {tool: search_dashboards, arguments: {query: latency}}
  - {tool: get_dashboard_by_uid, arguments: {uid: api-overview}}
  - {tool: list_datasources, arguments: {}}
  - {tool: query_prometheus, arguments: {datasourceUid: prometheus, expr: up, queryType: instant, endTime: now}}
  - {tool: query_prometheus, arguments: {datasourceUid: prometheus, expr: "rate(http_requests_total[5m])", queryType: range, startTime: now-1h, endTime: now,
      stepSeconds: 60}}
  - {tool: create_annotation, arguments: {dashboardUid: api-overview, text: Deployed v2.4, tags: [deploy]}}
heldOut:
  - {tool: search_dashboards, arguments: {query: kubernetes}}
  - {tool: search_dashboards, arguments: {query: "Übersicht Zahlungen"}}
  - {tool: search_dashboards, arguments: {query: "node exporter", limit: 20, page: 2}}
  - {tool: search_dashboards, arguments: {query: "API / errors", limit: 5}}
  - {tool: get_dashboard_by_uid, arguments: {uid: k8s-cluster-health}}
  - {tool: get_dashboard_by_uid, arguments: {uid: "56DdsCHEo"}}
  - {tool: get_dashboard_by_uid, arguments: {uid: "9687a2b5-a68f-4a5c-b16e-2e71af05d208"}}
  - {tool: list_datasources, arguments: {}}
  - {tool: list_datasources, arguments: {type: loki}}
  - {tool: list_datasources, arguments: {type: prometheus, limit: 10}}
  - {tool: query_prometheus, arguments: {datasourceUid: prom-prod, expr: "count(up{job=\"node\"} == 0)", queryType: instant, endTime: now}}
  - {tool: query_prometheus, arguments: {datasourceUid: P4C81E07A9B3D52F6,
      expr: "histogram_quantile(0.95, sum by (le) (rate(request_seconds_bucket{route=~\"/api/.*\"}[5m])))", queryType: range, startTime: now-24h,
      endTime: now, stepSeconds: 300}}
  - {tool: query_prometheus, arguments: {datasourceUid: mimir, expr: "sum(rate(errors_total[1m]))\n/\nsum(rate(requests_total[1m]))",
      queryType: range, startTime: "2026-12-28T08:00:00Z", endTime: "2026-12-28T10:00:00Z", stepSeconds: 30}}
  - {tool: query_prometheus, arguments: {datasourceUid: prom-prod, expr: "topk(5, container_memory_working_set_bytes)", queryType: instant,
      endTime: now-15m}}
  - {tool: create_annotation, arguments: {text: "Maintenance started"}}
  - {tool: create_annotation, arguments: {dashboardUid: k8s-cluster-health, text: "Nodes scaled 6 → 9", tags: [scaling, "env:prod"]}}
  - {tool: create_annotation, arguments: {dashboardUid: payments, panelId: 12, time: 1798444800000, timeEnd: 1798448400000,
      text: "Incident \"slow checkout\"\nCause: full pool", tags: [incident]}}
  - {tool: create_annotation, arguments: {dashboardUid: ZA5Gz2DTi, time: 1798610400000, text: "Rolled back to 5.1.3"}}
