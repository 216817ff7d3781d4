//! The MCP that the broker speaks to a server. Messages stay JSON values, so nothing unknown is lost.

use germline_wire::call::{MAX_VALUES, count_values};
use germline_wire::node::Offer;
use serde_json::{Map, Value, json};

use crate::process::{self, Process, Response};

const HANDSHAKE_REVISION: &str = "2025-11-25";
const STATELESS_REVISION: &str = "2026-07-28";
const MAX_TOOLS: usize = 1024;
const MAX_TOOL_NAME: usize = 128;
const MAX_CATALOG_BYTES: usize = 8 << 20;

/// Whether a server opens with `initialize`, or wants its metadata on every request.
#[derive(Clone, Copy)]
pub enum Era {
    Handshake,
    Stateless,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Process(#[from] process::Error),
    #[error("answered {method} with an error: {error}")]
    Refused { method: &'static str, error: String },
    #[error("gave a catalog that {0}")]
    Catalog(String),
}

fn client() -> Value {
    json!({"name": "germline", "version": env!("CARGO_PKG_VERSION")})
}

fn refused(method: &'static str) -> impl FnOnce(Value) -> Error {
    move |error| Error::Refused { method, error: error.to_string().chars().take(500).collect() }
}

/// Greets a server that has just started, and reads its catalog.
pub async fn open(process: &mut Process) -> Result<(Era, Offer), Error> {
    // The specification suggests probing with `server/discover`, which an older server may leave unanswered until a
    // timeout. A newer one refuses `initialize` at once.
    let hello = json!({"protocolVersion": HANDSHAKE_REVISION, "capabilities": {}, "clientInfo": client()});
    let (era, server_info, greeting) = match process.request("initialize", hello).await? {
        Ok(greeting) => {
            process.notify("notifications/initialized").await?;
            (Era::Handshake, greeting["serverInfo"].clone(), greeting)
        }
        Err(error) => {
            let greeting = Era::Stateless.request(process, "server/discover", Map::new()).await?;
            let greeting = greeting.map_err(|_| refused("initialize")(error))?;
            (Era::Stateless, greeting["_meta"]["io.modelcontextprotocol/serverInfo"].clone(), greeting)
        }
    };
    let tools = if greeting["capabilities"]["tools"].is_null() { Vec::new() } else { era.list_tools(process).await? };
    let catalog = Offer { server_info, instructions: greeting["instructions"].as_str().map(Into::into), tools };
    check(&catalog).map_err(Error::Catalog)?;
    Ok((era, catalog))
}

pub fn tool_name(tool: &Value) -> &str {
    tool["name"].as_str().unwrap_or_default()
}

fn check(catalog: &Offer) -> Result<(), String> {
    let mut names = std::collections::BTreeSet::new();
    for tool in &catalog.tools {
        let name = tool_name(tool);
        if !(1..=MAX_TOOL_NAME).contains(&name.len()) {
            return Err(format!("has a tool whose name is not 1 to {MAX_TOOL_NAME} bytes long"));
        } else if !tool["inputSchema"].is_object() {
            return Err(format!("has no inputSchema for the tool {name:?}"));
        } else if !names.insert(name) {
            return Err(format!("has two tools named {name:?}"));
        }
    }
    // The catalog travels inside other messages, and one that a gateway cannot read would cut it off from this node.
    let wrapped = json!([[[[catalog]]]]).to_string();
    if wrapped.len() > MAX_CATALOG_BYTES {
        return Err(format!("is larger than {} MiB", MAX_CATALOG_BYTES >> 20));
    }
    serde_json::from_str::<Value>(&wrapped).map(drop).map_err(|_| "is nested more than 120 deep".into())
}

impl Era {
    async fn request(
        self,
        process: &mut Process,
        method: &str,
        mut params: Map<String, Value>,
    ) -> Result<Response, process::Error> {
        if let Self::Stateless = self {
            let meta = json!({
                "io.modelcontextprotocol/protocolVersion": STATELESS_REVISION,
                "io.modelcontextprotocol/clientInfo": client(),
                "io.modelcontextprotocol/clientCapabilities": {},
            });
            params.insert("_meta".into(), meta);
        }
        process.request(method, params.into()).await
    }

    async fn list_tools(self, process: &mut Process) -> Result<Vec<Value>, Error> {
        let (mut tools, mut params, mut bytes, mut values) = (Vec::new(), Map::new(), 0, 0);
        loop {
            let page = self.request(process, "tools/list", params).await?.map_err(refused("tools/list"))?;
            let text = page.to_string();
            (bytes, values) = (bytes + text.len(), values + count_values(text.as_bytes()));
            tools
                .extend(page["tools"].as_array().ok_or(Error::Catalog("has no list of tools".into()))?.iter().cloned());
            if tools.len() > MAX_TOOLS || bytes > MAX_CATALOG_BYTES || values > MAX_VALUES {
                return Err(Error::Catalog(format!(
                    "has more than {MAX_TOOLS} tools, {MAX_VALUES} JSON values or {} MiB",
                    MAX_CATALOG_BYTES >> 20
                )));
            }
            match page["nextCursor"].as_str() {
                None | Some("") => return Ok(tools),
                Some(cursor) => params = Map::from_iter([("cursor".into(), cursor.into())]),
            }
        }
    }

    /// Shows that a restored process works, and brings the pages of its request path into memory ahead of the call.
    pub async fn exercise(self, process: &mut Process) -> Result<(), process::Error> {
        self.request(process, "tools/list", Map::new()).await.map(drop)
    }

    pub async fn call(
        self,
        process: &mut Process,
        tool: &str,
        arguments: Map<String, Value>,
    ) -> Result<Response, process::Error> {
        let params = Map::from_iter([("name".into(), tool.into()), ("arguments".into(), arguments.into())]);
        self.request(process, "tools/call", params).await
    }
}
