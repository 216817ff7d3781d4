//! What `germline doctor` and `helm test` run in the cluster, from Germline's own image.

use std::net::{SocketAddr, TcpStream};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use germline_mcp::HANDSHAKE;
use serde_json::{Value, json};

pub const TOOL: &str = "echo";
/// A network plugin may apply a policy some time after the pod has started.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Be an MCP server with the one tool `echo`.
    Serve,
    /// Succeed once a connection to this address does.
    Reach { address: SocketAddr },
    /// Succeed once three connections in a row to this address fail.
    Miss { address: SocketAddr },
}

pub fn run(command: Command) -> Result<ExitCode> {
    let (address, is_wanted) = match command {
        Command::Serve => return serve().map(|()| ExitCode::SUCCESS),
        Command::Reach { address } => (address, true),
        Command::Miss { address } => (address, false),
    };
    let began = Instant::now();
    let connects = || TcpStream::connect_timeout(&address, Duration::from_secs(2)).is_ok();
    while (0..3).any(|_| connects()) != is_wanted {
        if began.elapsed() > PATIENCE {
            return Ok(ExitCode::FAILURE);
        }
        std::thread::sleep(Duration::from_millis(500));
    }
    Ok(ExitCode::SUCCESS)
}

fn serve() -> Result<()> {
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
        let (kind, content) = match request["method"].as_str() {
            _ if request["id"].is_null() => continue,
            Some("initialize") => ("result", json!({"protocolVersion": HANDSHAKE, "capabilities": {"tools": {}}})),
            Some("tools/list") => ("result", json!({"tools": [{"name": TOOL, "inputSchema": schema}]})),
            Some("tools/call") => {
                ("result", json!({"content": [{"type": "text", "text": request["params"]["arguments"]["text"]}]}))
            }
            _ => ("error", json!({"code": -32601, "message": "Method not found"})),
        };
        println!("{}", json!({"jsonrpc": "2.0", "id": request["id"], kind: content}));
    }
    Ok(())
}
