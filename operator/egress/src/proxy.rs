//! Decides what becomes of each HTTP request of a copy.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures::TryStreamExt;
use germline_flow::{Host, Match, Miss, Origin, Scheme, Treatment};
use germline_protocol::call::DenialReason;
use http::header::{self, HeaderName};
use http::uri::Authority;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::sync::OwnedSemaphorePermit;

use crate::ledger::NoReply;
use crate::request::{BodyHash, Fingerprint};
use crate::scrub::Scrubber;
use crate::send::Outgoing;
use crate::upstream::Upstream;
use crate::{Network, Shared, World, spawn, tunnel};

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Why the copy gets Germline's reply and not the sink's.
pub(crate) enum Failure {
    /// Nothing of the request left.
    Refused(DenialReason, String),
    Lost(Lost),
}

/// Why a request that may have reached the sink has no reply.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Lost {
    #[error("the connection failed")]
    Connection,
    #[error("its reply is in an encoding that cannot be searched for the secret")]
    Encoding,
    #[error("its reply may hold a token that cannot be held back")]
    Token,
}

impl Failure {
    pub fn refused(reason: DenialReason, detail: impl ToString) -> Self {
        Self::Refused(reason, format!(": {}", detail.to_string()))
    }
}

impl From<DenialReason> for Failure {
    fn from(reason: DenialReason) -> Self {
        Self::Refused(reason, String::new())
    }
}

/// One connection of the copy.
pub(crate) struct Connection {
    pub network: Arc<Network>,
    pub scheme: Scheme,
    pub server_name: Option<String>,
    pub port: u16,
    pub upstream: Upstream,
    pub _place: OwnedSemaphorePermit,
}

impl Connection {
    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = self.decide(&self.network.current().await, request).await.into_parts();
        if !head.headers.contains_key("grpc-status") {
            return Response::from_parts(head, body);
        }
        // gRPC wants a reply that has its status in the head to end there.
        let _ = body.map_frame(|_| Frame::data(Bytes::new())).collect().await;
        Response::from_parts(head, whole(""))
    }

    async fn decide(self: &Arc<Self>, shared: &Arc<Shared>, mut request: Request<Incoming>) -> Response<Body> {
        let host =
            request.headers().get(header::HOST).map(|host| String::from_utf8_lossy(host.as_bytes()).into_owned());
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let host = host.as_deref().or(uri.authority().map(Authority::as_str)).unwrap_or_default();
        let explain = |failure| explain(shared, failure, host, method.as_str(), uri.path());
        let (origin, found, websocket) = match self.check(shared, &request) {
            Ok(checked) => checked,
            Err(reason) => return explain(reason.into()),
        };
        let upgrade = websocket.then(|| hyper::upgrade::on(&mut request));
        remove_hop_by_hop(request.headers_mut());
        request.headers_mut().insert(header::HOST, origin.authority().parse().expect("a parsed host is plain text"));

        let ((head, body), sink) = (request.into_parts(), found.sink);
        let real = match &shared.config.world {
            World::Real(real) => real,
            World::Closed => {
                let _ = body.map_frame(|_| Frame::data(Bytes::new())).collect().await;
                let mut refusal = plain(
                    StatusCode::FAILED_DEPENDENCY,
                    "Germline did not send this request: it is from startup.calls\n".into(),
                );
                refusal.headers_mut().insert(header::CONNECTION, header::HeaderValue::from_static("close"));
                return refusal;
            }
            World::Staged { replies, placeholders } => {
                swallow(shared, sink, Fingerprint::new(&origin, &head, Some(placeholders)), body).await;
                return success(replies.get(sink).map_or("{}", String::as_str));
            }
        };
        let (fingerprint, hash) = Fingerprint::new(&origin, &head, None);
        if found.treatment == Treatment::Send {
            if shared.sealed.load(Ordering::SeqCst) {
                return plain(
                    StatusCode::FAILED_DEPENDENCY,
                    "Germline did not send this request: the call is over\n".into(),
                );
            }
            let writer = real.ledger.open(sink, fingerprint.clone());
            let outgoing = Outgoing { shared, real, origin, found, websocket, fingerprint };
            let mut response =
                outgoing.send(&self.upstream, Request::from_parts(head, body), hash).await.unwrap_or_else(explain);
            if let Some(inner) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
                let (outer, scrubber) = (hyper::upgrade::on(&mut response), Scrubber::new(shared, real));
                spawn(&shared.stop, tunnel::websocket(self.clone(), inner, outer, scrubber));
                return response;
            }
            return match writer {
                Some(writer) => writer.tee(response),
                None => response,
            };
        }

        let replayed = match (swallow(shared, sink, (fingerprint, hash), body).await, found.treatment) {
            _ if websocket => Err(NoReply::NotSent),
            (_, Treatment::Acknowledge) => Ok(Response::new(whole(""))),
            (Some(request), Treatment::Replay) => {
                let replayed = real.ledger.replay(shared.config.view.pool(), sink, &request).await;
                shared.note(|record| {
                    record.unmatched.extend(matches!(replayed, Err(NoReply::NotSent)).then(|| sink.into()))
                });
                replayed
            }
            _ => Err(NoReply::NotSent),
        };
        let fixed =
            "Germline did not send this request: it is for another copy's sink, and there is no reply to it here\n";
        replayed.unwrap_or_else(|why| match why {
            NoReply::NotSent => plain(StatusCode::FAILED_DEPENDENCY, fixed.into()),
            NoReply::Lost => explain(Failure::Lost(Lost::Connection)),
        })
    }

    /// Finds where the request is going, the endpoint that admits it, and whether it opens a WebSocket.
    fn check<'a>(
        &self,
        shared: &'a Shared,
        request: &Request<Incoming>,
    ) -> Result<(Origin, Match<'a>, bool), DenialReason> {
        let mut upgrades = request.headers().get_all(header::UPGRADE).iter().filter(|protocol| *protocol != "h2c");
        let websocket = upgrades.next().map(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
        if request.method() == Method::CONNECT || websocket == Some(false) {
            return Err(DenialReason::Tunnel);
        }
        let origin = |authority: Authority| {
            let port = authority.port_u16().or(self.scheme.default_port())?;
            Some(Origin { scheme: self.scheme, host: Host::parse(authority.host()).ok()?, port })
        };
        let hosts =
            request.headers().get_all(header::HOST).iter().map(|host| Authority::try_from(host.as_bytes()).ok());
        let mut named = hosts.chain(request.uri().authority().cloned().map(Some)).map(|name| name.and_then(origin));
        let origin = named.next().flatten().ok_or(DenialReason::Mismatch)?;
        let agree = named.all(|other| other.as_ref() == Some(&origin))
            && origin.port == self.port
            && self.server_name.as_ref().is_none_or(|name| Host::parse(name).as_ref() == Ok(&origin.host));
        if !agree {
            return Err(DenialReason::Mismatch);
        }

        match shared.config.view.route(&origin, request.method().as_str(), request.uri().path()) {
            // A WebSocket can write, whatever its method says.
            Ok(found) if websocket.is_some() && !found.endpoint.terms.allows("POST") => Err(DenialReason::Tunnel),
            Ok(found) => Ok((origin, found, websocket.is_some())),
            Err(Miss::Host) => Err(DenialReason::Host),
            Err(Miss::Path) => Err(DenialReason::Path),
            Err(Miss::Method) => Err(DenialReason::Method),
        }
    }
}

/// Reads and records a request that goes nowhere. Gives nothing if it breaks off.
async fn swallow(
    shared: &Shared,
    sink: &str,
    (mut request, mut hash): (Fingerprint, BodyHash),
    mut body: Incoming,
) -> Option<Fingerprint> {
    while let Some(frame) = body.frame().await {
        let chunk = frame.ok()?.into_data().unwrap_or_default();
        hash.update(&chunk);
        request.keep_text(&chunk);
    }
    hash.finish();
    shared.note(|record| record.meant(sink, &request));
    Some(request)
}

fn explain(shared: &Shared, failure: Failure, host: &str, method: &str, path: &str) -> Response<Body> {
    match failure {
        Failure::Refused(reason, detail) => {
            shared.deny(reason, host, Some((method, path)));
            let sinks_fault = matches!(reason, DenialReason::Unreachable | DenialReason::Certificate);
            let status = if sinks_fault { StatusCode::BAD_GATEWAY } else { StatusCode::FORBIDDEN };
            plain(status, format!("Germline refused this request: {reason}{detail}\n"))
        }
        Failure::Lost(why) => {
            shared.note(|record| record.lost_a_reply = true);
            plain(
                StatusCode::BAD_GATEWAY,
                format!("Germline sent this request, which may have had its effect, but {why}\n"),
            )
        }
    }
}

/// Germline's own reply.
fn plain(status: StatusCode, text: String) -> Response<Body> {
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain; charset=utf-8");
    response.header(header::CONTENT_LENGTH, text.len()).body(whole(text)).expect("the parts are fixed")
}

fn success(body: &str) -> Response<Body> {
    let response = Response::builder().header(header::CONTENT_TYPE, "application/json").body(whole(body.to_owned()));
    response.expect("the parts are fixed")
}

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(io::Error::other).boxed_unsync()
}

pub(crate) fn streamed(chunks: impl futures::Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    framed(chunks.map_ok(Frame::data))
}

pub(crate) fn framed(frames: impl futures::Stream<Item = io::Result<Frame<Bytes>>> + Send + 'static) -> Body {
    StreamBody::new(frames).boxed_unsync()
}

pub(crate) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().flat_map(|value| value.as_bytes().split(|c| *c == b','));
    for name in listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect::<Vec<_>>() {
        headers.remove(name);
    }
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}
