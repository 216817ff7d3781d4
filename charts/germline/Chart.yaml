apiVersion: v2
name: germline
description: Runs untrusted MCP servers so that their code cannot leak what it handles
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy is stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [mcp, sandbox, criu]
