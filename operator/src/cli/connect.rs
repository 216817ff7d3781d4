//! `germline connect`: passes messages between a client on stdin and stdout and the gateway, unchanged.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use germline_mcp::{SESSION_HEADER, VERSION_HEADER, VERSION_KEY};
use germline_protocol::call::MAX_REQUEST_BYTES;
use germline_protocol::json;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::task::{AbortHandle, JoinSet};

use super::gateway::{self, MAX_BYTES, Server, complaint};

#[derive(clap::Args)]
pub struct Options {
    /// NAMESPACE/NAME, or NAMESPACE for all its servers.
    route: String,
    /// Print this client's configuration for the command, and exit.
    #[arg(long, value_name = "CLIENT")]
    print_config: Option<Client>,
    #[command(flatten)]
    gateway: gateway::Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Client {
    /// For .mcp.json.
    ClaudeCode,
    /// For .cursor/mcp.json.
    Cursor,
    /// For .vscode/mcp.json.
    #[value(alias = "vs-code")]
    Vscode,
}

struct Bridge {
    server: Server,
    /// The headers that a handshake has settled.
    session: Mutex<Vec<(String, String)>>,
    /// The input schema of each tool that has been listed.
    schemas: Mutex<HashMap<String, Value>>,
}

pub async fn run(options: Options) -> Result<()> {
    let (first, second) = gateway::split(&options.route, "default")?;
    let is_server = options.route.trim_end_matches('/').contains('/');
    let (namespace, name) = if is_server { (first, Some(second)) } else { (second, None) };
    if let Some(client) = options.print_config {
        return super::print(&format!("{:#}\n", config(client, &options, &namespace, name.as_deref())?));
    }
    let server = Server::at(&options.gateway, options.gateway.client().await?, &namespace, name.as_deref()).await?;
    let bridge = Arc::new(Bridge { server, session: Mutex::default(), schemas: Mutex::default() });

    let (mut stdin, mut tasks, mut running) =
        (BufReader::new(tokio::io::stdin()), JoinSet::new(), HashMap::<String, AbortHandle>::new());
    while let Some(line) = read_line(&mut stdin).await? {
        while tasks.try_join_next().is_some() {}
        running.retain(|_, task| !task.is_finished());
        let text = line.as_deref().map(|line| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii());
        let message = match text.map(json::parse) {
            _ if text == Some(b"") => continue,
            Some(Ok(message)) => message,
            Some(Err(error)) => {
                fail(None, -32700, &format!("the line is not JSON: {error}"))?;
                continue;
            }
            None => {
                fail(None, -32600, &format!("a message may have {} MiB", MAX_REQUEST_BYTES >> 20))?;
                continue;
            }
        };
        if message["method"] == "notifications/cancelled" {
            // Closing its stream cancels a request.
            running.remove(&message["params"]["requestId"].to_string()).inspect(|task| task.abort());
        } else if message["method"] == "initialize" || message["method"] == "logging/setLevel" {
            // What follows depends on these.
            bridge.clone().pass(message).await?;
        } else {
            let id = message.get("method").and(message.get("id")).map(Value::to_string);
            let task = tasks.spawn(bridge.clone().pass(message));
            running.extend(id.map(|id| (id, task)));
        }
    }
    while tasks.join_next().await.is_some() {}
    Ok(())
}

/// The next line, which is `None` if it is too long.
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

fn fail(id: Option<&Value>, code: i32, why: &str) -> Result<()> {
    write(&json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": format!("germline connect: {why}")}}))
}

impl Bridge {
    async fn pass(self: Arc<Self>, message: Value) -> Result<()> {
        let id = message.get("method").and(message.get("id"));
        match (self.forward(&message, id).await, id) {
            (Err(error), Some(_)) => fail(id, -32603, &format!("{error:#}"))?,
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
            // The call itself will say why there is no list.
            self.learn(&self.server.tools().await.unwrap_or_default());
        }
        germline_mcp::headers(
            message,
            &tool.and_then(|name| self.schemas.lock().get(name).cloned()).unwrap_or_default(),
        )
    }

    fn learn(&self, tools: &[Value]) {
        self.schemas
            .lock()
            .extend(tools.iter().filter_map(|tool| Some((tool["name"].as_str()?.into(), tool["inputSchema"].clone()))));
    }

    /// `id` is set if the message is a request.
    async fn forward(&self, message: &Value, id: Option<&Value>) -> Result<()> {
        let response = self.server.post(message, &self.headers(message).await).await?;
        let (status, session) = (response.status(), response.headers().get(SESSION_HEADER).cloned());
        let mut replies = germline_mcp::messages(response, MAX_BYTES);
        let cut_off = "the connection ended before the response, and the request may have had its effect";
        while let Some(body) = replies.try_next().await.context(cut_off)?.filter(|body| !body.is_empty()) {
            let reply = json::parse(&body).unwrap_or_default();
            let is_last = id.is_some() && reply.get("id") == id && reply.get("method").is_none();
            if !is_last && !status.is_success() {
                bail!(complaint(status, &body));
            }
            if let (Some(revision), true) =
                (reply["result"]["protocolVersion"].as_str(), message["method"] == "initialize")
            {
                let session = session.iter().filter_map(|id| Some((SESSION_HEADER.into(), id.to_str().ok()?.into())));
                *self.session.lock() = session.chain([(VERSION_HEADER.into(), revision.into())]).collect();
            } else if let (Some(tools), true) = (reply["result"]["tools"].as_array(), message["method"] == "tools/list")
            {
                self.learn(tools);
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

/// A desktop client has neither the shell's KUBECONFIG nor its PATH, where credential plugins are found.
fn config(client: Client, options: &Options, namespace: &str, name: Option<&str>) -> Result<Value> {
    let route = name.map_or(namespace.into(), |name| format!("{namespace}/{name}"));
    let args = [vec!["connect".into(), route], options.gateway.words()].concat();
    let mut server = json!({"type": "stdio", "command": std::env::current_exe()?, "args": args});
    if let Some(paths) = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        let paths = std::env::split_paths(&paths).filter_map(|path| std::path::absolute(path).ok());
        server["env"]["KUBECONFIG"] = std::env::join_paths(paths)?.to_string_lossy().into();
    }
    if let Ok(path) = std::env::var("PATH") {
        server["env"]["PATH"] = path.into();
    }
    let field = if let Client::Vscode = client { "servers" } else { "mcpServers" };
    Ok(json!({field: {name.unwrap_or(namespace): server}}))
}
