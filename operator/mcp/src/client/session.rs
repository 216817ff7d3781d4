//! Runs a session: sends a request, and moves messages between the transport and rmcp until the response arrives.

use std::convert::Infallible;

use futures::future::OptionFuture;
use rmcp::model::{ClientJsonRpcMessage, CustomRequest, JsonRpcMessage, ServerJsonRpcMessage, ServerResult};
use rmcp::service::{PeerRequestOptions, RequestHandle, RunningService, serve_directly};
use rmcp::{ErrorData, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::adapter::{
    Decoded, InProgress, JsonAdapter, JsonMessage, QuestionHandler, RpcResponse, ServerQuestion, SessionChannels,
};
use crate::constants::VERSION_HEADER;
use crate::mirror;

/// Carries JSON-RPC messages to a server and back. It enforces the limits on what the server sends.
pub trait MessageTransport: Send {
    type Error: Send;

    /// Queues a message, and never sends it twice. A transport other than HTTP ignores `headers`.
    fn send(&mut self, message: Value, headers: Vec<(String, String)>);

    /// The next message. Must be cancel safe. An error fails the current request.
    fn receive(&mut self) -> impl Future<Output = Result<JsonMessage, Self::Error>> + Send;

    /// Waits until no later message can overtake those already sent.
    fn flush(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// How far a session has come. A client needs it to continue the session with a restored or forked server.
#[derive(Clone, Default)]
pub struct SessionPosition {
    /// The id of the latest request.
    pub last_id: i64,
    /// The revision that the handshake agreed on. Without a handshake, requests use the stateless revision.
    pub revision: Option<String>,
}

/// What the server sends during a request.
pub enum ServerEvent {
    Response(RpcResponse),
    Question(ServerQuestion),
    Notification { method: String, params: Value },
}

/// A session with one server. Dropping it drops the transport at once, and sends nothing.
pub struct McpClient<T> {
    pub transport: T,
    pub(super) position: SessionPosition,
    service: RunningService<RoleClient, QuestionHandler>,
    adapter: JsonAdapter,
    /// The request that awaits its response.
    pending: Option<RequestHandle<RoleClient>>,
    // The channels need no bound: the server is read one message at a time, and only when they are empty.
    to_rmcp: mpsc::UnboundedSender<(ServerJsonRpcMessage, InProgress)>,
    from_rmcp: mpsc::UnboundedReceiver<ClientJsonRpcMessage>,
    questions: mpsc::UnboundedReceiver<ServerQuestion>,
    /// Set while rmcp works on a message from the server. It closes when rmcp is done.
    rmcp_busy: Option<oneshot::Receiver<Infallible>>,
}

impl<T: MessageTransport> McpClient<T> {
    /// Continues a session from `position`. For a new server, pass the default and call [`Self::greet`].
    pub fn new(transport: T, position: SessionPosition) -> Self {
        let ((to_rmcp, from_server), (to_server, from_rmcp)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (asked, questions) = mpsc::unbounded_channel();
        let channels = SessionChannels { to_server, from_server, in_progress: None };
        let service = serve_directly(QuestionHandler(asked), channels, None);
        let adapter = JsonAdapter { first_id: position.last_id + 1 };
        Self { transport, position, service, adapter, pending: None, to_rmcp, from_rmcp, questions, rmcp_busy: None }
    }

    pub fn position(&self) -> &SessionPosition {
        &self.position
    }

    /// Gives the next request this id, unless a later one has been used. No request may be pending.
    pub fn skip_to(&mut self, id: i64) {
        let skipped = (id - 1 - self.position.last_id).max(0);
        self.adapter.first_id += skipped;
        self.position.last_id += skipped;
    }

    /// Sends a request. [`Self::next_event`] gives its response. `schema` is the `inputSchema` of the called tool.
    pub(super) async fn begin(&mut self, method: &str, params: Value, schema: &Value) {
        let request = CustomRequest::new(method, Some(params)).into();
        let sent = self.service.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        // rmcp's task ends before the client only while the runtime shuts down.
        let Ok(handle) = sent else { return };
        self.position.last_id = self.adapter.server_side_id(&self.pending.insert(handle).id);
        while let Some(message) = self.from_rmcp.recv().await {
            let is_request = matches!(message, JsonRpcMessage::Request(_));
            self.write(message, schema);
            if is_request {
                return;
            }
        }
    }

    /// Asks the server to abandon the request that awaits its response.
    pub async fn cancel(&mut self) {
        if let Some(request) = self.pending.take() {
            let _ = request.cancel(None).await;
            self.write_queued();
        }
    }

    /// Sends the notification that ends the handshake.
    pub(super) async fn notify_initialized(&mut self) {
        let _ = self.service.notify_initialized().await;
        self.write_queued();
        self.transport.flush().await;
    }

    /// Waits for what the server sends next. Cancel safe.
    ///
    /// The server is read only while this runs, one message at a time. A server that writes faster than its events are
    /// taken therefore blocks, and cannot fill our memory. Notifications bypass rmcp for the same reason: it would
    /// start a task for each, with no bound and in no order.
    pub async fn next_event(&mut self) -> Result<ServerEvent, T::Error> {
        loop {
            let response = OptionFuture::from(self.pending.as_mut().map(|request| &mut request.rx));
            let message = tokio::select! {
                biased;
                Some(message) = self.from_rmcp.recv() => {
                    self.write(message, &Value::Null);
                    continue;
                }
                Some(response) = response => {
                    self.pending = None;
                    return Ok(ServerEvent::Response(unwrap_response(response.ok())));
                }
                Some(question) = self.questions.recv() => return Ok(ServerEvent::Question(question)),
                Some(_) = OptionFuture::from(self.rmcp_busy.as_mut()) => {
                    self.rmcp_busy = None;
                    continue;
                }
                message = self.transport.receive(), if self.rmcp_busy.is_none() => message?,
            };
            match self.adapter.decode(message) {
                Some(Decoded::ForRmcp(message)) => {
                    let (in_progress, done) = oneshot::channel();
                    let _ = self.to_rmcp.send((*message, in_progress.into()));
                    self.rmcp_busy = Some(done);
                }
                // A call's progress token is its id, so other progress is about an earlier call.
                Some(Decoded::Notification { method, params })
                    if method != "notifications/progress" || params["progressToken"] == self.position.last_id =>
                {
                    return Ok(ServerEvent::Notification { method, params });
                }
                _ => {}
            }
        }
    }

    fn write_queued(&mut self) {
        while let Ok(message) = self.from_rmcp.try_recv() {
            self.write(message, &Value::Null);
        }
    }

    fn write(&mut self, message: ClientJsonRpcMessage, schema: &Value) {
        let Some(message) = self.adapter.encode(message) else { return };
        let headers = match &self.position.revision {
            Some(revision) => vec![(VERSION_HEADER.into(), revision.clone())],
            None if message["method"] == "initialize" => Vec::new(),
            None => mirror::headers(&message, schema),
        };
        self.transport.send(message, headers);
    }
}

fn unwrap_response(response: Option<Result<ServerResult, ServiceError>>) -> RpcResponse {
    match response {
        Some(Ok(ServerResult::CustomResult(result))) => Ok(result.0),
        Some(Err(ServiceError::McpError(ErrorData { data: Some(error), .. }))) => Err(error),
        _ => Err(json!(ErrorData::internal_error("Germline is shutting down", None))),
    }
}
