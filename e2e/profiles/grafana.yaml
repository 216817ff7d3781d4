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
  - {tool: search_dashboards, arguments: {query: "CPU % & memory / Übersicht"}}
  - {tool: search_dashboards, arguments: {tag: [kubernetes, prod], limit: 20}}
  - {tool: search_dashboards, arguments: {query: node exporter, folderUid: infra-01, starred: true, page: 2}}
  - {tool: get_dashboard_by_uid, arguments: {uid: rYdddlPWk}}
  - {tool: get_dashboard_by_uid, arguments: {uid: e3b1c7a2-5f04-4d98-a6c3-91d0f2b84e57}}
  - {tool: get_dashboard_by_uid, arguments: {uid: k8s_views_pods}}
  - {tool: list_datasources, arguments: {type: loki}}
  - {tool: list_datasources, arguments: {limit: 10, offset: 10}}
  - {tool: list_datasources, arguments: {name: Prometheus EU, type: prometheus}}
  - {tool: query_prometheus, arguments: {datasourceUid: P1809F7CD0C75ACF3, expr: "sum by (pod) (up{job=\"api\", env=~\"prod|eu.+\"})", queryType: instant,
      endTime: now}}
  - {tool: query_prometheus, arguments: {datasourceUid: prometheus, expr: "histogram_quantile(0.99,\n  sum(rate(latency_bucket[5m])) by (le)) > 0.5",
      queryType: range, startTime: "2026-02-01T00:00:00Z", endTime: "2026-02-02T00:00:00Z", stepSeconds: 300}}
  - {tool: query_prometheus, arguments: {datasourceUid: mimir-eu, expr: "100 * (1 - node_load1 % 4)", startTime: now-7d, endTime: now-1d, stepSeconds: 3600}}
  - {tool: create_annotation, arguments: {text: Maintenance starts}}
  - {tool: create_annotation, arguments: {dashboardUid: rYdddlPWk, panelId: 4, time: 1769904000000, timeEnd: 1769907600000,
      text: "🔥 Incident #31\n\"db-1\" at 100% CPU & I/O", tags: [incident, "sev:2", db]}}
  - {tool: create_annotation, arguments: {text: Rollback déclenché, tags: [rollback, api], data: {build: 5120}}}
