//! Who is calling, and what they may do.
//!
//! | Module | Job |
//! |---|---|
//! | `tokens`, `logins`, `oidc` | the three kinds of token: Kubernetes's, a person's login, and an OIDC provider's |
//! | `rights` | what RBAC allows a caller |
//! | `keys` | an issuer's public keys, with which a forged token is refused at no cost to the API server |
//! | `memory`, `budget` | reviews that were made lately, and how many more a caller may cause |

mod budget;
mod keys;
mod logins;
mod memory;
pub mod oidc;
mod rights;
#[cfg(test)]
mod tests;
mod tokens;

use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use germline_api::GermlineLogin;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::Client;
use serde_json::Value;

pub use self::logins::Logins;
use self::memory::{Memory, NO_LASTS};
use self::oidc::Provider;
use self::rights::Rights;
use self::tokens::Tokens;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Token(#[from] BadToken),
    #[error("too many new tokens, names or users from this caller had to be checked; this request was not run")]
    OverBudget,
    #[error("the admission policy germline-logins or its binding is missing, so no login can be trusted")]
    NoLoginPolicy,
    #[error("the API server failed a review: {0}")]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Provider(#[from] std::io::Error),
    #[error("a review was not answered")]
    Timeout(#[from] tokio::time::error::Elapsed),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum BadToken {
    #[error("the request has no token")]
    Missing,
    #[error("the token has expired")]
    Expired,
    #[error("the token is for another audience")]
    Audience,
    #[error("the token is for another audience as well as `germline`, so whoever reads it could use it there")]
    SharedAudience,
    #[error("the token is not valid")]
    Invalid,
}

pub struct Caller {
    user: UserInfo,
    /// Stands for all of `user`.
    key: String,
    /// Stands for who they are, whichever of their tokens they use.
    pub identity: String,
    /// The identity of the account that was authenticated.
    pub account: String,
    /// That account's name, if it acts for this caller.
    pub actor: Option<String>,
    /// Those of an OIDC token, which depend on the route.
    audiences: Option<Vec<String>>,
}

impl Caller {
    fn new(user: UserInfo, audiences: Option<Vec<String>>) -> Self {
        let identity = germline_protocol::digest(&(&user.username, user.uid.as_deref().unwrap_or_default()));
        Self {
            key: germline_protocol::digest(&user),
            account: identity.clone(),
            identity,
            actor: None,
            user,
            audiences,
        }
    }

    pub fn name(&self) -> &str {
        self.user.username.as_deref().unwrap_or_default()
    }

    pub fn account_name(&self) -> &str {
        self.actor.as_deref().unwrap_or(self.name())
    }
}

pub struct Callers {
    pub provider: Option<Provider>,
    pub rights: Rights,
    logins: Arc<Logins>,
    tokens: Tokens,
    memory: Memory<Arc<Caller>>,
}

impl Callers {
    pub fn new(client: Client, any_audience: bool, provider: Option<Provider>, logins: Arc<Logins>) -> Self {
        let (rights, tokens) = (Rights::new(client.clone()), Tokens::new(client, any_audience));
        Self { provider, rights, logins, tokens, memory: Memory::default() }
    }

    /// `peer` is where the request came from. An OIDC token must be for one of `resources`, the URLs that cover the route.
    pub async fn authenticate(
        &self,
        token: &str,
        peer: IpAddr,
        resources: impl Fn() -> Vec<String>,
    ) -> Result<Arc<Caller>, Error> {
        if token.starts_with(GermlineLogin::TOKEN_PREFIX) {
            return Ok(Caller::new(self.logins.user(token).await?, None).into());
        }
        let claims = &unverified(token).unwrap_or_default();
        // The API server allows a minute of slack, and the memory would add more.
        if claims["exp"].as_f64().is_some_and(|expiry| expiry <= germline_protocol::grant::now() as f64) {
            return Err(BadToken::Expired.into());
        }
        let provider = self.provider.as_ref().filter(|provider| provider.has_issued(claims));
        if provider.is_none() {
            self.tokens.check_audience(claims)?;
        }
        let review = |was_good| async move {
            let caller = match provider {
                Some(provider) => {
                    provider.verify(token).await?.map(|(user, audiences)| Caller::new(user, Some(audiences)))
                }
                None => self.tokens.review(token, claims, peer, was_good).await?.map(|user| Caller::new(user, None)),
            };
            Ok(caller.map(Arc::new))
        };
        let caller = self.memory.recall(germline_protocol::sha256(token), NO_LASTS, review).await?;
        let caller = caller.ok_or(BadToken::Invalid)?;
        let is_ours = |audience: &String| {
            provider.is_some_and(|provider| provider.audiences().contains(audience))
                || resources().iter().any(|url| url.eq_ignore_ascii_case(audience.trim_end_matches('/')))
        };
        match caller.audiences.as_ref().is_none_or(|audiences| audiences.iter().any(is_ours)) {
            true => Ok(caller),
            false => Err(BadToken::Audience.into()),
        }
    }
}

/// A JWT's claims, which are good only for refusing it or for finding who can check it.
fn unverified(token: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}

/// A claim that is one string or a list of them.
fn strings(claim: &Value) -> impl Iterator<Item = &str> {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().filter_map(Value::as_str)
}
