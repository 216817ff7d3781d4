//! Gets the bearer token for the gateway. The kubeconfig's own credential is only ever sent to the API server.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use germline_api::{GermlineLogin, GermlineLoginSpec};
use k8s_openapi::api::authentication::v1::{SelfSubjectReview, TokenRequest};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::Mutex;

/// How long a token lasts. It is renewed halfway through.
const LIFE: Duration = GermlineLogin::LIFE;

pub enum TokenSource {
    Given(String),
    ServiceAccount {
        namespace: String,
        name: String,
    },
    /// The kubeconfig's user, by a login in Germline's namespace.
    Login {
        namespace: String,
    },
}

pub struct Token {
    source: TokenSource,
    /// With when it was issued. The wall clock counts a laptop's sleep.
    latest: Mutex<Option<(String, SystemTime)>>,
}

impl Token {
    pub fn new(source: TokenSource) -> Self {
        Self { source, latest: Mutex::default() }
    }

    pub async fn get(&self, client: &Client, was_refused: bool) -> Result<String> {
        let mut latest = self.latest.lock().await;
        let is_young = |issued: &SystemTime| issued.elapsed().is_ok_and(|age| age < LIFE / 2);
        if let Some((token, _)) = latest.as_ref().filter(|(_, issued)| !was_refused && is_young(issued)) {
            return Ok(token.clone());
        }
        let token = match &self.source {
            TokenSource::Given(token) => token.clone(),
            TokenSource::ServiceAccount { namespace, name } => request(client, namespace, name).await?,
            TokenSource::Login { namespace } => log_in(client, namespace).await?,
        };
        Ok(latest.insert((token, SystemTime::now())).0.clone())
    }
}

async fn log_in(client: &Client, namespace: &str) -> Result<String> {
    let review = Api::all(client.clone()).create(&Default::default(), &SelfSubjectReview::default()).await;
    let user = review.context("cannot ask who the kubeconfig's user is")?.status.and_then(|status| status.user_info);
    let user = user.context("the API server does not say who the kubeconfig's user is")?;
    let [first, second] = rand::random::<[u128; 2]>();
    let token = format!("{}{first:032x}{second:032x}", GermlineLogin::TOKEN_PREFIX);
    let login = GermlineLogin::new(&germline_protocol::sha256(&token), GermlineLoginSpec { user });
    Api::namespaced(client.clone(), namespace).create(&Default::default(), &login).await.with_context(|| {
        format!("cannot create a GermlineLogin in {namespace}, which needs this release's chart and one of its rbac.loginGroups")
    })?;
    Ok(token)
}

async fn request(client: &Client, namespace: &str, name: &str) -> Result<String> {
    let request: TokenRequest =
        serde_json::from_value(json!({"spec": {"audiences": ["germline"], "expirationSeconds": LIFE.as_secs()}}))?;
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
    let advice = || {
        format!(
            "cannot get a token of the service account {namespace}/{name}; without --service-account you call as yourself"
        )
    };
    let issued = accounts.create_token_request(name, &Default::default(), &request).await.with_context(advice)?;
    serde_json::to_value(issued)?["status"]["token"].as_str().map(Into::into).with_context(advice)
}
