// An MCP server whose one tool draws random numbers. It has drawn some before its first call.
package main

import (
	"bufio"
	"crypto/ecdh"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"os"
	"time"
)

func draw() string {
	bytes := make([]byte, 16)
	rand.Read(bytes)
	key, _ := ecdh.X25519().GenerateKey(rand.Reader)
	fresh := []string{hex.EncodeToString(bytes), rand.Text(), hex.EncodeToString(key.Bytes())}
	text, _ := json.Marshal(map[string]any{"fresh": fresh, "now": time.Now().Unix()})
	return string(text)
}

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var request struct{ Id any }
		if json.Unmarshal(lines.Bytes(), &request) != nil || request.Id == nil {
			continue
		}
		// One result fits every method.
		result := map[string]any{
			"capabilities": map[string]any{"tools": struct{}{}},
			"tools":        []any{map[string]any{"name": "draw", "inputSchema": struct{}{}}},
			"content":      []any{map[string]any{"type": "text", "text": draw()}},
		}
		json.NewEncoder(os.Stdout).Encode(map[string]any{"jsonrpc": "2.0", "id": request.Id, "result": result})
	}
}
