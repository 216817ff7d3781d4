//! The requests that a client makes, in either protocol revision: the greeting, lists and calls.

use std::collections::BTreeSet;
use std::time::Duration;

use rmcp::model::{ClientCapabilities, Implementation, InitializeRequestParams, ProtocolVersion, RequestMetaObject};
use serde_json::{Value, json};

use super::adapter::RpcResponse;
use super::session::{McpClient, MessageTransport, ServerEvent};
use crate::constants::{HANDSHAKE, LEVEL_KEY, SERVER_INFO_KEY};

/// Some servers declare logging, and never answer the request that sets its level.
const SET_LEVEL_TIMEOUT: Duration = Duration::from_secs(5);

/// What a server says about itself, in either revision.
pub struct Greeting {
    pub server_info: Value,
    pub capabilities: Value,
    pub instructions: Option<String>,
}

/// Declares the capabilities with these names, such as `elicitation`.
pub fn capabilities<'a>(names: impl IntoIterator<Item = &'a str>) -> ClientCapabilities {
    let mut capabilities = ClientCapabilities::default();
    capabilities.extra.extend(names.into_iter().map(|name| (name.into(), json!({}))));
    capabilities
}

fn client_info() -> Implementation {
    Implementation::new("germline", env!("CARGO_PKG_VERSION"))
}

/// The `_meta` that each request carries in the stateless revision, in place of a handshake.
fn stateless_meta(capabilities: ClientCapabilities) -> Value {
    json!(RequestMetaObject::with_client_context(ProtocolVersion::V_2026_07_28, client_info(), capabilities))
}

impl<T: MessageTransport> McpClient<T> {
    /// Greets a server that has just started. If it accepts neither revision, gives its error for `initialize`.
    ///
    /// rmcp's own greeting tries `server/discover` first, and an older server may leave that unanswered until a
    /// timeout. A newer server refuses `initialize` at once, so this tries `initialize` first.
    pub async fn greet(&mut self, capabilities: ClientCapabilities) -> Result<Result<Greeting, Value>, T::Error> {
        let (server_info, mut result) = match self.initialize(capabilities).await? {
            Ok(result) => (result["serverInfo"].clone(), result),
            Err(error) => match self.request("server/discover", json!({})).await? {
                Ok(result) => (result["_meta"][SERVER_INFO_KEY].clone(), result),
                Err(_) => return Ok(Err(error)),
            },
        };
        let capabilities = result.get_mut("capabilities").map(Value::take).unwrap_or_default();
        Ok(Ok(Greeting { server_info, capabilities, instructions: result["instructions"].as_str().map(Into::into) }))
    }

    /// Begins a session with the `initialize` handshake.
    ///
    /// rmcp's own handshake rejects a server that omits `serverInfo` or names an unknown revision. Such servers work.
    pub async fn initialize(&mut self, capabilities: ClientCapabilities) -> Result<RpcResponse, T::Error> {
        let params = InitializeRequestParams::new(capabilities, client_info());
        let params = json!(params.with_protocol_version(ProtocolVersion::V_2025_11_25));
        self.begin("initialize", params, &Value::Null).await;
        let response = self.response().await?;
        if let Ok(result) = &response {
            // The revision goes into a header.
            let revision =
                result["protocolVersion"].as_str().filter(|text| text.len() == HANDSHAKE.len() && text.is_ascii());
            self.position.revision = Some(revision.unwrap_or(HANDSHAKE).into());
            self.notify_initialized().await;
            if !result["capabilities"]["logging"].is_null() {
                // The broker filters logs by each caller's level, so that no copy learns that level.
                let request = self.request("logging/setLevel", json!({"level": "debug"}));
                if tokio::time::timeout(SET_LEVEL_TIMEOUT, request).await.ok().transpose()?.is_none() {
                    self.cancel().await;
                }
            }
        }
        Ok(response)
    }

    /// Sends a request, and waits for its response as [`Self::response`] does. `params` must be an object.
    pub async fn request(&mut self, method: &str, mut params: Value) -> Result<RpcResponse, T::Error> {
        if self.position.revision.is_none() {
            params["_meta"] = stateless_meta(ClientCapabilities::default());
        }
        self.begin(method, params, &Value::Null).await;
        self.response().await
    }

    /// Gives each page of a list to `on_page`, which says whether to go on. A cursor that comes a second time also ends the
    /// list. The inner error is the server's JSON-RPC error for a page.
    ///
    /// rmcp's `list_all_tools` and the like give typed entries, and cannot stop at a number of bytes.
    pub async fn list<E: From<T::Error>>(
        &mut self,
        method: &str,
        mut on_page: impl FnMut(Value) -> Result<bool, E>,
    ) -> Result<Result<(), Value>, E> {
        let (mut params, mut seen) = (json!({}), BTreeSet::new());
        loop {
            let page = match self.request(method, params).await? {
                Ok(page) => page,
                Err(error) => return Ok(Err(error)),
            };
            let cursor = page["nextCursor"].clone();
            let has_more = cursor.is_number() || cursor.as_str().is_some_and(|cursor| !cursor.is_empty());
            if !(on_page(page)? && has_more && seen.insert(cursor.to_string())) {
                return Ok(Ok(()));
            }
            params = json!({"cursor": cursor});
        }
    }

    /// Sends a call, and asks for its progress and for all logs. [`Self::next_event`] gives what follows.
    ///
    /// `params` must be an object. `capabilities` matter only in the stateless revision, where they are declared for each
    /// call. `schema` is the `inputSchema` of the called tool, or null.
    pub async fn begin_call(
        &mut self,
        method: &str,
        mut params: Value,
        capabilities: ClientCapabilities,
        schema: &Value,
    ) {
        if self.position.revision.is_none() {
            params["_meta"] = stateless_meta(capabilities);
            params["_meta"][LEVEL_KEY] = "debug".into();
        }
        params["_meta"]["progressToken"] = (self.position.last_id + 1).into();
        self.begin(method, params, schema).await;
    }

    /// Waits for the response to the latest request. Declines the server's questions and ignores its notifications.
    pub async fn response(&mut self) -> Result<RpcResponse, T::Error> {
        loop {
            match self.next_event().await? {
                ServerEvent::Response(response) => return Ok(response),
                ServerEvent::Question(question) => question.decline(),
                ServerEvent::Notification { .. } => {}
            }
        }
    }
}
