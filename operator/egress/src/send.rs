//! A request to the copy's own sink.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use germline_flow::{Delivery, Match, Origin};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Version, header};
use http_body_util::{BodyExt, BodyStream, Limited};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::upgrade::OnUpgrade;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use crate::credential::{Swap, is_grant};
use crate::proxy::{Body, Failure, Lost, framed, remove_hop_by_hop, streamed, whole};
use crate::record::Reason;
use crate::redirect::Trail;
use crate::request::{BodyHash, Fingerprint, MAX_REQUESTS};
use crate::scrub::{self, Scrubber};
use crate::upstream::{Target, Upstream};
use crate::{Real, Shared, token};

/// The largest form that is searched for credentials.
const MAX_FORM_BYTES: usize = 1 << 20;

pub(crate) struct Outgoing<'a> {
    pub shared: &'a Arc<Shared>,
    pub real: &'a Real,
    pub origin: Origin,
    pub found: Match<'a>,
    pub websocket: bool,
    pub fingerprint: Fingerprint,
}

/// A request with its secrets in place.
struct Swapped {
    request: Request<Body>,
    injections: u64,
    /// It asks for an OAuth token.
    grant: bool,
    _place: Option<OwnedSemaphorePermit>,
}

impl Outgoing<'_> {
    pub async fn send(
        self,
        upstream: &Upstream,
        request: Request<Incoming>,
        hash: BodyHash,
    ) -> Result<Response<Body>, Failure> {
        let (shared, real, terms) = (self.shared, self.real, &self.found.endpoint.terms);
        let (mut head, body) = request.into_parts();
        let (headers, h2) = (&mut head.headers, head.version == Version::HTTP_2);
        // The body's own length frames the request, whatever the headers claimed.
        let had_length = headers.remove(header::CONTENT_LENGTH).is_some();
        match body.size_hint().exact().or(body.is_end_stream().then_some(0)) {
            Some(0) if !had_length => {}
            Some(length) => _ = headers.insert(header::CONTENT_LENGTH, length.into()),
            None => _ = headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        }
        if Scrubber::new(shared, real).is_some() {
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
            headers.remove("grpc-accept-encoding");
        }
        if self.websocket {
            mark_upgrade(headers);
        }
        let path = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        let head_bytes =
            path.as_str().len() + headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>();
        if !shared.has_room(body.size_hint().lower().saturating_add(head_bytes as u64)) {
            return Err(Reason::Size.into());
        }
        // Made before the swap, so that no secret can follow.
        let url = terms.follow.then(|| format!("{}{path}", self.origin).parse().ok()).flatten();
        let trail = url.map(|url| Trail { url, method: head.method.clone(), headers: headers.clone(), terms });

        let mut request = Request::new(counted(shared.clone(), self.origin.authority(), body, hash));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (head.method, path.into(), head.headers);
        let Swapped { request, injections, grant, _place } = self.swap(request).await?;
        let leaving = || {
            shared.note(|record| {
                record.requests += 1;
                record.left.extend((record.left.len() < MAX_REQUESTS).then(|| self.fingerprint.clone()));
                record.bytes += head_bytes as u64;
                record.injections += injections;
            })
        };
        let named = !self.found.chosen && !self.found.endpoint.origin.host.is_wildcard();
        let target =
            Target { origin: self.origin.clone(), terms: terms.clone(), named, public_cas: self.found.chosen, h2 };
        let mut response = upstream.send(shared, real, target, request, leaving).await?;
        shared.note(|record| record.replies += 1);
        if let Some(trail) = trail {
            response = trail.follow(shared, real, response).await?;
        }
        self.relay(response, (injections > 0).then_some(grant)).await.map_err(Failure::Lost)
    }

    async fn swap(&self, request: Request<Body>) -> Result<Swapped, Failure> {
        let sink = self.shared.config.view.sink().filter(|_| !self.found.chosen);
        let (credentials, secrets) = (sink.map_or(&[][..], |sink| &sink.credentials), &self.real.materials.secrets);
        let mut swap = Swap { credentials, secrets, vault: &self.shared.vault, host: &self.origin.host, count: 0 };
        let ((mut head, mut body), mut grant) = (request.into_parts(), false);
        swap.headers(&mut head.headers)?;
        if let Some(query) = head.uri.query().filter(|_| !credentials.is_empty()) {
            grant = is_grant(query.as_bytes());
            let target = [head.uri.path().as_bytes(), &swap.fields(query.as_bytes(), Delivery::Query)?].join(&b'?');
            head.uri = target.try_into().map_err(|_| Reason::Credential)?;
        }
        let mut place = None;
        if is_form(&head.headers) && (swap.guards_forms() || swap.count > 0 || swap.vault.has_tokens()) {
            place = self.shared.forms.clone().acquire_owned().await.ok();
            let form = Limited::new(body, MAX_FORM_BYTES).collect().await.ok().map(|form| form.to_bytes());
            let form = form.filter(|_| !head.headers.contains_key(header::CONTENT_ENCODING));
            let form = form
                .ok_or_else(|| Failure::refused(Reason::Credential, "a form must be uncompressed and at most 1 MiB"))?;
            grant |= is_grant(&form);
            let form = swap.fields(&form, Delivery::Form)?;
            head.headers.remove(header::TRANSFER_ENCODING);
            head.headers.insert(header::CONTENT_LENGTH, form.len().into());
            body = whole(form);
        }
        Ok(Swapped { request: Request::from_parts(head, body), injections: swap.count.min(1), grant, _place: place })
    }

    /// Passes on a reply without its reason phrase. `grant` is set if the request had a credential.
    async fn relay(&self, response: Response<Incoming>, grant: Option<bool>) -> Result<Response<Body>, Lost> {
        let (mut head, body) = response.into_parts();
        let (mut headers, empty) = (head.headers, body.is_end_stream());
        let mut scrubber = Scrubber::new(self.shared, self.real);
        let is_coded =
            headers.get_all(header::TRANSFER_ENCODING).iter().any(|c| !c.as_bytes().eq_ignore_ascii_case(b"chunked"));
        remove_hop_by_hop(&mut headers);
        let mut body = body.map_err(io::Error::other).boxed_unsync();
        if let Some(scrubber) = scrubber.as_mut().filter(|_| !empty) {
            if is_coded {
                return Err(Lost::Encoding);
            }
            let (chunks, trailers) = split(body);
            let mut chunks = scrub::decode(&mut headers, chunks)?;
            if let Some(grant) = grant {
                chunks =
                    token::hold_back(&self.shared.vault, chunks, is_form(&headers), grant && head.status.is_success())
                        .await?;
                // The vault may now have another token.
                *scrubber = Scrubber::new(self.shared, self.real).expect("there was one");
            }
            let mut scrubber = scrubber.clone();
            let chunks = scrubber.clone().body(chunks).map_ok(Frame::data);
            let trailers = futures::stream::once(async move {
                let trailers = trailers.lock().take();
                futures::stream::iter(
                    trailers.map(|mut trailers| Ok((scrubber.headers(&mut trailers), Frame::trailers(trailers)).1)),
                )
            });
            body = framed(chunks.chain(trailers.flatten()));
        }
        scrubber.iter_mut().for_each(|scrubber| scrubber.headers(&mut headers));
        if !empty {
            body = capped(self.shared.clone(), self.origin.authority(), body);
        }

        let mut response = Response::new(body);
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            response
                .extensions_mut()
                .insert(head.extensions.remove::<OnUpgrade>().filter(|_| self.websocket).ok_or(Lost::Connection)?);
            mark_upgrade(&mut headers);
        }
        (*response.status_mut(), *response.headers_mut()) = (head.status, headers);
        Ok(response)
    }
}

fn mark_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

fn is_form(headers: &HeaderMap) -> bool {
    let mut kinds = headers.get_all(header::CONTENT_TYPE).iter().map(|kind| kind.as_bytes().to_ascii_lowercase());
    kinds.any(|kind| kind.starts_with(b"application/x-www-form-urlencoded"))
}

/// A body's data, and a place that has its trailers once the data has ended.
fn split(body: Body) -> (token::Chunks, Arc<Mutex<Option<HeaderMap>>>) {
    let trailers = Arc::new(Mutex::new(None));
    let place = trailers.clone();
    let data = move |frame: Frame<Bytes>| {
        frame.into_data().map_err(|frame| *place.lock() = frame.into_trailers().ok()).unwrap_or_default()
    };
    (BodyStream::new(body).map_ok(data).boxed(), trailers)
}

/// Cuts a reply off where the call has received all that it may.
fn capped(shared: Arc<Shared>, host: String, body: Body) -> Body {
    framed(BodyStream::new(body).map(move |frame| {
        let frame = frame?;
        shared.receive(frame.data_ref().map_or(0, Bytes::len), &host).map(|()| frame)
    }))
}

/// Streams a request's body without its trailers, which could carry another credential.
fn counted(shared: Arc<Shared>, host: String, body: Incoming, mut hash: BodyHash) -> Body {
    if body.is_end_stream() {
        hash.finish();
        return whole("");
    }
    streamed(futures::stream::try_unfold((shared, host, body, hash), |(shared, host, mut body, mut hash)| async move {
        let frame = body.frame().await.transpose().map_err(io::Error::other)?;
        let chunk: Option<Bytes> = frame.map(|frame| frame.into_data().unwrap_or_default());
        let length = chunk.as_ref().map_or(0, Bytes::len) as u64;
        if !shared.has_room(length) {
            shared.deny(Reason::Size, &host, None);
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        hash.update(chunk.as_deref().unwrap_or_default());
        if chunk.is_none() || body.is_end_stream() {
            hash.finish();
        }
        shared.note(|record| record.bytes += length);
        Ok(chunk.map(|chunk| (chunk, (shared, host, body, hash))))
    }))
}
