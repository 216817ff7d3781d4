//! Writes an HTTP reply: one JSON object if possible, or server-sent events if there are several messages or the
//! response takes long.
//!
//! rmcp's server picks between the two only when the first message is ready. A long call would stay silent until then,
//! and a proxy would close its connection.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use http::{HeaderMap, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use serde_json::Value;
use tokio::sync::mpsc;

/// The longest time without a byte on a connection. Proxies close connections that stay silent.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub type ReplyBody = UnsyncBoxBody<Bytes, Infallible>;

/// Sends the notifications and requests that come before a response.
pub struct ReplyStream(mpsc::Sender<ReplyPart>);

enum ReplyPart {
    Message(Value),
    /// `None` if the request was cancelled.
    Response(Option<(StatusCode, Value)>),
}

impl ReplyStream {
    /// For a caller who cannot receive a stream. It drops all messages.
    pub fn closed() -> Self {
        Self(mpsc::channel(1).0)
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    pub async fn send(&self, message: Value) {
        let _ = self.0.send(ReplyPart::Message(message)).await;
    }
}

/// Replies with the response, or with 202 and no body if there is none.
pub fn single(response: Option<(StatusCode, Value)>) -> Response<ReplyBody> {
    match response {
        Some((status, message)) => json(status, &message),
        None => {
            Response::builder().status(StatusCode::ACCEPTED).body(ReplyBody::default()).expect("the parts are fixed")
        }
    }
}

pub fn json(status: StatusCode, message: &Value) -> Response<ReplyBody> {
    let body = Full::from(germline_protocol::json::to_vec(message)).boxed_unsync();
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, "application/json")
        .body(body)
        .expect("the parts are fixed")
}

/// Runs `work` inside the response body. If the caller disconnects, `work` is dropped, which cancels the call.
pub async fn streamed<F>(request: &HeaderMap, work: impl FnOnce(ReplyStream) -> F) -> Response<ReplyBody>
where
    F: Future<Output = Option<(StatusCode, Value)>> + Send + 'static,
{
    let mut accepted = request.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    if !accepted.any(|kinds| kinds.to_ascii_lowercase().contains("text/event-stream")) {
        return single(work(ReplyStream::closed()).await);
    }
    let (sender, mut receiver) = mpsc::channel(1);
    let work = work(ReplyStream(sender.clone()))
        .then(async move |response| _ = sender.send(ReplyPart::Response(response)).await);
    let work = work.into_stream().filter_map(async |()| None);
    let mut parts =
        futures::stream::select(work, futures::stream::poll_fn(move |context| receiver.poll_recv(context))).boxed();

    let first = tokio::time::timeout(KEEP_ALIVE, parts.next()).await.ok().flatten();
    if let Some(ReplyPart::Response(Some((status, message)))) = &first {
        return json(*status, message);
    }
    let rest =
        futures::stream::unfold(parts, async |mut parts| match tokio::time::timeout(KEEP_ALIVE, parts.next()).await {
            Ok(part) => Some((Some(part?), parts)),
            Err(_) => Some((None, parts)),
        });
    let event = |part| match part {
        Some(ReplyPart::Message(message) | ReplyPart::Response(Some((_, message)))) => {
            format!("event: message\ndata: {}\n\n", germline_protocol::json::to_string(&message))
        }
        Some(ReplyPart::Response(None)) | None => ":\n\n".into(),
    };
    let events = futures::stream::iter([first]).chain(rest).map(move |part| Ok(Frame::data(event(part).into())));
    let head =
        Response::builder().header(header::CONTENT_TYPE, "text/event-stream").header(header::CACHE_CONTROL, "no-cache");
    head.header("x-accel-buffering", "no").body(StreamBody::new(events).boxed_unsync()).expect("the parts are fixed")
}
