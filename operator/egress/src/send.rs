//! A request to the copy's own sink.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use germline_flow::{Match, Origin};
use http::uri::PathAndQuery;
use http::{HeaderValue, Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};

use crate::proxy::{Body, Failure, Lost, remove_hop_by_hop, streamed, whole};
use crate::redirect::Trail;
use crate::request::BodyHash;
use crate::scrub::Scrubber;
use crate::upstream::{Target, Upstream};
use crate::{Real, Shared, credential};

pub(crate) struct Outgoing<'a> {
    pub shared: &'a Arc<Shared>,
    pub real: &'a Real,
    pub origin: Origin,
    pub found: Match<'a>,
}

impl Outgoing<'_> {
    pub async fn send(
        self,
        upstream: &mut Upstream,
        request: Request<Incoming>,
        hash: BodyHash,
    ) -> Result<Response<Body>, Failure> {
        let Self { shared, real, origin, found } = self;
        let (head, body) = request.into_parts();
        let mut headers = head.headers;
        // The body's own length frames the request, whatever the headers claimed.
        let had_length = headers.remove(header::CONTENT_LENGTH).is_some();
        match body.size_hint().exact() {
            Some(0) if !had_length => {}
            Some(length) => _ = headers.insert(header::CONTENT_LENGTH, length.into()),
            None => _ = headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        }
        let credentials = shared.config.view.sink().map_or(&[][..], |sink| &sink.credentials);
        let scrubber = Scrubber::new(credentials, &real.materials);
        if scrubber.is_some() {
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let path = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        let head_bytes =
            path.as_str().len() + headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>();
        // Made before the swap, so that no secret can follow.
        let terms = &found.endpoint.terms;
        let url = terms.follow.then(|| format!("{origin}{path}").parse().ok()).flatten();
        let trail = url.map(|url| Trail { url, method: head.method.clone(), headers: headers.clone(), terms });
        let credentials = if found.chosen { &[] } else { credentials };
        let injections = credential::inject(&mut headers, &origin.host, credentials, &real.materials.secrets)?;

        let mut request = Request::new(counted(shared.clone(), body, hash));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (head.method, path.into(), headers);
        let leaving = || {
            shared.note(|record| {
                record.requests += 1;
                record.bytes += head_bytes as u64;
                record.injections += injections;
            })
        };
        let named = !found.chosen && !found.endpoint.origin.host.is_wildcard();
        let target = Target { origin, terms: terms.clone(), named, public_cas: found.chosen };
        let mut response = upstream.send(shared, real, target, request, leaving).await?;
        shared.note(|record| record.replies += 1);
        if let Some(trail) = trail {
            response = trail.follow(shared, real, response).await?;
        }
        relay(response, scrubber).map_err(Failure::Lost)
    }
}

/// Streams a request's body without its trailers, which could carry another credential.
fn counted(shared: Arc<Shared>, body: Incoming, mut hash: BodyHash) -> Body {
    if body.is_end_stream() {
        hash.finish();
        return whole("");
    }
    streamed(futures::stream::try_unfold((shared, body, hash), |(shared, mut body, mut hash)| async move {
        let frame = body.frame().await.transpose().map_err(io::Error::other)?;
        let chunk: Option<Bytes> = frame.map(|frame| frame.into_data().unwrap_or_default());
        hash.update(chunk.as_deref().unwrap_or_default());
        if chunk.is_none() || body.is_end_stream() {
            hash.finish();
        }
        shared.note(|record| record.bytes += chunk.as_ref().map_or(0, Bytes::len) as u64);
        Ok(chunk.map(|chunk| (chunk, (shared, body, hash))))
    }))
}

/// Passes on a reply's status, headers and body. Its reason phrase and trailers are dropped.
fn relay(response: Response<Incoming>, scrubber: Option<Scrubber>) -> Result<Response<Body>, Lost> {
    let (head, body) = response.into_parts();
    let (mut headers, empty) = (head.headers, body.is_end_stream());
    if scrubber.is_some()
        && headers.get_all(header::TRANSFER_ENCODING).iter().any(|c| !c.as_bytes().eq_ignore_ascii_case(b"chunked"))
    {
        return Err(Lost::Encoding);
    }
    remove_hop_by_hop(&mut headers);
    let chunks = body.into_data_stream().map_err(io::Error::other);
    let body = match scrubber {
        None => streamed(chunks),
        Some(mut scrubber) => {
            scrubber.headers(&mut headers);
            if empty { streamed(chunks) } else { streamed(scrubber.body(&mut headers, chunks)?) }
        }
    };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (head.status, headers);
    Ok(response)
}
