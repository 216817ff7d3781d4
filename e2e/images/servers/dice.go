// An MCP server whose one tool draws random numbers. It has drawn some before its first call.
package main

import (
	"bufio"
	"crypto/ecdh"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	old "math/rand"
	v2 "math/rand/v2"
	"os"
	"time"
)

var timed = old.New(old.NewSource(time.Now().UnixNano()))
var small, large = old.New(old.NewSource(7)), old.New(old.NewSource(123456789))

func draw() string {
	bytes := make([]byte, 16)
	rand.Read(bytes)
	key, _ := ecdh.X25519().GenerateKey(rand.Reader)
	fresh := map[string]any{
		"Read": hex.EncodeToString(bytes), "Text": rand.Text(), "ecdh": hex.EncodeToString(key.Bytes()),
		"math/rand": old.Float64(), "math/rand/v2": v2.Float64(), "NewSource(time)": timed.Float64(),
	}
	seeded := []float64{small.Float64(), large.Float64()}
	text, _ := json.Marshal(map[string]any{"fresh": fresh, "seeded": seeded, "now": time.Now().Unix()})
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
