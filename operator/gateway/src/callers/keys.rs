//! An issuer's public keys, and the check of a JWT's signature with them.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde_json::Value;
use tokio::sync::Mutex;

/// How long the keys are used before they are fetched again, and how long if that fails.
const FRESH: Duration = Duration::from_secs(300);
const STALE: Duration = Duration::from_secs(3600);
/// The least time between two fetches, which anyone can ask for with an unknown key.
const PAUSE: Duration = Duration::from_secs(5);
/// Shorter than a review may take, so that older keys can still be used.
const PATIENCE: Duration = Duration::from_secs(8);

pub struct Keys {
    /// For messages.
    issuer: String,
    known: parking_lot::Mutex<Option<(Arc<Vec<Jwk>>, Instant)>>,
    /// When the keys were last asked for. Held during a fetch.
    tried: Mutex<Option<Instant>>,
}

impl Keys {
    pub fn new(issuer: &str) -> Self {
        Self { issuer: issuer.into(), known: None.into(), tried: Mutex::default() }
    }

    /// The claims of a token that the issuer has signed and that is valid now. `fetch` gives a JWK Set, and is awaited
    /// only if that is needed. It is an error if there are no keys to check with.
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
        if let Some(keys) = known(FRESH).filter(|keys| suffice(keys)) {
            return Ok(keys);
        }
        let mut tried = match (self.tried.try_lock(), known(STALE).filter(|keys| suffice(keys))) {
            (Ok(tried), _) => tried,
            (Err(_), Some(keys)) => return Ok(keys),
            (Err(_), None) => self.tried.lock().await,
        };
        if tried.is_none_or(|when| when.elapsed() >= PAUSE) {
            // Also set first, since a caller who leaves drops the fetch.
            *tried = Some(Instant::now());
            match async { tokio::time::timeout(PATIENCE, fetch).await? }.await {
                Ok(set) => *self.known.lock() = Some((parse(&set).into(), Instant::now())),
                Err(error) => {
                    tracing::warn!(
                        issuer = self.issuer,
                        error = germline_protocol::causes(&error),
                        "cannot fetch the keys"
                    )
                }
            }
            *tried = Some(Instant::now());
        }
        known(STALE).ok_or_else(|| io::Error::other(format!("the keys of {} cannot be fetched", self.issuer)))
    }
}

/// One key of an unknown kind does not spoil the others.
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
