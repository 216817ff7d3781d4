# Grafana dashboards, data sources, Prometheus queries and annotations.
# Review these. The server chose them, and they came from no argument:
#   - create_annotation: sends POST grafana.example/api/annotations
#   - create_annotation: without data, body.data is fixed: null
#   - create_annotation: without tags, body.tags is fixed: null
#   - get_dashboard_by_uid.3: reads grafana.example/api/dashboards/uid/{uid}/versions/{version}, which only a variation did
#   - query_prometheus.2: sends POST grafana.example/api/datasources/uid/{datasourceUid}/resources/api/v1/query
#   - query_prometheus.2: body.time may be anything: it changes, and is no plain copy of an argument
#   - query_prometheus.4: sends POST grafana.example/api/datasources/uid/{datasourceUid}/resources/api/v1/query_range
#   - query_prometheus.4: body.end may be anything: it changes, and is no plain copy of an argument
#   - query_prometheus.4: body.start may be anything: it changes, and is no plain copy of an argument
#   - search_dashboards: query.limit may be anything: it changes, and is no plain copy of an argument
#   - search_dashboards: query.page may be anything: it changes, and is no plain copy of an argument
#   - search_dashboards: query.type is fixed: "dash-db"
#   - GRAFANA_SERVICE_ACCOUNT_TOKEN is sent to grafana.example
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: grafana
spec:
  image: astral/uv:python3.13-trixie-slim
  command: [uvx]
  args: ["mcp-grafana@2.1.1"]
  env:
  - name: GRAFANA_URL
    value: https://grafana.example
  - name: GRAFANA_USAGE_STATS
    value: disabled
  tools:
  - search_dashboards
  - get_dashboard_by_uid
  - list_datasources
  - query_prometheus
  - create_annotation
  sinks:
  - name: grafana-example
    receives:
    - arguments
    endpoints:
    - url: https://grafana.example
      methods:
      - GET
      - POST
    requests:
    - name: create_annotation
      tools:
      - create_annotation
      method: POST
      path: /api/annotations
      headers:
        content-type: application/json
      body:
        dashboardUID: "{dashboardUid}"
        data:
          $if: data
          $then: "{data}"
          $else:
            $null: true
        tags:
          $if: tags
          $then: "{tags}"
          $else:
            $null: true
        text: "{text}"
        panelId:
          $optional: "{panelId}"
        time:
          $optional: "{time}"
        timeEnd:
          $optional: "{timeEnd}"
      max: 1
    - name: get_dashboard_by_uid
      tools:
      - get_dashboard_by_uid
      method: GET
      path: /apis/dashboard.grafana.app
    - name: get_dashboard_by_uid.2
      tools:
      - get_dashboard_by_uid
      method: GET
      path: /api/dashboards/uid/{uid}
    - name: get_dashboard_by_uid.3
      tools:
      - get_dashboard_by_uid
      method: GET
      path: /api/dashboards/uid/{uid}/versions/{version}
    - name: list_datasources
      tools:
      - list_datasources
      method: GET
      path: /api/datasources
    - name: query_prometheus
      tools:
      - query_prometheus
      method: GET
      path: /api/datasources/uid/{datasourceUid}
    - name: query_prometheus.2
      tools:
      - query_prometheus
      method: POST
      path: /api/datasources/uid/{datasourceUid}/resources/api/v1/query
      headers:
        content-type: application/x-www-form-urlencoded
      body:
        query: "{expr}"
        time: "*"
      max: 1
    - name: query_prometheus.3
      tools:
      - query_prometheus
      method: GET
      path: /api/frontend/settings
    - name: query_prometheus.4
      tools:
      - query_prometheus
      method: POST
      path: /api/datasources/uid/{datasourceUid}/resources/api/v1/query_range
      headers:
        content-type: application/x-www-form-urlencoded
      body:
        end: "*"
        query: "{expr}"
        start: "*"
        step: "{stepSeconds}"
      max: 1
    - name: search_dashboards
      tools:
      - search_dashboards
      method: GET
      path: /api/search
      query:
        limit: "*"
        page: "*"
        query: "{query}"
        type: dash-db
        folderUIDs: "{folderUid}"
        tag: "{tag}"
        starred:
          $optional: "{starred}"
    credentials:
    - secretKeyRef:
        name: grafana
        key: GRAFANA_SERVICE_ACCOUNT_TOKEN
      env: GRAFANA_SERVICE_ACCOUNT_TOKEN
