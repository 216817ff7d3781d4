//! A reply as one JSON object or, if there is more to say or it takes long, as a stream of events.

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

/// The longest silence on a connection, which proxies would take for a dead one.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub type Body = UnsyncBoxBody<Bytes, Infallible>;

/// Takes the messages that come before a response.
pub struct Outlet(mpsc::Sender<Part>);

enum Part {
    Message(Value),
    /// A request that was cancelled has none.
    Response(Option<(StatusCode, Value)>),
}

impl Outlet {
    /// An outlet that drops all messages.
    pub fn closed() -> Self {
        Self(mpsc::channel(1).0)
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    pub async fn send(&self, message: Value) {
        let _ = self.0.send(Part::Message(message)).await;
    }
}

pub fn empty(status: StatusCode) -> Response<Body> {
    Response::builder().status(status).body(Body::default()).expect("the parts are fixed")
}

pub fn json(status: StatusCode, message: &Value) -> Response<Body> {
    let body = Full::from(serde_json::to_vec(message).expect("a value is JSON")).boxed_unsync();
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, "application/json")
        .body(body)
        .expect("the parts are fixed")
}

/// Runs `work` as part of the reply, so a caller who leaves drops it.
pub async fn streamed<F>(request: &HeaderMap, work: impl FnOnce(Outlet) -> F) -> Response<Body>
where
    F: Future<Output = Option<(StatusCode, Value)>> + Send + 'static,
{
    let mut accepted = request.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    if !accepted.any(|kinds| kinds.to_ascii_lowercase().contains("text/event-stream")) {
        return work(Outlet::closed())
            .await
            .map_or_else(|| empty(StatusCode::ACCEPTED), |(status, message)| json(status, &message));
    }
    let (sender, mut receiver) = mpsc::channel(1);
    let work = work(Outlet(sender.clone())).then(async move |response| _ = sender.send(Part::Response(response)).await);
    let work = work.into_stream().filter_map(async |()| None);
    let mut parts =
        futures::stream::select(work, futures::stream::poll_fn(move |context| receiver.poll_recv(context))).boxed();

    let first = tokio::time::timeout(KEEP_ALIVE, parts.next()).await.ok().flatten();
    if let Some(Part::Response(Some((status, message)))) = &first {
        return json(*status, message);
    }
    let rest =
        futures::stream::unfold(parts, async |mut parts| match tokio::time::timeout(KEEP_ALIVE, parts.next()).await {
            Ok(part) => Some((Some(part?), parts)),
            Err(_) => Some((None, parts)),
        });
    let event = |part| match part {
        Some(Part::Message(message) | Part::Response(Some((_, message)))) => {
            format!("event: message\ndata: {message}\n\n")
        }
        Some(Part::Response(None)) | None => ":\n\n".into(),
    };
    let events = futures::stream::iter([first]).chain(rest).map(move |part| Ok(Frame::data(event(part).into())));
    let head =
        Response::builder().header(header::CONTENT_TYPE, "text/event-stream").header(header::CACHE_CONTROL, "no-cache");
    head.header("x-accel-buffering", "no").body(StreamBody::new(events).boxed_unsync()).expect("the parts are fixed")
}
