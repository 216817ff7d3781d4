# Google Maps geocoding, places, distances and directions.
# Review these. The server chose them, and they came from no argument:
#   - maps_directions: without mode, query.mode is fixed: "driving"
#   - maps_distance_matrix: without mode, query.mode is fixed: "driving"
#   - maps_reverse_geocode: query.latlng has fixed text: "{latitude},{longitude}"
#   - maps_search_places: query.location may be anything: it changes, and is no plain copy of an argument
#   - GOOGLE_MAPS_API_KEY is sent to maps.googleapis.com
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: google-maps
spec:
  image: node:24-slim
  command: [npx]
  args: ["-y","@modelcontextprotocol/server-google-maps@0.6.2"]
  tools:
  - maps_geocode
  - maps_reverse_geocode
  - maps_search_places
  - maps_place_details
  - maps_distance_matrix
  - maps_directions
  sinks:
  - name: maps-googleapis-com
    receives:
    - arguments
    endpoints:
    - url: https://maps.googleapis.com/maps/api
      methods:
      - GET
    requests:
    - name: maps_directions
      tools:
      - maps_directions
      method: GET
      path: /maps/api/directions/json
      query:
        origin: "{origin}"
        destination: "{destination}"
        mode:
          $if: mode
          $then: "{mode}"
          $else: driving
    - name: maps_distance_matrix
      tools:
      - maps_distance_matrix
      method: GET
      path: /maps/api/distancematrix/json
      query:
        origins: "{origins|pipes}"
        destinations: "{destinations|pipes}"
        mode:
          $if: mode
          $then: "{mode}"
          $else: driving
    - name: maps_geocode
      tools:
      - maps_geocode
      method: GET
      path: /maps/api/geocode/json
      query:
        address: "{address}"
    - name: maps_place_details
      tools:
      - maps_place_details
      method: GET
      path: /maps/api/place/details/json
      query:
        place_id: "{place_id}"
    - name: maps_reverse_geocode
      tools:
      - maps_reverse_geocode
      method: GET
      path: /maps/api/geocode/json
      query:
        latlng: "{latitude},{longitude}"
    - name: maps_search_places
      tools:
      - maps_search_places
      method: GET
      path: /maps/api/place/textsearch/json
      query:
        query: "{query}"
        location: "*"
        radius:
          $optional: "{radius}"
    credentials:
    - secretKeyRef:
        name: google-maps
        key: GOOGLE_MAPS_API_KEY
      env: GOOGLE_MAPS_API_KEY
      inject:
        query: key
