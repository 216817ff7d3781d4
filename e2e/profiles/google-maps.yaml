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
  - {tool: maps_geocode, arguments: {address: "東京都千代田区丸の内1丁目"}}
  - {tool: maps_geocode, arguments: {address: "5th Ave & W 42nd St, Suite #200, New York, NY"}}
  - {tool: maps_geocode, arguments: {address: "Hauptstraße 12/3\n50667 Köln"}}
  - {tool: maps_reverse_geocode, arguments: {latitude: -33.856784, longitude: 151.215297}}
  - {tool: maps_reverse_geocode, arguments: {latitude: 40, longitude: -105}}
  - {tool: maps_reverse_geocode, arguments: {latitude: 51.4779, longitude: 0}}
  - {tool: maps_search_places, arguments: {query: "\"bed & breakfast\" near Zürich"}}
  - {tool: maps_search_places, arguments: {query: "🍣 100% vegan sushi", location: {latitude: 37.7749, longitude: -122.4194}}}
  - {tool: maps_search_places, arguments: {query: EV charging, location: {latitude: -23.55, longitude: -46.63}, radius: 25000}}
  - {tool: maps_place_details, arguments: {place_id: ChIJExample_t-uEmsRUsoyG83f}}
  - {tool: maps_place_details, arguments: {place_id: GhIJExampleQ0AR1c3RyZWV0}}
  - {tool: maps_place_details, arguments: {place_id: EiRFeGFtcGxlIFN0cmVldCwgU3ByaW5nZmllbGQsIEV4YW1wbGVsYW5kIi4qLAoUChIJ}}
  - {tool: maps_distance_matrix, arguments: {origins: [Lyon], destinations: [Genève]}}
  - {tool: maps_distance_matrix, arguments: {origins: ["Seattle, WA", "Portland, OR", "Boise, ID"], destinations: ["Reno, NV", "Bend, OR"], mode: driving}}
  - {tool: maps_distance_matrix, arguments: {origins: ["52.3676,4.9041"], destinations: [Utrecht, "'s-Hertogenbosch", Leiden, Delft], mode: bicycling}}
  - {tool: maps_directions, arguments: {origin: "Gare du Nord, Paris", destination: "Musée d'Orsay", mode: walking}}
  - {tool: maps_directions, arguments: {origin: "35.6812,139.7671", destination: 京都駅, mode: transit}}
  - {tool: maps_directions, arguments: {origin: "Main St & 1st Ave, Springfield", destination: "Pier #39, San Francisco"}}
