//! `germline connect`: relays messages between a desktop client on stdin and stdout and the gateway.
//!
//! The session belongs to the desktop client, so its ids, handshake and fields must pass unchanged. rmcp cannot relay:
//! its stdio and HTTP transports parse every message into typed structs, which drop unknown fields.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use futures::TryStreamExt;
use germline_mcp::{SESSION_HEADER, VERSION_HEADER, VERSION_KEY};
use germline_protocol::call::MAX_REQUEST_BYTES;
use germline_protocol::json;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::task::{AbortHandle, JoinSet};

use super::gateway::{self, GatewayClient, MAX_BYTES, describe_refusal};

#[derive(clap::Args)]
pub struct ConnectOptions {
    /// The server to connect to, as NAMESPACE/NAME. A NAMESPACE alone connects to all of its servers.
    route: String,
    /// Print the configuration that makes this client run this command, and exit.
    #[arg(long, value_name = "CLIENT")]
    print_config: Option<DesktopClient>,
    #[command(flatten)]
    gateway: gateway::ConnectionOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DesktopClient {
    /// For .mcp.json.
    ClaudeCode,
    /// For .cursor/mcp.json.
    Cursor,
    /// For .vscode/mcp.json.
    #[value(alias = "vs-code")]
    Vscode,
}

struct Bridge {
    server: GatewayClient,
    /// The session id and protocol revision from the handshake, as headers.
    session: Mutex<Vec<(String, String)>>,
    /// The input schema of each listed tool. It says which arguments a stateless call must repeat in headers.
    schemas: Mutex<HashMap<String, Value>>,
}

pub async fn run(options: ConnectOptions) -> Result<()> {
    let (first, second) = gateway::split(&options.route, "default")?;
    let is_server = options.route.trim_end_matches('/').contains('/');
    let (namespace, name) = if is_server { (first, Some(second)) } else { (second, None) };
    if let Some(client) = options.print_config {
        return super::print(&format!("{:#}\n", config(client, &options, &namespace, name.as_deref())?));
    }
    let server =
        GatewayClient::at(&options.gateway, options.gateway.client().await?, &namespace, name.as_deref()).await?;
    let bridge = Arc::new(Bridge { server, session: Mutex::default(), schemas: Mutex::default() });

    let (mut stdin, mut tasks, mut running) =
        (BufReader::new(tokio::io::stdin()), JoinSet::new(), HashMap::<String, AbortHandle>::new());
    while let Some(line) = read_line(&mut stdin).await? {
        while tasks.try_join_next().is_some() {}
        running.retain(|_, task| !task.is_finished());
        let message = match line.as_deref().map(parse_line) {
            Some(Ok(Some(message))) => message,
            Some(Ok(None)) => continue,
            Some(Err(error)) => {
                write_error(None, -32700, &format!("the line is not JSON: {error}"))?;
                continue;
            }
            None => {
                write_error(
                    None,
                    -32600,
                    &format!("the message is larger than the limit of {} MiB", MAX_REQUEST_BYTES >> 20),
                )?;
                continue;
            }
        };
        if message["method"] == "notifications/cancelled" {
            // The gateway cancels a request when its connection closes.
            running.remove(&message["params"]["requestId"].to_string()).inspect(|task| task.abort());
        } else if message["method"] == "initialize" || message["method"] == "logging/setLevel" {
            // Later messages depend on these two, so they must wait.
            bridge.clone().relay(message).await?;
        } else {
            let id = message.get("method").and(message.get("id")).map(Value::to_string);
            let task = tasks.spawn(bridge.clone().relay(message));
            running.extend(id.map(|id| (id, task)));
        }
    }
    while tasks.join_next().await.is_some() {}
    Ok(())
}

/// Gives `None` for a blank line.
fn parse_line(line: &[u8]) -> Result<Option<Value>> {
    let text = germline_text::decode(line).map_err(|error| anyhow!("it {error}"))?;
    Ok(Some(text.trim_ascii()).filter(|text| !text.is_empty()).map(json::parse).transpose()?)
}

/// Gives `None` at the end of stdin, and `Some(None)` for a line that is too long.
async fn read_line(stdin: &mut BufReader<tokio::io::Stdin>) -> Result<Option<Option<Vec<u8>>>> {
    let mut is_too_long = false;
    loop {
        let mut line = Vec::new();
        let length =
            stdin.take(MAX_REQUEST_BYTES as u64 + 1).read_until(b'\n', &mut line).await.context("cannot read stdin")?;
        is_too_long |= length > MAX_REQUEST_BYTES;
        if length <= MAX_REQUEST_BYTES || line.ends_with(b"\n") {
            return Ok((length > 0 || is_too_long).then(|| (!is_too_long).then_some(line)));
        }
    }
}

fn write(message: &Value) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    writeln!(stdout, "{message}").and_then(|()| stdout.flush()).context("cannot write to stdout")
}

fn write_error(id: Option<&Value>, code: i32, why: &str) -> Result<()> {
    write(&json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": format!("germline connect: {why}")}}))
}

impl Bridge {
    /// Forwards a message. If that fails, a request gets an error response.
    async fn relay(self: Arc<Self>, message: Value) -> Result<()> {
        let id = message.get("method").and(message.get("id"));
        match (self.forward(&message, id).await, id) {
            (Err(error), Some(_)) => write_error(id, -32603, &format!("{error:#}"))?,
            (Err(error), None) => eprintln!("error: {}", super::printable(&format!("{error:#}"))),
            (Ok(()), _) => {}
        }
        Ok(())
    }

    async fn headers(&self, message: &Value) -> Vec<(String, String)> {
        if message["params"]["_meta"][VERSION_KEY].is_null() {
            return self.session.lock().clone();
        }
        let tool = message["params"]["name"].as_str().filter(|_| message["method"] == "tools/call");
        if tool.is_some_and(|name| !self.schemas.lock().contains_key(name)) {
            // If listing fails, the call fails for the same reason and reports it.
            self.remember_schemas(&self.server.tools().await.unwrap_or_default());
        }
        germline_mcp::headers(
            message,
            &tool.and_then(|name| self.schemas.lock().get(name).cloned()).unwrap_or_default(),
        )
    }

    fn remember_schemas(&self, tools: &[Value]) {
        self.schemas
            .lock()
            .extend(tools.iter().filter_map(|tool| Some((tool["name"].as_str()?.into(), tool["inputSchema"].clone()))));
    }

    /// Posts a message, and writes what comes back to stdout. `id` is set if the message is a request.
    async fn forward(&self, message: &Value, id: Option<&Value>) -> Result<()> {
        let response = self.server.post(message, &self.headers(message).await).await?;
        let (status, session) = (response.status(), response.headers().get(SESSION_HEADER).cloned());
        let mut replies = germline_mcp::messages(response, MAX_BYTES);
        let cut_off = "the connection ended before the response, and the request may have had its effect";
        while let Some(body) = replies.try_next().await.context(cut_off)?.filter(|body| !body.is_empty()) {
            let reply = json::parse(&body).unwrap_or_default();
            let is_last = id.is_some() && reply.get("id") == id && reply.get("method").is_none();
            if !is_last && !status.is_success() {
                bail!(describe_refusal(status, &body));
            }
            if let (Some(revision), true) =
                (reply["result"]["protocolVersion"].as_str(), message["method"] == "initialize")
            {
                let session = session.iter().filter_map(|id| Some((SESSION_HEADER.into(), id.to_str().ok()?.into())));
                *self.session.lock() = session.chain([(VERSION_HEADER.into(), revision.into())]).collect();
            } else if let (Some(tools), true) = (reply["result"]["tools"].as_array(), message["method"] == "tools/list")
            {
                self.remember_schemas(tools);
            }
            write(&reply)?;
            if is_last {
                return Ok(());
            }
        }
        match id {
            _ if !status.is_success() => bail!("{status}"),
            Some(_) => bail!(cut_off),
            None => Ok(()),
        }
    }
}

/// The JSON for a desktop client's configuration file. It includes KUBECONFIG and PATH (for credential plugins), because
/// a desktop client does not inherit them from the shell.
fn config(client: DesktopClient, options: &ConnectOptions, namespace: &str, name: Option<&str>) -> Result<Value> {
    let route = name.map_or(namespace.into(), |name| format!("{namespace}/{name}"));
    let args = [vec!["connect".into(), route], options.gateway.to_args()].concat();
    let mut server = json!({"type": "stdio", "command": std::env::current_exe()?, "args": args});
    if let Some(paths) = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        let paths = std::env::split_paths(&paths).filter_map(|path| std::path::absolute(path).ok());
        server["env"]["KUBECONFIG"] = std::env::join_paths(paths)?.to_string_lossy().into();
    }
    if let Ok(path) = std::env::var("PATH") {
        server["env"]["PATH"] = path.into();
    }
    let field = if let DesktopClient::Vscode = client { "servers" } else { "mcpServers" };
    Ok(json!({field: {name.unwrap_or(namespace): server}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_may_have_a_byte_order_mark_and_keeps_its_numbers() {
        let message = parse_line(b"\xef\xbb\xbf{\"id\": 100000000000000000001}\r\n").unwrap().unwrap();
        assert_eq!(message.to_string(), r#"{"id":100000000000000000001}"#);
        assert!(parse_line(b" \r\n").unwrap().is_none() && parse_line(b"{").is_err() && parse_line(b"\xff").is_err());
    }
}
