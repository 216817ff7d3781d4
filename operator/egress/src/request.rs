//! What a request amounts to, in a fixed amount of memory, and how two copies' requests differ.

use std::sync::{Arc, OnceLock};

use germline_flow::Origin;
use germline_protocol::replay::SentRequest;
use http::request::Parts;
use sha2::{Digest as _, Sha256};

/// How many requests to one sink are remembered for one copy.
pub(crate) const MAX_REQUESTS: usize = 1024;
const MAX_TEXT: usize = 2048;

type Digest = [u8; 32];

#[derive(Clone)]
pub struct Fingerprint {
    /// Of the method and the URL.
    pub(crate) target: Digest,
    headers: Digest,
    /// Set once all of the body has passed.
    pub(crate) body: Arc<OnceLock<Digest>>,
    text: Option<String>,
}

/// Takes in a request's body as it passes.
pub(crate) struct BodyHash {
    hash: Sha256,
    result: Arc<OnceLock<Digest>>,
}

#[derive(Debug, PartialEq)]
pub enum Difference {
    None,
    /// Requests are missing, but may yet come.
    Missing,
    Other,
}

impl Fingerprint {
    /// With `masked`, these strings count as one and the same in headers, and the request's start is kept as text.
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

    /// The digests of its method and URL, and of its body, or `-` for a body that has not all passed.
    pub(crate) fn line(&self) -> String {
        format!("{} {}\n", hex::encode(self.target), self.body.get().map_or("-".into(), hex::encode))
    }

    pub fn to_sent(&self) -> SentRequest {
        let whole = [self.target, self.headers, self.body.get().copied().unwrap_or_default()].concat();
        SentRequest {
            digest: format!("sha256:{}", hex::encode(Sha256::digest(whole))),
            text: self.text.clone().unwrap_or_default(),
        }
    }

    /// A body that the sink never read counts as equal to any.
    fn agrees(&self, other: &Self) -> bool {
        (self.target, self.headers) == (other.target, other.headers)
            && self.body.get().zip(other.body.get()).is_none_or(|(a, b)| a == b)
    }

    /// Compares what one copy meant to send a sink with what the sink's copy sent. The order does not count, since that
    /// of parallel requests is chance.
    pub fn compare(meant: &[Self], sent: &[Self]) -> Difference {
        let mut unmatched: Vec<_> = meant.iter().collect();
        for request in sent {
            match unmatched.iter().position(|other| other.agrees(request)) {
                Some(index) => _ = unmatched.swap_remove(index),
                None => return Difference::Other,
            }
        }
        if unmatched.is_empty() { Difference::None } else { Difference::Missing }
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

    pub fn request(path: &str, body: &str) -> Fingerprint {
        let (head, ()) = http::Request::post(path).body(()).unwrap().into_parts();
        let (fingerprint, mut hash) = Fingerprint::new(&Origin::of("a.example").unwrap(), &head, None);
        hash.update(body.as_bytes());
        hash.finish();
        fingerprint
    }

    #[test]
    fn order_is_no_difference_but_content_and_number_are() {
        let (a, b) = (request("/", "a"), request("/", "b"));
        let meant = [a.clone(), b.clone()];
        assert_eq!(Fingerprint::compare(&meant, &[b.clone(), a.clone()]), Difference::None);
        assert_eq!(Fingerprint::compare(&meant, &[b]), Difference::Missing);
        assert_eq!(Fingerprint::compare(&meant, &[a.clone(), a]), Difference::Other);
    }
}
