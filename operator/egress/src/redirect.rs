//! Follows a redirect out of the sink on the copy's behalf.
//!
//! The copy never gets a connection to the other host, so that host learns only the URL that the sink chose.

use germline_flow::{EndpointOptions, Origin};
use germline_protocol::call::DenialReason;
use http::header::{self, HeaderName};
use http::{HeaderMap, Method, Request, Response};
use hyper::body::Incoming;
use url::{Position, Url};

use crate::proxy::{Failure, Lost, whole};
use crate::upstream::{Target, Upstream};
use crate::{Real, Shared};

const MAX_HOPS: usize = 10;
/// The only headers that follow.
const KEPT: [HeaderName; 5] =
    [header::ACCEPT, header::ACCEPT_ENCODING, header::ACCEPT_LANGUAGE, header::RANGE, header::USER_AGENT];

/// The request that was redirected.
pub(crate) struct Trail<'a> {
    pub url: Url,
    pub method: Method,
    pub headers: HeaderMap,
    pub terms: &'a EndpointOptions,
}

impl Trail<'_> {
    /// Gives the first reply that is no redirect, or one that is the copy's own to follow or that may not be followed.
    pub async fn follow(
        mut self,
        shared: &Shared,
        real: &Real,
        mut response: Response<Incoming>,
    ) -> Result<Response<Incoming>, Failure> {
        let view = &shared.config.view;
        for _ in 0..MAX_HOPS {
            let Some((url, method)) = self.next(&response) else { break };
            let Some(origin) = Origin::of(url.as_str()) else { break };
            if view.origins().any(|own| own.host.covers(&origin.host)) {
                // After a hop the copy would resolve a relative location against the wrong URL.
                if let Ok(location) = url.as_str().parse() {
                    response.headers_mut().insert(header::LOCATION, location);
                }
                break;
            }
            let deny = |reason| shared.deny(reason, &origin.authority(), Some((method.as_str(), url.path())));
            if view.is_foreign(&origin.host) {
                deny(DenialReason::Redirect);
                break;
            }

            let mut request =
                Request::builder().method(method.clone()).uri(&url[Position::BeforePath..Position::AfterQuery]);
            for (name, value) in self.headers.iter().filter(|(name, _)| KEPT.contains(name)) {
                request = request.header(name, value);
            }
            let Ok(request) = request.header(header::HOST, origin.authority()).body(whole("")) else { break };
            let target =
                Target { origin: origin.clone(), terms: self.terms.clone(), named: false, public_cas: true, h2: false };
            match Upstream::default().send(shared, real, target, request, || shared.note(|_| {})).await {
                Ok(next) => (response, self.url, self.method) = (next, url, method),
                Err(Failure::Refused(reason, _)) => return Ok((deny(reason), response).1),
                Err(Failure::Lost(_)) => return Err(Failure::Lost(Lost::Connection)),
            }
        }
        Ok(response)
    }

    /// A request with a body is not sent twice, so such a 307 or 308 is left to the copy.
    fn next(&self, response: &Response<Incoming>) -> Option<(Url, Method)> {
        let method = match response.status().as_u16() {
            301..=303 | 307 | 308 if matches!(self.method, Method::GET | Method::HEAD) => self.method.clone(),
            301..=303 => Method::GET,
            _ => return None,
        };
        Some((self.url.join(response.headers().get(header::LOCATION)?.to_str().ok()?).ok()?, method))
    }
}
