//! Authenticates people by a [`GermlineLogin`], which they create at the API server with their own kubeconfig.
//!
//! An admission policy ensures that a login names its creator. The gateway watches the logins, so a token that matches
//! none costs the API server nothing. Logins are a CRD and not an aggregated API, because an aggregated API would break
//! discovery and namespace deletion whenever the gateway is down.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use germline_api::{GermlineLogin, watch};
use germline_protocol::grant::now;
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Api, Client, ResourceExt};
use tokio::sync::Notify;

use super::error::{AuthError, BadToken};
use super::review_cache::{DENIED_TTL, ReviewCache};

/// The name of the admission policy that refuses a login in someone else's name, and of its binding.
const POLICY: &str = "germline-logins";
/// How long an API server may take to enforce a new policy.
const POLICY_DELAY: Duration = Duration::from_secs(3);
/// How long the watch may take to deliver a new login. It covers [`POLICY_DELAY`], so a client that is refused just
/// after an install succeeds with its next login.
const WATCH_DELAY: Duration = Duration::from_secs(3);
/// Beyond this, a person's oldest logins are deleted.
const MAX_PER_PERSON: usize = 256;
const SWEEP_EVERY: Duration = Duration::from_secs(5);

pub struct LoginStore {
    client: Client,
    store: Store<GermlineLogin>,
    changed: Notify,
    /// When the API server began to enforce the policy, as Unix time.
    enforced: ReviewCache<u64>,
}

impl LoginStore {
    pub fn new(client: Client, store: Store<GermlineLogin>) -> Arc<Self> {
        Arc::new(Self { client, store, changed: Notify::new(), enforced: ReviewCache::default() })
    }

    /// Watches the logins in the gateway's namespace, and deletes expired ones.
    pub fn watch(client: Client) -> Arc<Self> {
        let (store, events) = watch::cache(Api::default_namespaced(client.clone()), "");
        let logins = Self::new(client, store);
        let watched = logins.clone();
        tokio::spawn(events.for_each(move |_| {
            watched.changed.notify_waiters();
            std::future::ready(())
        }));
        tokio::spawn(logins.clone().sweep());
        logins
    }

    pub async fn user(&self, token: &str) -> Result<UserInfo, AuthError> {
        // A login that was created before the policy was enforced could name anyone.
        let enforced = self.enforced.get_or_review(String::new(), DENIED_TTL, |_| self.enforced_since()).await?;
        let enforced = enforced.ok_or(AuthError::NoLoginPolicy)?;
        let name = ObjectRef::new(&germline_protocol::sha256(token)).within(self.client.default_namespace());
        let seen = async {
            loop {
                let changed = self.changed.notified();
                match self.store.get(&name).filter(|login| created(&**login) >= enforced) {
                    Some(login) => return login,
                    None => changed.await,
                }
            }
        };
        match tokio::time::timeout(WATCH_DELAY, seen).await {
            Ok(login) if has_expired(&login, now()) => Err(BadToken::Expired.into()),
            Ok(login) => Ok(login.spec.user.clone()),
            Err(_) => Err(BadToken::Invalid.into()),
        }
    }

    async fn enforced_since(&self) -> Result<Option<u64>, AuthError> {
        let policy = Api::<ValidatingAdmissionPolicy>::all(self.client.clone()).get_opt(POLICY).await?;
        let binding = Api::<ValidatingAdmissionPolicyBinding>::all(self.client.clone()).get_opt(POLICY).await?;
        Ok(policy
            .zip(binding)
            .map(|(policy, binding)| created(&policy).max(created(&binding)) + POLICY_DELAY.as_secs()))
    }

    async fn sweep(self: Arc<Self>) {
        let api = &Api::<GermlineLogin>::default_namespaced(self.client.clone());
        let delete = |name: String| async move {
            match api.delete(&name, &Default::default()).await {
                // Another gateway deleted it first.
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                Err(error) => tracing::warn!(%error, "cannot delete an expired GermlineLogin"),
                Ok(_) => {}
            }
        };
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            futures::stream::iter(to_delete(self.store.state(), now())).for_each_concurrent(16, delete).await;
        }
    }
}

/// As Unix time. The API server sets it, so a client cannot forge it.
fn created(object: &impl ResourceExt) -> u64 {
    object.creation_timestamp().and_then(|time| time.0.as_second().try_into().ok()).unwrap_or_default()
}

fn has_expired(login: &GermlineLogin, now: u64) -> bool {
    created(login) + GermlineLogin::LIFE.as_secs() <= now
}

/// The names of the logins that have expired or are beyond their owner's limit.
fn to_delete(mut logins: Vec<Arc<GermlineLogin>>, now: u64) -> Vec<String> {
    logins.sort_by_cached_key(|login| (Reverse(created(&**login)), login.name_any()));
    let mut counts = HashMap::<_, usize>::new();
    logins.retain(|login| {
        let count = counts.entry(login.spec.user.username.clone()).or_default();
        *count += 1;
        *count > MAX_PER_PERSON || has_expired(login, now)
    });
    logins.iter().map(|login| login.name_any()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::tests::login;

    #[test]
    fn a_login_ends_when_it_is_old_or_its_own_person_has_too_many() {
        let (expired, oldest) = (login("expired", "ada", 1000), login("oldest", "bob", 1002));
        let names = [oldest.name_any(), expired.name_any()];
        let many = (0..MAX_PER_PERSON).map(|number| login(&number.to_string(), "bob", 1003));
        let all = many.chain([expired, oldest, login("kept", "ada", 1001)]).map(Arc::new).collect();
        assert_eq!(to_delete(all, 1000 + GermlineLogin::LIFE.as_secs()), names);
    }
}
