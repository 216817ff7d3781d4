//! Greets a newly started server, reads its catalog, and checks that the catalog is well formed and within the limits.
//!
//! Entries stay as the server wrote them. Users pin a catalog's digest, so dropping a field would break their pins.

use std::collections::BTreeSet;

use germline_flow::Input;
use germline_mcp::client::{McpClient, MessageTransport, capabilities};
use germline_protocol::call::{MAX_VALUES, count_values};
use germline_protocol::catalog::{Catalog, CatalogList, MAX_NAME};
use serde_json::{Value, json};

use super::message::TransportError;
use super::process::ServerProcess;

const MAX_BYTES: usize = 8 << 20;
/// Applies to prompts too.
const MAX_TOOLS: usize = 1024;

/// Each text continues a sentence that begins "the server".
#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    #[error(transparent)]
    Transport(#[from] TransportError),
    #[error("answered {method} with an error: {error}")]
    Refused { method: &'static str, error: String },
    #[error("gave a catalog that has more than {MAX_VALUES} JSON values or {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("gave a catalog that {0}")]
    Invalid(String),
}

fn refused(method: &'static str, error: &Value) -> CatalogError {
    CatalogError::Refused { method, error: error.to_string().chars().take(500).collect() }
}

/// `input` is the kinds of question that the server may ask during calls.
pub async fn read_catalog(process: &mut ServerProcess, input: &BTreeSet<Input>) -> Result<Catalog, CatalogError> {
    process.wait_until_listening().await?;
    greet_and_list(&mut process.client, input).await
}

async fn greet_and_list(
    client: &mut McpClient<impl MessageTransport<Error = TransportError>>,
    input: &BTreeSet<Input>,
) -> Result<Catalog, CatalogError> {
    let greeting = client.greet(capabilities(input.iter().map(|kind| kind.name()))).await?;
    let greeting = greeting.map_err(|error| refused("initialize", &error))?;
    let mut catalog = Catalog {
        server_info: greeting.server_info,
        instructions: greeting.instructions,
        capabilities: Catalog::CAPABILITIES
            .into_iter()
            .filter(|name| !greeting.capabilities[name].is_null())
            .map(Into::into)
            .collect(),
        ..Catalog::default()
    };

    // These count all pages of all lists, so they also end a list whose pages never end.
    let (mut bytes, mut values) = (0, 0);
    for list in CatalogList::ALL {
        if !catalog.has(list.capability()) {
            continue;
        }
        let entries = match list {
            CatalogList::Tools => &mut catalog.tools,
            CatalogList::Prompts => &mut catalog.prompts,
            CatalogList::Resources => &mut catalog.resources,
            CatalogList::Templates => &mut catalog.templates,
        };
        let add_page = |page: Value| {
            let text = page.to_string();
            (bytes, values) = (bytes + text.len(), values + count_values(text.as_bytes()));
            match page[list.field()].as_array() {
                _ if bytes > MAX_BYTES || values > MAX_VALUES => return Err(CatalogError::TooLarge),
                None if list == CatalogList::Tools => return Err(CatalogError::Invalid("has no list of tools".into())),
                more => entries.extend(more.into_iter().flatten().cloned()),
            }
            Ok(())
        };
        // Only the tools must be listed. Many servers lack one of the other lists, or need their sink to give it.
        if let (Err(error), CatalogList::Tools) = (client.list(list.method(), add_page).await?, list) {
            return Err(refused(list.method(), &error));
        }
    }
    check(&catalog).map_err(CatalogError::Invalid).map(|()| catalog)
}

/// The error continues a sentence that begins "a catalog that".
fn check(catalog: &Catalog) -> Result<(), String> {
    for (list, what) in [(CatalogList::Tools, "tool"), (CatalogList::Prompts, "prompt")] {
        let mut names = BTreeSet::new();
        for entry in catalog.list(list) {
            let name = list.key(entry);
            if !(1..=MAX_NAME).contains(&name.len()) {
                return Err(format!("has a {what} whose name is not 1 to {MAX_NAME} bytes long"));
            } else if list == CatalogList::Tools && !entry["inputSchema"].is_object() {
                return Err(format!("has no inputSchema for the tool {name:?}"));
            } else if !names.insert(name) {
                return Err(format!("has two {what}s named {name:?}"));
            } else if names.len() > MAX_TOOLS {
                return Err(format!("has more than {MAX_TOOLS} {what}s"));
            }
        }
    }
    if [CatalogList::Resources, CatalogList::Templates].into_iter().any(|list| catalog.find(list, "").is_some()) {
        return Err("has a resource with no URI".into());
    }
    // The catalog travels nested inside other messages. If a gateway could not parse one, it would lose this whole node.
    let wrapped = json!([[[[catalog]]]]).to_string();
    if wrapped.len() > MAX_BYTES {
        return Err(format!("is larger than {} MiB", MAX_BYTES >> 20));
    }
    germline_protocol::json::parse(&wrapped).map(drop).map_err(|_| "is nested more than 120 deep".into())
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use germline_mcp::client::{JsonMessage, SessionPosition};
    use germline_protocol::json::{parse, parse_object};

    use super::*;

    /// A server that gives this result to each `tools/list`, and refuses its other lists.
    struct ListingServer {
        page: Value,
        responses: VecDeque<Value>,
    }

    impl MessageTransport for ListingServer {
        type Error = TransportError;

        fn send(&mut self, message: Value, _: Vec<(String, String)>) {
            let (kind, content) = match message["method"].as_str() {
                Some("initialize") => ("result", json!({"capabilities": {"tools": {}, "prompts": {}}})),
                Some("tools/list") if !self.page.is_null() => ("result", self.page.clone()),
                _ => ("error", json!({"code": -32601})),
            };
            self.responses.extend(message.get("id").map(|id| json!({"jsonrpc": "2.0", "id": id, kind: content})));
        }

        async fn receive(&mut self) -> Result<JsonMessage, TransportError> {
            let Some(response) = self.responses.pop_front() else { return std::future::pending().await };
            Ok(parse_object(response.to_string()).unwrap())
        }
    }

    async fn read(page: Value) -> Result<Catalog, CatalogError> {
        let mut client = McpClient::new(ListingServer { page, responses: VecDeque::new() }, SessionPosition::default());
        greet_and_list(&mut client, &BTreeSet::new()).await
    }

    #[tokio::test]
    async fn tools_stay_as_written_and_the_other_lists_are_optional() {
        let tool = r#"{"x-future":null,"name":"t","inputSchema":{"maximum":100000000000000000001,"minimum":-0}}"#;
        let catalog = read(json!({"tools": [parse(tool).unwrap()]})).await.unwrap();
        assert_eq!((catalog.tools[0].to_string(), catalog.prompts.len()), (tool.into(), 0));
    }

    #[tokio::test]
    async fn a_refused_endless_or_malformed_list_of_tools_is_an_error() {
        assert!(matches!(read(Value::Null).await, Err(CatalogError::Refused { method: "tools/list", .. })));
        let endless = json!({"tools": [], "nextCursor": "x".repeat(1 << 20)});
        assert!(matches!(read(endless).await, Err(CatalogError::TooLarge)));
        let tool = json!({"name": "t", "inputSchema": {}});
        for page in [json!({}), json!({"tools": [tool, tool]}), json!({"tools": [{"name": "t"}]})] {
            assert!(matches!(read(page).await, Err(CatalogError::Invalid(_))));
        }
    }
}
