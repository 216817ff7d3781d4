//! Reads JWTs, and verifies their signatures with the issuer's public keys.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// How long keys are used before they are fetched again.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// How long they are still used while fetching fails.
const STALE_FOR: Duration = Duration::from_secs(3600);
/// The least time between two fetches. Anyone can trigger one by sending a token with an unknown key ID.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);
/// Shorter than a review's timeout, which leaves time to fall back on stale keys.
const FETCH_TIMEOUT: Duration = Duration::from_secs(8);

/// Reads a JWT's claims without checking them. Use them only to refuse the token, or to find who can verify it.
pub fn unverified_claims(token: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}

/// Reads a claim that is either one string or a list of strings.
pub fn claim_strings(claim: &Value) -> impl Iterator<Item = &str> {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().filter_map(Value::as_str)
}

/// A cache of one issuer's public keys.
pub struct IssuerKeys {
    /// Used only in messages.
    issuer: String,
    known: parking_lot::Mutex<Option<(Arc<Vec<Jwk>>, Instant)>>,
    /// When a fetch was last attempted. The lock is held during a fetch.
    last_fetch: Mutex<Option<Instant>>,
}

impl IssuerKeys {
    pub fn new(issuer: &str) -> Self {
        Self { issuer: issuer.into(), known: None.into(), last_fetch: Mutex::default() }
    }

    /// Returns the token's claims if the issuer signed it and it is valid now. Fails if no keys are available.
    /// `fetch` returns a JWK Set, and is awaited only if the cached keys will not do.
    pub async fn verify(
        &self,
        token: &str,
        fetch: impl Future<Output = io::Result<Value>>,
    ) -> io::Result<Option<Value>> {
        let header = jsonwebtoken::decode_header(token).ok();
        let fits = |key: &Jwk| header.as_ref().is_none_or(|it| it.kid.is_none() || key.common.key_id == it.kid);
        let keys = self.get(|keys| keys.iter().any(fits), fetch).await?;
        let Some(algorithm) = header.as_ref().map(|header| header.alg) else { return Ok(None) };
        let mut validation = Validation::new(algorithm);
        // jsonwebtoken cannot read a time with a fraction while serde_json keeps numbers' digits.
        (validation.validate_aud, validation.validate_exp) = (false, false);
        validation.required_spec_claims.clear();
        // A shared secret would let whoever reads the keys sign.
        let decode = |key| {
            let key = DecodingKey::from_jwk(key).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            Some(jsonwebtoken::decode::<Value>(token, &key, &validation).ok()?.claims)
        };
        let claims = keys.iter().filter(|key| fits(key)).find_map(decode);
        Ok(claims.filter(|claims| is_current(claims, germline_protocol::grant::now() as f64)))
    }

    async fn get(
        &self,
        suffice: impl Fn(&[Jwk]) -> bool,
        fetch: impl Future<Output = io::Result<Value>>,
    ) -> io::Result<Arc<Vec<Jwk>>> {
        let known =
            |age| self.known.lock().clone().filter(|(_, fetched)| fetched.elapsed() < age).map(|(keys, _)| keys);
        if let Some(keys) = known(FRESH_FOR).filter(|keys| suffice(keys)) {
            return Ok(keys);
        }
        let mut last_fetch = match (self.last_fetch.try_lock(), known(STALE_FOR).filter(|keys| suffice(keys))) {
            (Ok(last_fetch), _) => last_fetch,
            (Err(_), Some(keys)) => return Ok(keys),
            (Err(_), None) => self.last_fetch.lock().await,
        };
        if last_fetch.is_none_or(|when| when.elapsed() >= MIN_FETCH_INTERVAL) {
            // Set before the fetch as well as after, because a caller who disconnects cancels the fetch.
            *last_fetch = Some(Instant::now());
            match async { tokio::time::timeout(FETCH_TIMEOUT, fetch).await? }.await {
                Ok(set) => *self.known.lock() = Some((parse(&set).into(), Instant::now())),
                Err(error) => {
                    tracing::warn!(
                        issuer = self.issuer,
                        error = germline_protocol::causes(&error),
                        "cannot fetch the issuer's public keys"
                    )
                }
            }
            *last_fetch = Some(Instant::now());
        }
        known(STALE_FOR).ok_or_else(|| io::Error::other(format!("the keys of {} cannot be fetched", self.issuer)))
    }
}

/// Skips keys of an unknown type.
fn parse(set: &Value) -> Vec<Jwk> {
    set["keys"].as_array().into_iter().flatten().filter_map(|key| serde_json::from_value(key.clone()).ok()).collect()
}

/// Whether a token's times include `now`, give or take a minute.
fn is_current(claims: &Value, now: f64) -> bool {
    let has_begun = claims.get("nbf").is_none_or(|start| start.as_f64().is_some_and(|start| start <= now + 60.0));
    has_begun && claims["exp"].as_f64().is_some_and(|end| end >= now - 60.0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_needs_an_expiry_and_its_times_may_have_fractions() {
        assert!(is_current(&json!({"nbf": 999.5, "exp": 1000.5}), 1000.0) && is_current(&json!({"exp": 950}), 1000.0));
        for claims in [json!({}), json!({"exp": 900.5}), json!({"exp": "2000"}), json!({"nbf": 1100.5, "exp": 2000})] {
            assert!(!is_current(&claims, 1000.0), "{claims}");
        }
    }
}
