//! Identifies a request by fixed-size hashes, so that the requests of two copies can be matched and compared.

use std::sync::{Arc, OnceLock};

use germline_flow::Origin;
use germline_protocol::replay::SentRequest;
use http::request::Parts;
use sha2::{Digest as _, Sha256};

/// How many requests to one sink are remembered for one copy.
pub(crate) const MAX_REQUESTS: usize = 1024;
const MAX_TEXT: usize = 2048;

type Sha256Digest = [u8; 32];

/// The hashes of a request's target, headers and body.
#[derive(Clone)]
pub struct RequestFingerprint {
    /// Covers the method and the URL.
    pub(crate) target: Sha256Digest,
    headers: Sha256Digest,
    /// Set once the whole body has been read.
    pub(crate) body: Arc<OnceLock<Sha256Digest>>,
    text: Option<String>,
}

/// Hashes a request's body as it streams, and then completes the fingerprint.
pub(crate) struct BodyHash {
    hash: Sha256,
    result: Arc<OnceLock<Sha256Digest>>,
}

/// How the requests that a sink received differ from those that another copy intended.
#[derive(Debug, PartialEq)]
pub enum RequestDifference {
    None,
    /// Some requests have not been sent, but may still be.
    Missing,
    /// A request was sent that the other copy did not intend.
    Other,
}

impl RequestFingerprint {
    /// If `masked` is given, its strings all count as equal in headers, and the start of the request is kept as text.
    pub(crate) fn new(origin: &Origin, head: &Parts, masked: Option<&[String]>) -> (Self, BodyHash) {
        let target =
            format!("{} {origin}{}", head.method, head.uri.path_and_query().map_or("/", |target| target.as_str()));
        let line = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
            format!("{name}: {}\n", value.as_bytes().escape_ascii())
        };
        let headers: String = head.headers.iter().map(line).collect();
        let headers = masked.into_iter().flatten().fold(headers, |text, masked| text.replace(masked, "<placeholder>"));
        let text = masked.map(|_| format!("{target}\n{headers}\n").chars().take(MAX_TEXT).collect());
        let this = Self {
            target: Sha256::digest(target).into(),
            headers: Sha256::digest(headers).into(),
            body: Arc::default(),
            text,
        };
        let result = this.body.clone();
        (this, BodyHash { hash: Sha256::new(), result })
    }

    pub(crate) fn keep_text(&mut self, chunk: &[u8]) {
        if let Some(text) = &mut self.text {
            text.push_str(&String::from_utf8_lossy(&chunk[..chunk.len().min(MAX_TEXT.saturating_sub(text.len()))]));
        }
    }

    /// One line with the hashes of the target and the body. An incomplete body is written as `-`.
    pub(crate) fn line(&self) -> String {
        format!("{} {}\n", hex::encode(self.target), self.body.get().map_or("-".into(), hex::encode))
    }

    pub fn to_sent(&self) -> SentRequest {
        let all = [self.target, self.headers, self.body.get().copied().unwrap_or_default()].concat();
        SentRequest {
            digest: format!("sha256:{}", hex::encode(Sha256::digest(all))),
            text: self.text.clone().unwrap_or_default(),
        }
    }

    /// A body that the sink never read counts as equal to any.
    fn agrees(&self, other: &Self) -> bool {
        (self.target, self.headers) == (other.target, other.headers)
            && self.body.get().zip(other.body.get()).is_none_or(|(a, b)| a == b)
    }

    /// Compares what one copy intended to send to a sink with what the sink's own copy sent. Order is ignored, because
    /// parallel requests have none.
    pub fn compare(intended: &[Self], sent: &[Self]) -> RequestDifference {
        let mut unmatched: Vec<_> = intended.iter().collect();
        for request in sent {
            match unmatched.iter().position(|other| other.agrees(request)) {
                Some(index) => _ = unmatched.swap_remove(index),
                None => return RequestDifference::Other,
            }
        }
        if unmatched.is_empty() { RequestDifference::None } else { RequestDifference::Missing }
    }
}

impl BodyHash {
    pub fn update(&mut self, chunk: &[u8]) {
        self.hash.update(chunk);
    }

    pub fn finish(&mut self) {
        let _ = self.result.set(self.hash.finalize_reset().into());
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn request(path: &str, body: &str) -> RequestFingerprint {
        let (head, ()) = http::Request::post(path).body(()).unwrap().into_parts();
        let (fingerprint, mut hash) = RequestFingerprint::new(&Origin::of("a.example").unwrap(), &head, None);
        hash.update(body.as_bytes());
        hash.finish();
        fingerprint
    }

    #[test]
    fn order_is_no_difference_but_content_and_number_are() {
        let (a, b) = (request("/", "a"), request("/", "b"));
        let intended = [a.clone(), b.clone()];
        assert_eq!(RequestFingerprint::compare(&intended, &[b.clone(), a.clone()]), RequestDifference::None);
        assert_eq!(RequestFingerprint::compare(&intended, &[b]), RequestDifference::Missing);
        assert_eq!(RequestFingerprint::compare(&intended, &[a.clone(), a]), RequestDifference::Other);
    }
}
