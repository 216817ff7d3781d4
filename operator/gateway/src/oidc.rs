//! Callers with a JWT of an OpenID Connect provider.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_flow::Origin;
use germline_wire::proxy::Proxy;
use germline_wire::web;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use k8s_openapi::api::authentication::v1::UserInfo;
use serde_json::Value;
use tokio::sync::Mutex;

/// How long the provider's keys are used before they are fetched again, and how long if that fails.
const FRESH: Duration = Duration::from_secs(300);
const STALE: Duration = Duration::from_secs(3600);
/// The least time between two fetches, which anyone can ask for with an unknown key.
const PAUSE: Duration = Duration::from_secs(5);
/// Shorter than a review may take, so that older keys can still be used.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(clap::Args)]
#[group(id = "oidc")]
pub struct Options {
    /// The issuer whose JWTs are accepted.
    #[arg(long, requires = "external_url")]
    oidc_issuer: Option<String>,
    /// An audience that is accepted, beside the external URL and the route's own.
    #[arg(long)]
    oidc_audience: Vec<String>,
    /// A scope that clients are told to ask for.
    #[arg(long)]
    oidc_scope: Vec<String>,
    #[arg(long, default_value = "sub")]
    oidc_username_claim: String,
    #[arg(long, default_value = "groups")]
    oidc_groups_claim: String,
    /// What the names of users and groups start with in RBAC.
    #[arg(long, default_value = "oidc:")]
    oidc_prefix: String,
    /// An HTTP proxy on the way to the issuer.
    #[arg(long, value_parser = germline_wire::proxy::parse)]
    proxy: Option<Origin>,
    /// A name, with all under it, or a CIDR that is reached without the proxy.
    #[arg(long)]
    no_proxy: Vec<String>,
}

pub struct Provider {
    pub issuer: String,
    options: Options,
    keys: parking_lot::Mutex<Option<(Arc<Vec<Jwk>>, Instant)>>,
    /// When the keys were last asked for. Held during a fetch.
    tried: Mutex<Option<Instant>>,
}

/// A caller, and the audiences of their token.
pub type Identity = (UserInfo, Vec<String>);

impl Provider {
    pub fn new(mut options: Options) -> Option<Self> {
        Some(Self { issuer: options.oidc_issuer.take()?, options, keys: None.into(), tried: Mutex::default() })
    }

    pub fn scopes(&self) -> &[String] {
        &self.options.oidc_scope
    }

    pub fn audiences(&self) -> &[String] {
        &self.options.oidc_audience
    }

    pub fn has_issued(&self, claims: &Value) -> bool {
        claims["iss"].as_str().is_some_and(|issuer| issuer.trim_end_matches('/') == self.issuer.trim_end_matches('/'))
    }

    /// Checks all but the audience, which depends on the route.
    pub async fn verify(&self, token: &str) -> io::Result<Option<Identity>> {
        let Ok(header) = jsonwebtoken::decode_header(token) else { return Ok(None) };
        let fits = |key: &Jwk| header.kid.is_none() || key.common.key_id == header.kid;
        let mut validation = Validation::new(header.alg);
        (validation.validate_aud, validation.validate_nbf) = (false, true);
        // A shared secret would let whoever reads the provider's keys sign.
        let decode = |key| {
            let key = DecodingKey::from_jwk(key).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            Some(jsonwebtoken::decode::<Value>(token, &key, &validation).ok()?.claims)
        };
        let keys = self.keys(|keys| keys.iter().any(fits)).await?;
        let claims = keys.iter().filter(|key| fits(key)).find_map(decode);
        Ok(claims.filter(|claims| self.has_issued(claims)).and_then(|claims| self.identify(&claims)))
    }

    fn identify(&self, claims: &Value) -> Option<Identity> {
        let Options { oidc_username_claim: claim, oidc_groups_claim, oidc_prefix, .. } = &self.options;
        // Such names are Kubernetes's own, and some have every right.
        let name = |name: &str| Some(format!("{oidc_prefix}{name}")).filter(|name| !name.starts_with("system:"));
        let is_verified = claim != "email" || claims.get("email_verified").is_none_or(|verified| verified == true);
        let username = name(claims[claim].as_str().filter(|name| !name.is_empty() && is_verified)?)?;
        let groups = strings(&claims[oidc_groups_claim]).filter_map(name).collect();
        let user = UserInfo { username: Some(username), groups: Some(groups), ..UserInfo::default() };
        Some((user, strings(&claims["aud"]).map(Into::into).collect()))
    }

    async fn keys(&self, suffice: impl Fn(&[Jwk]) -> bool) -> io::Result<Arc<Vec<Jwk>>> {
        let known = |age| self.keys.lock().clone().filter(|(_, fetched)| fetched.elapsed() < age).map(|(keys, _)| keys);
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
            match async { tokio::time::timeout(PATIENCE, self.fetch()).await? }.await {
                Ok(keys) => *self.keys.lock() = Some((keys.into(), Instant::now())),
                Err(error) => {
                    tracing::warn!(issuer = self.issuer, error = germline_wire::causes(&error), "cannot fetch the keys")
                }
            }
            *tried = Some(Instant::now());
        }
        known(STALE).ok_or_else(|| io::Error::other("the OIDC provider's keys cannot be fetched"))
    }

    async fn fetch(&self) -> io::Result<Vec<Jwk>> {
        let proxy = self.options.proxy.clone().map(|origin| Proxy { origin, except: self.options.no_proxy.clone() });
        let get =
            async |url: &str| io::Result::Ok(serde_json::from_slice::<Value>(&web::get(url, proxy.as_ref()).await?)?);
        let about = get(&format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'))).await?;
        let is_own = self.has_issued(&serde_json::json!({"iss": about["issuer"]}));
        let url = about["jwks_uri"].as_str().filter(|url| is_own && url.starts_with("https://"));
        let set =
            get(url.ok_or_else(|| io::Error::other("its configuration names another issuer, or no https jwks_uri"))?)
                .await?;
        // One key of an unknown kind does not spoil the others.
        Ok(set["keys"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|key| serde_json::from_value(key.clone()).ok())
            .collect())
    }
}

/// A claim that is one string or a list of them.
fn strings(claim: &Value) -> impl Iterator<Item = &str> {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().filter_map(Value::as_str)
}
