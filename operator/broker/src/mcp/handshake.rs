//! How the broker greets a server and reads its catalog. Messages stay JSON values, so nothing unknown is lost.

use std::collections::BTreeSet;

use germline_flow::Input;
use germline_mcp::{CAPABILITIES_KEY, HANDSHAKE, LEVEL_KEY, SERVER_INFO_KEY, STATELESS, VERSION_KEY};
use germline_protocol::call::{InputResponse, MAX_VALUES, count_values};
use germline_protocol::catalog::{Catalog, CatalogList};
use germline_protocol::node::WarmUpCall;
use serde_json::{Map, Value, json};

use crate::mcp::catalog::{self, MAX_BYTES};
use crate::mcp::process::{self, Process};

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

fn capabilities(input: &BTreeSet<Input>) -> Value {
    input.iter().map(|kind| (kind.name(), json!({}))).collect::<Value>()
}

fn refused(method: &'static str) -> impl FnOnce(Value) -> Error {
    move |error| Error::Refused { method, error: error.to_string().chars().take(500).collect() }
}

/// The `_meta` of a request. A server that had no handshake wants to be told about its client each time.
fn meta(process: &Process, input: &BTreeSet<Input>) -> Map<String, Value> {
    let about = [
        (VERSION_KEY, STATELESS.into()),
        ("io.modelcontextprotocol/clientInfo", client()),
        (CAPABILITIES_KEY, capabilities(input)),
    ];
    about.into_iter().filter(|_| process.revision.is_none()).map(|(key, value)| (key.into(), value)).collect()
}

/// The `_meta` of the next request, if that is a call. Every copy is asked for progress and logs, whatever the caller
/// wants.
pub fn call_meta(process: &Process, input: &BTreeSet<Input>) -> Map<String, Value> {
    let mut meta = meta(process, input);
    meta.extend(process.revision.is_none().then(|| (LEVEL_KEY.into(), "debug".into())));
    meta.insert("progressToken".into(), process.next_id().into());
    meta
}

async fn request(process: &mut Process, method: &str, mut params: Value) -> Result<InputResponse, process::Error> {
    if process.revision.is_none() {
        params["_meta"] = meta(process, &BTreeSet::new()).into();
    }
    process.request(method, params).await
}

/// Begins a session with a server of a revision that has them.
pub async fn handshake(process: &mut Process, input: &BTreeSet<Input>) -> Result<InputResponse, process::Error> {
    let hello = json!({"protocolVersion": HANDSHAKE, "capabilities": capabilities(input), "clientInfo": client()});
    let response = process.request("initialize", hello).await?;
    if let Ok(greeting) = &response {
        let revision =
            greeting["protocolVersion"].as_str().filter(|text| text.len() == HANDSHAKE.len() && text.is_ascii());
        process.revision = Some(revision.unwrap_or(HANDSHAKE).into());
        process.initialized().await;
        if !greeting["capabilities"]["logging"].is_null() {
            // The broker filters by each caller's level, so that no copy learns it.
            let _ = process.request("logging/setLevel", json!({"level": "debug"})).await?;
        }
    }
    Ok(response)
}

/// Greets a server that has just started, and reads its catalog. `input` is what it may ask during calls.
pub async fn open(process: &mut Process, input: &BTreeSet<Input>) -> Result<Catalog, Error> {
    process.reachable().await?;
    // The specification suggests probing with `server/discover`, which an older server may leave unanswered until a
    // timeout. A newer one refuses `initialize` at once.
    let (server_info, greeting) = match handshake(process, input).await? {
        Ok(greeting) => (greeting["serverInfo"].clone(), greeting),
        Err(error) => {
            let greeting = request(process, "server/discover", json!({})).await?;
            let greeting = greeting.map_err(|_| refused("initialize")(error))?;
            (greeting["_meta"][SERVER_INFO_KEY].clone(), greeting)
        }
    };

    let mut offer = Catalog {
        server_info,
        instructions: greeting["instructions"].as_str().map(Into::into),
        capabilities: Catalog::CAPABILITIES
            .into_iter()
            .filter(|name| !greeting["capabilities"][name].is_null())
            .map(Into::into)
            .collect(),
        ..Catalog::default()
    };

    let mut budget = (MAX_BYTES, MAX_VALUES);
    for list in CatalogList::ALL {
        let entries = if offer.has(list.capability()) { read(process, list, &mut budget).await? } else { Vec::new() };
        match list {
            CatalogList::Tools => offer.tools = entries,
            CatalogList::Prompts => offer.prompts = entries,
            CatalogList::Resources => offer.resources = entries,
            CatalogList::Templates => offer.templates = entries,
        }
    }
    catalog::check(&offer).map_err(Error::Catalog).map(|()| offer)
}

/// Reads all pages of a list, within what is left of the catalog's bytes and values.
async fn read(
    process: &mut Process,
    list: CatalogList,
    (bytes, values): &mut (usize, usize),
) -> Result<Vec<Value>, Error> {
    let (mut entries, mut params) = (Vec::new(), json!({}));
    loop {
        let page = match request(process, list.method(), params).await? {
            // Many servers lack one of these, or cannot list them without their sink.
            Err(_) if list != CatalogList::Tools => return Ok(entries),
            page => page.map_err(refused(list.method()))?,
        };
        let text = page.to_string();
        (*bytes, *values) = (bytes.checked_sub(text.len()).zip(values.checked_sub(count_values(text.as_bytes()))))
            .ok_or_else(|| {
                Error::Catalog(format!("has more than {MAX_VALUES} JSON values or {} MiB", MAX_BYTES >> 20))
            })?;
        match page[list.field()].as_array() {
            None if list == CatalogList::Tools => return Err(Error::Catalog("has no list of tools".into())),
            more => entries.extend(more.into_iter().flatten().cloned()),
        }
        match page["nextCursor"].as_str() {
            None | Some("") => return Ok(entries),
            Some(cursor) => params = json!({"cursor": cursor}),
        }
    }
}

/// Makes the public calls, as a caller's are made, or else lists the tools. With no network many fail, which is no fault.
pub async fn exercise(process: &mut Process, calls: &[WarmUpCall]) -> Result<(), process::Error> {
    let all = async {
        if calls.is_empty() {
            let _ = request(process, "tools/list", json!({})).await?;
        }
        for WarmUpCall { tool, arguments } in calls {
            let meta = call_meta(process, &BTreeSet::new());
            let _ = process.request("tools/call", json!({"name": tool, "arguments": arguments, "_meta": meta})).await?;
        }
        Ok(())
    };
    match all.await {
        // The call will begin another.
        Err(process::Error::SessionEnded) => Ok(()),
        other => other,
    }
}
