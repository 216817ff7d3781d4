//! Callers with a JWT of an OpenID Connect provider.

use std::io;

use germline_flow::Origin;
use germline_net::web;
use germline_protocol::proxy::Proxy;
use k8s_openapi::api::authentication::v1::UserInfo;
use serde_json::Value;

use super::keys::Keys;
use super::strings;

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
    #[arg(long, value_parser = germline_protocol::proxy::parse)]
    proxy: Option<Origin>,
    /// A name, with all under it, or a CIDR that is reached without the proxy.
    #[arg(long)]
    no_proxy: Vec<String>,
}

pub struct Provider {
    pub issuer: String,
    options: Options,
    keys: Keys,
}

/// A caller, and the audiences of their token.
pub type Identity = (UserInfo, Vec<String>);

impl Provider {
    pub fn new(mut options: Options) -> Option<Self> {
        let issuer = options.oidc_issuer.take()?;
        Some(Self { keys: Keys::new(&issuer), issuer, options })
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
        let claims = self.keys.verify(token, self.fetch()).await?;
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

    async fn fetch(&self) -> io::Result<Value> {
        let proxy = self.options.proxy.clone().map(|origin| Proxy { origin, except: self.options.no_proxy.clone() });
        let get =
            async |url: &str| io::Result::Ok(serde_json::from_slice::<Value>(&web::get(url, proxy.as_ref()).await?)?);
        let about = get(&format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'))).await?;
        let is_own = self.has_issued(&serde_json::json!({"iss": about["issuer"]}));
        let url = about["jwks_uri"].as_str().filter(|url| is_own && url.starts_with("https://"));
        get(url.ok_or_else(|| io::Error::other("its configuration names another issuer, or no https jwks_uri"))?).await
    }
}
