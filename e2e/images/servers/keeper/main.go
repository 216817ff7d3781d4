// An MCP server with no tools, which draws an id for its process as it starts.
package main

import (
	"crypto/rand"
	"encoding/json"
	"os"
)

var process = rand.Text()

func main() {
	for requests := json.NewDecoder(os.Stdin); ; {
		var request struct{ Id any }
		if requests.Decode(&request) != nil {
			return
		}
		if request.Id != nil {
			result := map[string]any{"instructions": process}
			json.NewEncoder(os.Stdout).Encode(map[string]any{"jsonrpc": "2.0", "id": request.Id, "result": result})
		}
	}
}
