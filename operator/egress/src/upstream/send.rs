//! Sends one request to the copy's own sink: puts in the credentials, counts the bytes, and scrubs the reply.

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

use super::connect::UpstreamTarget;
use super::pool::ConnectionPool;
use super::redirect::RedirectChain;
use crate::body::{ByteStream, ProxyBody, data_body, frame_body, full_body, remove_hop_by_hop};
use crate::call::config::LiveEgress;
use crate::call::state::CallNetwork;
use crate::credentials::decompress::decompress;
use crate::credentials::oauth_reply::OAuthReply;
use crate::credentials::oauth_request::{GrantSignals, SlidingWindow};
use crate::credentials::swap::CredentialSwap;
use crate::failure::{LostReply, RequestFailure};
use crate::replay::fingerprint::{BodyHash, MAX_REQUESTS, RequestFingerprint};
use crate::rules::request::can_write;

/// The largest body in which placeholders are swapped.
const MAX_FORM_BYTES: usize = 1 << 20;
const WRITE_BACK_ERROR: &str = "the body contains a placeholder that replaced a secret in an earlier reply; sending it could overwrite that secret";
const NO_PLACEHOLDER_ERROR: &str = "a request that can write must carry the credential; if this host needs none, leave it out of the credential's hosts";

/// A request that the view allows the copy to send.
pub(crate) struct OutgoingRequest<'a> {
    pub call: &'a Arc<CallNetwork>,
    pub live: &'a LiveEgress,
    pub origin: Origin,
    pub found: Match<'a>,
    pub websocket: bool,
    pub fingerprint: RequestFingerprint,
    /// The name of the rule that allows it, if the sink has rules.
    pub rule: Option<String>,
}

/// A request with its secrets in place.
struct PreparedRequest {
    request: Request<ProxyBody>,
    /// Set if the request carries a credential.
    authenticated: Option<AuthenticatedRequest>,
    _permit: Option<OwnedSemaphorePermit>,
}

/// What is needed to tell whether the reply issues a token.
struct AuthenticatedRequest {
    /// The URL without its query.
    url: String,
    /// Updated with each chunk of the body, before that chunk is sent.
    signals: Arc<Mutex<GrantSignals>>,
}

impl OutgoingRequest<'_> {
    pub async fn send(
        self,
        upstream: &ConnectionPool,
        request: Request<ProxyBody>,
        hash: BodyHash,
    ) -> Result<Response<ProxyBody>, RequestFailure> {
        let (call, live, options) = (self.call, self.live, &self.found.endpoint.options);
        let (mut head, body) = request.into_parts();
        let (headers, h2) = (&mut head.headers, head.version == Version::HTTP_2);
        // The body's own length frames the request, whatever the headers claimed.
        let had_length = headers.remove(header::CONTENT_LENGTH).is_some();
        match body.size_hint().exact().or(body.is_end_stream().then_some(0)) {
            Some(0) if !had_length => {}
            Some(length) => _ = headers.insert(header::CONTENT_LENGTH, length.into()),
            None => _ = headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        }
        if call.scrubber(live).is_some() {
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
        if !call.may_send(body.size_hint().lower().saturating_add(head_bytes as u64)) {
            return Err(DenialReason::SentTooMuch.into());
        }
        // Taken before the swap, so that no secret follows a redirect.
        let url = options.follow.then(|| format!("{}{path}", self.origin).parse().ok()).flatten();
        let redirects =
            url.map(|url| RedirectChain { url, method: head.method.clone(), headers: headers.clone(), options });

        let mut request = Request::new(limit_sent(call.clone(), self.origin.authority(), body, hash));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (head.method, path.into(), head.headers);
        let PreparedRequest { request, authenticated, _permit } = self.swap(request).await?;
        let before_send = || {
            call.update_record(|record| {
                record.requests += 1;
                record.sent.extend((record.sent.len() < MAX_REQUESTS).then(|| self.fingerprint.clone()));
                record.rules.extend(self.rule.clone());
                record.bytes += head_bytes as u64;
                record.injections += u64::from(authenticated.is_some());
            })
        };
        let named = !self.found.chosen && !self.found.endpoint.origin.host.is_wildcard();
        let target = UpstreamTarget {
            origin: self.origin.clone(),
            options: options.clone(),
            named,
            public_cas: self.found.chosen,
            h2,
        };
        let mut response = upstream.send(call, live, target, request, before_send).await?;
        call.update_record(|record| record.replies += 1);
        if let Some(redirects) = redirects {
            response = redirects.follow(call, live, response).await?;
        }
        self.relay(response, authenticated).await.map_err(RequestFailure::Lost)
    }

    async fn swap(&self, request: Request<ProxyBody>) -> Result<PreparedRequest, RequestFailure> {
        let sink = self.call.config.view.sink().filter(|_| !self.found.chosen);
        let (credentials, secrets) = (sink.map_or(&[][..], |sink| &sink.credentials), &self.live.secrets.values);
        let (vault, (mut head, mut body)) = (&self.call.vault, request.into_parts());
        let mut swap = CredentialSwap::new(credentials, secrets, vault, &self.origin.host);
        if credentials.is_empty() {
            return Ok(PreparedRequest {
                request: Request::from_parts(head, body),
                authenticated: None,
                _permit: None,
            });
        }
        let (url, has_body) = (format!("{}{}", self.origin, head.uri.path()), !body.is_end_stream());
        let mut signals = GrantSignals::new(&head.method, &head.uri.to_string(), &head.headers);
        swap.headers(&mut head.headers)?;
        if let Some(query) = head.uri.query() {
            let target = [head.uri.path().as_bytes(), &swap.fields(query.as_bytes(), Delivery::Query)?].join(&b'?');
            head.uri = target.try_into().map_err(|_| DenialReason::Credential)?;
        }

        let (is_form, is_coded) = (is_form(&head.headers), head.headers.contains_key(header::CONTENT_ENCODING));
        let length = head.headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let is_small = !is_coded && length.is_some_and(|length: usize| length <= MAX_FORM_BYTES);
        let mut permit = None;
        let is_buffered =
            (is_form && (swap.guards_forms() || vault.has_tokens())) || (is_small && vault.has_scrubbed());
        if is_buffered {
            permit = self.call.buffer_permits.clone().acquire_owned().await.ok();
            let text = Limited::new(body, MAX_FORM_BYTES).collect().await.ok().map(|text| text.to_bytes());
            let text = text.filter(|_| !is_coded).ok_or_else(|| {
                RequestFailure::refused(DenialReason::Credential, "a form must be uncompressed and at most 1 MiB")
            })?;
            signals.read(&text);
            let text = if is_form { swap.fields(&text, Delivery::Form)? } else { swap.json(&text, &url) };
            if vault.contains_scrubbed(&text) {
                return Err(RequestFailure::refused(DenialReason::Credential, WRITE_BACK_ERROR));
            }
            head.headers.remove(header::TRANSFER_ENCODING);
            head.headers.insert(header::CONTENT_LENGTH, text.len().into());
            body = full_body(text);
        }

        // With no placeholder in its place, the request could carry its author's key anywhere else.
        let names = head.headers.keys().map(header::HeaderName::as_str);
        let may_write = || can_write(head.method.as_str(), head.uri.query().unwrap_or_default(), names);
        if swap.count == 0 && swap.guards_host() && (self.websocket || has_body || may_write()) {
            return Err(RequestFailure::refused(DenialReason::Credential, NO_PLACEHOLDER_ERROR));
        }

        signals.has_login_secret = swap.has_login_secret;
        // A token could not be recognised in a partial reply.
        let is_ranged = head
            .headers
            .get_all(header::RANGE)
            .iter()
            .any(|range| range.as_bytes().to_ascii_lowercase().starts_with(b"bytes"));
        if is_ranged && swap.count > 0 && signals.may_be_grant() {
            head.headers.remove(header::RANGE);
        }
        let authenticated = (swap.count > 0).then(|| AuthenticatedRequest { url, signals: Arc::new(signals.into()) });
        if !is_buffered && !body.is_end_stream() {
            body = self.inspect_body(body, authenticated.as_ref().map(|authenticated| authenticated.signals.clone()));
        }
        Ok(PreparedRequest { request: Request::from_parts(head, body), authenticated, _permit: permit })
    }

    /// Inspects a streaming body, and aborts it before a scrubbed placeholder is written back to the sink.
    fn inspect_body(&self, body: ProxyBody, signals: Option<Arc<Mutex<GrantSignals>>>) -> ProxyBody {
        let (call, host, mut window) = (self.call.clone(), self.origin.authority(), SlidingWindow::default());
        data_body(body.into_data_stream().map(move |chunk| {
            let chunk = chunk?;
            signals.iter().for_each(|signals| signals.lock().read(&chunk));
            if call.vault.has_scrubbed() && call.vault.contains_scrubbed(window.push(&chunk)) {
                call.deny(DenialReason::Credential, &host, None);
                return Err(io::Error::other(WRITE_BACK_ERROR));
            }
            Ok(chunk)
        }))
    }

    /// Scrubs a reply and passes it on. Its reason phrase is dropped, since it could echo a secret.
    async fn relay(
        &self,
        response: Response<Incoming>,
        authenticated: Option<AuthenticatedRequest>,
    ) -> Result<Response<ProxyBody>, LostReply> {
        let (mut head, body) = response.into_parts();
        let (mut headers, empty) = (head.headers, body.is_end_stream());
        let mut scrubber = self.call.scrubber(self.live);
        let is_coded =
            headers.get_all(header::TRANSFER_ENCODING).iter().any(|c| !c.as_bytes().eq_ignore_ascii_case(b"chunked"));
        remove_hop_by_hop(&mut headers);
        let mut body = body.map_err(io::Error::other).boxed_unsync();
        if let Some(scrubber) = &mut scrubber {
            if is_coded && !empty {
                return Err(LostReply::Encoding);
            }
            let (mut chunks, trailers) = split_trailers(body);
            if !empty {
                chunks = decompress(&mut headers, chunks)?;
            }
            if let Some(AuthenticatedRequest { url, signals }) = &authenticated {
                let signals = signals.lock().clone();
                let (signals, status, vault) = (&signals, head.status, &*self.call.vault);
                let is_secret = &|value: &str| scrubber.is_secret(value.as_bytes());
                let exchange = OAuthReply { signals, url, status, headers: &headers, vault, is_secret };
                exchange.store_redirect_tokens()?;
                chunks = exchange.replace_tokens(chunks).await?;
                // The reply may have added a token to the vault.
                *scrubber = self.call.scrubber(self.live).expect("there was one");
            }
            let mut scrubber = scrubber.clone();
            // Only a successful reply is a record that might be written back.
            let of_body = if head.status.is_success() {
                scrubber.clone().marking(self.call.vault.clone())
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
            body = if empty { full_body("") } else { frame_body(chunks.chain(trailers.flatten())) };
        }
        scrubber.iter_mut().for_each(|scrubber| scrubber.headers(&mut headers));
        if !empty {
            body = limit_received(self.call.clone(), self.origin.authority(), body);
        }

        let mut response = Response::new(body);
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            response
                .extensions_mut()
                .insert(head.extensions.remove::<OnUpgrade>().filter(|_| self.websocket).ok_or(LostReply::Connection)?);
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

/// Splits a body into its data and a slot for its trailers, which is filled when the data ends.
fn split_trailers(body: ProxyBody) -> (ByteStream, Arc<Mutex<Option<HeaderMap>>>) {
    let trailers = Arc::new(Mutex::new(None));
    let slot = trailers.clone();
    let data = move |frame: Frame<Bytes>| {
        frame.into_data().map_err(|frame| *slot.lock() = frame.into_trailers().ok()).unwrap_or_default()
    };
    (BodyStream::new(body).map_ok(data).boxed(), trailers)
}

/// Cuts a reply off at the call's receive limit, and records a reply that breaks off.
fn limit_received(call: Arc<CallNetwork>, host: String, body: ProxyBody) -> ProxyBody {
    frame_body(BodyStream::new(body).map(move |frame| {
        let frame = frame.inspect_err(|_| _ = call.update_record(|record| record.lost_a_reply = true))?;
        call.count_received(frame.data_ref().map_or(0, Bytes::len), &host).map(|()| frame)
    }))
}

/// Streams a request's body up to the call's send limit, and hashes it. Trailers are dropped, because they could carry
/// another credential.
fn limit_sent(call: Arc<CallNetwork>, host: String, body: ProxyBody, mut hash: BodyHash) -> ProxyBody {
    if body.is_end_stream() {
        hash.finish();
        return full_body("");
    }
    data_body(futures::stream::try_unfold((call, host, body, hash), |(call, host, mut body, mut hash)| async move {
        let frame = body.frame().await.transpose()?;
        let chunk: Option<Bytes> = frame.map(|frame| frame.into_data().unwrap_or_default());
        let length = chunk.as_ref().map_or(0, Bytes::len) as u64;
        if !call.may_send(length) {
            call.deny(DenialReason::SentTooMuch, &host, None);
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        hash.update(chunk.as_deref().unwrap_or_default());
        if chunk.is_none() || body.is_end_stream() {
            hash.finish();
        }
        call.update_record(|record| record.bytes += length);
        Ok(chunk.map(|chunk| (chunk, (call, host, body, hash))))
    }))
}
