//! A request to the copy's own sink.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use germline_flow::{Delivery, Match, Origin};
use germline_protocol::call::DenialReason;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Version, header};
use http_body_util::{BodyExt, BodyStream, Limited};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::upgrade::OnUpgrade;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use crate::credential::Swap;
use crate::grant::{Clues, Window};
use crate::proxy::{Body, Failure, Lost, framed, remove_hop_by_hop, streamed, whole};
use crate::redirect::Trail;
use crate::request::{BodyHash, Fingerprint, MAX_REQUESTS};
use crate::scrub::{self, Scrubber};
use crate::upstream::{Target, Upstream};
use crate::{Real, Shared, token};

/// The largest body in which placeholders are swapped.
const MAX_FORM_BYTES: usize = 1 << 20;
const WRITTEN_BACK: &str =
    "the body has a placeholder that a reply had in place of a secret, and could overwrite that secret";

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
    /// Set if it has a credential.
    asked: Option<Asked>,
    _place: Option<OwnedSemaphorePermit>,
}

/// What tells whether a reply issues a token.
struct Asked {
    /// With no query.
    url: String,
    /// The body adds to them before it leaves.
    clues: Arc<Mutex<Clues>>,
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
            headers.remove(header::ACCEPT_CHARSET);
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
            return Err(DenialReason::Size.into());
        }
        // Made before the swap, so that no secret can follow.
        let url = terms.follow.then(|| format!("{}{path}", self.origin).parse().ok()).flatten();
        let trail = url.map(|url| Trail { url, method: head.method.clone(), headers: headers.clone(), terms });

        let mut request = Request::new(counted(shared.clone(), self.origin.authority(), body, hash));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (head.method, path.into(), head.headers);
        let Swapped { request, asked, _place } = self.swap(request).await?;
        let leaving = || {
            shared.note(|record| {
                record.requests += 1;
                record.left.extend((record.left.len() < MAX_REQUESTS).then(|| self.fingerprint.clone()));
                record.bytes += head_bytes as u64;
                record.injections += u64::from(asked.is_some());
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
        self.relay(response, asked).await.map_err(Failure::Lost)
    }

    async fn swap(&self, request: Request<Body>) -> Result<Swapped, Failure> {
        let sink = self.shared.config.view.sink().filter(|_| !self.found.chosen);
        let (credentials, secrets) = (sink.map_or(&[][..], |sink| &sink.credentials), &self.real.materials.secrets);
        let (vault, (mut head, mut body)) = (&self.shared.vault, request.into_parts());
        let mut swap = Swap::new(credentials, secrets, vault, &self.origin.host);
        if credentials.is_empty() {
            return Ok(Swapped { request: Request::from_parts(head, body), asked: None, _place: None });
        }
        let url = format!("{}{}", self.origin, head.uri.path());
        let mut clues = Clues::new(&head.method, &head.uri.to_string(), &head.headers);
        swap.headers(&mut head.headers)?;
        if let Some(query) = head.uri.query() {
            let target = [head.uri.path().as_bytes(), &swap.fields(query.as_bytes(), Delivery::Query)?].join(&b'?');
            head.uri = target.try_into().map_err(|_| DenialReason::Credential)?;
        }

        let (is_form, is_coded) = (is_form(&head.headers), head.headers.contains_key(header::CONTENT_ENCODING));
        let length = head.headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let is_small = !is_coded && length.is_some_and(|length: usize| length <= MAX_FORM_BYTES);
        let mut place = None;
        let is_whole = (is_form && (swap.guards_forms() || vault.has_tokens())) || (is_small && vault.has_marks());
        if is_whole {
            place = self.shared.forms.clone().acquire_owned().await.ok();
            let text = Limited::new(body, MAX_FORM_BYTES).collect().await.ok().map(|text| text.to_bytes());
            let text = text.filter(|_| !is_coded).ok_or_else(|| {
                Failure::refused(DenialReason::Credential, "a form must be uncompressed and at most 1 MiB")
            })?;
            clues.read(&text);
            let text = if is_form { swap.fields(&text, Delivery::Form)? } else { swap.json(&text, &url) };
            if vault.is_written_back(&text) {
                return Err(Failure::refused(DenialReason::Credential, WRITTEN_BACK));
            }
            head.headers.remove(header::TRANSFER_ENCODING);
            head.headers.insert(header::CONTENT_LENGTH, text.len().into());
            body = whole(text);
        }

        clues.signs_in = swap.signs_in;
        // A part of a grant's reply could not be told for what it is.
        let is_ranged = head
            .headers
            .get_all(header::RANGE)
            .iter()
            .any(|range| range.as_bytes().to_ascii_lowercase().starts_with(b"bytes"));
        if is_ranged && swap.count > 0 && clues.may_be_grant() {
            head.headers.remove(header::RANGE);
        }
        let asked = (swap.count > 0).then(|| Asked { url, clues: Arc::new(clues.into()) });
        if !is_whole && !body.is_end_stream() {
            body = self.watched(body, asked.as_ref().map(|asked| asked.clues.clone()));
        }
        Ok(Swapped { request: Request::from_parts(head, body), asked, _place: place })
    }

    /// Reads a body as it streams, and breaks it off before a placeholder is written back.
    fn watched(&self, body: Body, clues: Option<Arc<Mutex<Clues>>>) -> Body {
        let (shared, host, mut window) = (self.shared.clone(), self.origin.authority(), Window::default());
        streamed(body.into_data_stream().map(move |chunk| {
            let chunk = chunk?;
            clues.iter().for_each(|clues| clues.lock().read(&chunk));
            if shared.vault.has_marks() && shared.vault.is_written_back(window.push(&chunk)) {
                shared.deny(DenialReason::Credential, &host, None);
                return Err(io::Error::other(WRITTEN_BACK));
            }
            Ok(chunk)
        }))
    }

    /// Passes on a reply without its reason phrase.
    async fn relay(&self, response: Response<Incoming>, asked: Option<Asked>) -> Result<Response<Body>, Lost> {
        let (mut head, body) = response.into_parts();
        let (mut headers, empty) = (head.headers, body.is_end_stream());
        let mut scrubber = Scrubber::new(self.shared, self.real);
        let is_coded =
            headers.get_all(header::TRANSFER_ENCODING).iter().any(|c| !c.as_bytes().eq_ignore_ascii_case(b"chunked"));
        remove_hop_by_hop(&mut headers);
        let mut body = body.map_err(io::Error::other).boxed_unsync();
        if let Some(scrubber) = &mut scrubber {
            if is_coded && !empty {
                return Err(Lost::Encoding);
            }
            let (mut chunks, trailers) = split(body);
            if !empty {
                chunks = scrub::decode(&mut headers, chunks)?;
            }
            if let Some(Asked { url, clues }) = &asked {
                let clues = clues.lock().clone();
                let (clues, status, vault) = (&clues, head.status, &*self.shared.vault);
                let is_secret = &|value: &str| scrubber.is_secret(value.as_bytes());
                let exchange = token::Exchange { clues, url, status, headers: &headers, vault, is_secret };
                exchange.hold_from_location()?;
                chunks = exchange.hold_back(chunks).await?;
                // The vault may now have another token.
                *scrubber = Scrubber::new(self.shared, self.real).expect("there was one");
            }
            let mut scrubber = scrubber.clone();
            // Only a successful reply is a record that might be written back.
            let of_body = if head.status.is_success() {
                scrubber.clone().marking(self.shared.vault.clone())
            } else {
                scrubber.clone()
            };
            let chunks = of_body.body(chunks).map_ok(Frame::data);
            let trailers = futures::stream::once(async move {
                let trailers = trailers.lock().take();
                futures::stream::iter(
                    trailers.map(|mut trailers| Ok((scrubber.headers(&mut trailers), Frame::trailers(trailers)).1)),
                )
            });
            body = if empty { whole("") } else { framed(chunks.chain(trailers.flatten())) };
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

/// Cuts a reply off where the call has received all that it may, and notes one that breaks off.
fn capped(shared: Arc<Shared>, host: String, body: Body) -> Body {
    framed(BodyStream::new(body).map(move |frame| {
        let frame = frame.inspect_err(|_| _ = shared.note(|record| record.lost_a_reply = true))?;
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
            shared.deny(DenialReason::Size, &host, None);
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
