//! Who a token belongs to and what they may invoke, as the API server or the OIDC provider says.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, Client};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::oidc::Provider;

const AUDIENCE: &str = "germline";
/// How long a revoked token or right may go on working.
const YES_LASTS: Duration = Duration::from_secs(30);
/// How long a new right may take to work.
const NO_LASTS: Duration = Duration::from_secs(1);
const MAX_REMEMBERED: usize = 10_000;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the API server failed a review: {0}")]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Provider(#[from] std::io::Error),
    #[error("a review was not answered")]
    Timeout(#[from] tokio::time::error::Elapsed),
}

pub struct Callers {
    client: Client,
    require_audience: bool,
    pub provider: Option<Provider>,
    tokens: Memory<Arc<Caller>>,
    rights: Memory<()>,
}

pub struct Caller {
    user: UserInfo,
    /// Stands for all of `user`.
    key: String,
    /// Stands for who they are, whichever of their tokens they use.
    pub identity: String,
    /// Those of an OIDC token. The API server has checked those of its own.
    audiences: Option<Vec<String>>,
}

impl Caller {
    fn new(user: UserInfo, audiences: Option<Vec<String>>) -> Arc<Self> {
        let identity = germline_wire::digest(&(&user.username, &user.uid, audiences.is_some()));
        Arc::new(Self { key: germline_wire::digest(&user), identity, user, audiences })
    }
    pub fn name(&self) -> &str {
        self.user.username.as_deref().unwrap_or_default()
    }
}

impl Callers {
    pub fn new(client: Client, require_audience: bool, provider: Option<Provider>) -> Self {
        Self { client, require_audience, provider, tokens: Memory::default(), rights: Memory::default() }
    }

    /// An OIDC token must be for one of `resources`, the URLs that cover the route.
    pub async fn authenticate(
        &self,
        token: &str,
        resources: impl Fn() -> Vec<String>,
    ) -> Result<Option<Arc<Caller>>, Error> {
        let claims = unverified(token).unwrap_or_default();
        // The API server allows a minute of slack, and the memory would add more.
        if claims["exp"]
            .as_f64()
            .is_some_and(|expiry| expiry <= SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64())
        {
            return Ok(None);
        }
        let review = async {
            if let Some(provider) = self.provider.as_ref().filter(|provider| provider.has_issued(&claims)) {
                return Ok(provider.verify(token).await?.map(|(user, audiences)| Caller::new(user, Some(audiences))));
            }
            let user = match self.review_token(token, Some(vec![AUDIENCE.into()])).await? {
                None if !self.require_audience => self.review_token(token, None).await?,
                user => user,
            };
            Ok(user.map(|user| Caller::new(user, None)))
        };
        let is_ours = |audience: &String| {
            self.provider.as_ref().is_some_and(|provider| provider.audiences().contains(audience))
                || resources().iter().any(|url| url.eq_ignore_ascii_case(audience.trim_end_matches('/')))
        };
        let caller = self.tokens.recall(germline_wire::sha256(token), review).await?;
        Ok(caller.filter(|caller| caller.audiences.as_ref().is_none_or(|audiences| audiences.iter().any(is_ours))))
    }

    async fn review_token(&self, token: &str, audiences: Option<Vec<String>>) -> Result<Option<UserInfo>, Error> {
        let spec = TokenReviewSpec { token: token.to_owned().into(), audiences: audiences.clone() };
        let review = Api::all(self.client.clone())
            .create(&Default::default(), &TokenReview { spec, ..Default::default() })
            .await?;
        let status = review.status.filter(|status| status.authenticated == Some(true));
        // An authenticator that knows nothing of audiences names none.
        Ok(status.filter(|status| audiences.is_none() || status.audiences == audiences).and_then(|status| status.user))
    }

    /// With no `server`, asks about every server of the namespace.
    pub async fn may_invoke(&self, caller: &Caller, namespace: &str, server: Option<&str>) -> Result<bool, Error> {
        let review = async {
            let UserInfo { username, uid, groups, extra } = caller.user.clone();
            let attributes = ResourceAttributes {
                group: Some("germline.dev".into()),
                resource: Some("germlinetools".into()),
                verb: Some("invoke".into()),
                namespace: Some(namespace.into()),
                name: server.map(Into::into),
                ..Default::default()
            };
            let resource_attributes = Some(attributes);
            let spec = SubjectAccessReviewSpec {
                user: username,
                uid,
                groups,
                extra,
                resource_attributes,
                ..Default::default()
            };
            let review = SubjectAccessReview { spec, ..Default::default() };
            let review = Api::all(self.client.clone()).create(&Default::default(), &review).await?;
            Ok(review.status.is_some_and(|status| status.allowed).then_some(()))
        };
        let key = format!("{}/{namespace}/{}", caller.key, server.unwrap_or_default());
        Ok(self.rights.recall(key, review).await?.is_some())
    }
}

/// A JWT's claims, which are good only for refusing it or for finding who can check it.
fn unverified(token: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}

/// Reviews that were made lately, where `None` is a no. Concurrent requests share one review.
struct Memory<T>(Mutex<HashMap<String, Arc<Review<T>>>>);

type Review<T> = OnceCell<(Option<T>, Instant)>;

impl<T> Default for Memory<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Memory<T> {
    async fn recall(
        &self,
        key: String,
        review: impl Future<Output = Result<Option<T>, Error>>,
    ) -> Result<Option<T>, Error> {
        let stale = |review: &Review<T>| review.get().is_some_and(|(_, until)| *until <= Instant::now());
        let cell = {
            let mut reviews = self.0.lock();
            if reviews.len() >= MAX_REMEMBERED {
                // A flood of bad tokens must not push out the good ones.
                reviews.retain(|_, review| !stale(review) && review.get().is_some_and(|(answer, _)| answer.is_some()));
                if reviews.len() >= MAX_REMEMBERED / 2 {
                    reviews.clear();
                }
            }
            let cell = reviews.entry(key).or_default();
            if stale(cell) {
                *cell = Arc::default();
            }
            cell.clone()
        };
        let reviewed = cell.get_or_try_init(|| async {
            let answer = review.await?;
            let lasts = if answer.is_some() { YES_LASTS } else { NO_LASTS };
            Ok::<_, Error>((answer, Instant::now() + lasts))
        });
        Ok(tokio::time::timeout(REVIEW_TIMEOUT, reviewed).await??.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_yes_is_remembered_longer_than_a_no_and_neither_for_ever() {
        let memory = Memory::default();
        let recall = async |answer: Option<u8>| memory.recall("key".into(), async { Ok(answer) }).await.unwrap();
        assert_eq!((recall(None).await, recall(Some(1)).await), (None, None));
        tokio::time::advance(NO_LASTS).await;
        assert_eq!(recall(Some(1)).await, Some(1));
        tokio::time::advance(NO_LASTS).await;
        assert_eq!(recall(None).await, Some(1));
        tokio::time::advance(YES_LASTS).await;
        assert_eq!(recall(None).await, None);
    }
}
