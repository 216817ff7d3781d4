description: Google Maps geocoding, places, distances and directions.
command: [npx, -y, "@modelcontextprotocol/server-google-maps@0.6.2"]
installed: [mcp-server-google-maps]
credentials: [GOOGLE_MAPS_API_KEY]
host: maps.googleapis.com
replies:
  - {request: "GET /maps/api/*", body: {status: OK, results: [{geometry: {}}], result: {geometry: {}}, rows: [], routes: []}}
calls:
  - {tool: maps_geocode, arguments: {address: "1 Example Street, Springfield"}}
  - {tool: maps_reverse_geocode, arguments: {latitude: 48.8584, longitude: 2.2945}}
  - {tool: maps_search_places, arguments: {query: coffee in Lisbon}}
  - {tool: maps_search_places, arguments: {query: pharmacy, location: {latitude: 52.52, longitude: 13.405}, radius: 1000}}
  - {tool: maps_place_details, arguments: {place_id: ChIJExample0000000000000001}}
  - {tool: maps_distance_matrix, arguments: {origins: [Berlin], destinations: [Hamburg, Munich], mode: driving}}
  - {tool: maps_directions, arguments: {origin: Boston, destination: New York}}
  - {tool: maps_directions, arguments: {origin: Oxford, destination: London, mode: transit}}
heldOut:
  - {tool: maps_geocode, arguments: {address: "Reykjavík"}}
  - {tool: maps_geocode, arguments: {address: "Beispielstraße 27, 50667 Köln, Germany"}}
  - {tool: maps_geocode, arguments: {address: "東京都千代田区丸の内1丁目"}}
  - {tool: maps_reverse_geocode, arguments: {latitude: -33.856784, longitude: 151.215297}}
  - {tool: maps_reverse_geocode, arguments: {latitude: 40.7, longitude: -74}}
  - {tool: maps_reverse_geocode, arguments: {latitude: -22.95192, longitude: -43.21049}}
  - {tool: maps_search_places, arguments: {query: "children's museum near Denver"}}
  - {tool: maps_search_places, arguments: {query: "crêperie", location: {latitude: 45.5019, longitude: -73.5674}}}
  - {tool: maps_search_places, arguments: {query: "EV charging station", location: {latitude: 59.9139, longitude: 10.7522}, radius: 15000}}
  - {tool: maps_place_details, arguments: {place_id: ChIJVd3CVFipAWk0LNigUdPDZuK}}
  - {tool: maps_place_details, arguments: {place_id: ChIJrU8i0KHzH_x9MM8g-m0ybtg}}
  - {tool: maps_place_details, arguments: {place_id: ChIJ82fF-JutcQ0VzFFL056b20K}}
  - {tool: maps_distance_matrix, arguments: {origins: ["Seattle, WA"], destinations: ["Portland, OR"]}}
  - {tool: maps_distance_matrix, arguments: {origins: ["Zürich HB", "Basel SBB", Bern], destinations: ["Genève", Lugano], mode: transit}}
  - {tool: maps_distance_matrix, arguments: {origins: ["52.3676,4.9041"], destinations: [Haarlem, "52.0907,5.1214", Leiden, Zaandam],
      mode: bicycling}}
  - {tool: maps_directions, arguments: {origin: "São Paulo, Brazil", destination: "Paraty, RJ"}}
  - {tool: maps_directions, arguments: {origin: "King's Cross, London", destination: "British Museum", mode: walking}}
  - {tool: maps_directions, arguments: {origin: "37.6213,-122.379", destination: "400 Example Ave #12, Oakland, CA", mode: driving}}
