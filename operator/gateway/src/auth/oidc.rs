//! Authenticates callers by a JWT from an OpenID Connect provider.

use std::io;

use germline_flow::Origin;
use germline_net::web;
use germline_protocol::proxy::Proxy;
use k8s_openapi::api::authentication::v1::UserInfo;
use serde_json::Value;

use super::caller::VerifiedCaller;
use super::jwt::{IssuerKeys, claim_strings};

#[derive(clap::Args)]
#[group(id = "oidc")]
pub struct OidcOptions {
    /// The URL of an OpenID Connect issuer whose tokens are accepted.
    #[arg(long, requires = "external_url")]
    oidc_issuer: Option<String>,
    /// An audience to accept in OIDC tokens, in addition to the external URL and the route's URL. Can be repeated.
    #[arg(long)]
    oidc_audience: Vec<String>,
    /// A scope that clients are told to request from the issuer. Can be repeated.
    #[arg(long)]
    oidc_scope: Vec<String>,
    /// The claim that holds the user's name.
    #[arg(long, default_value = "sub")]
    oidc_username_claim: String,
    /// The claim that holds the user's groups.
    #[arg(long, default_value = "groups")]
    oidc_groups_claim: String,
    /// The prefix that is added to OIDC user and group names before RBAC sees them.
    #[arg(long, default_value = "oidc:")]
    oidc_prefix: String,
    /// The HTTP proxy through which to reach the issuer.
    #[arg(long, value_parser = germline_protocol::proxy::parse)]
    proxy: Option<Origin>,
    /// A domain (including its subdomains) or a CIDR to reach without the proxy. Can be repeated.
    #[arg(long)]
    no_proxy: Vec<String>,
}

pub struct OidcProvider {
    pub issuer: String,
    options: OidcOptions,
    keys: IssuerKeys,
}

impl OidcProvider {
    pub fn new(mut options: OidcOptions) -> Option<Self> {
        let issuer = options.oidc_issuer.take()?;
        Some(Self { keys: IssuerKeys::new(&issuer), issuer, options })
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

    /// Checks everything except the audience, which depends on the route.
    pub async fn verify(&self, token: &str) -> io::Result<Option<VerifiedCaller>> {
        let claims = self.keys.verify(token, self.fetch()).await?;
        Ok(claims.filter(|claims| self.has_issued(claims)).and_then(|claims| self.identify(&claims)))
    }

    fn identify(&self, claims: &Value) -> Option<VerifiedCaller> {
        let OidcOptions { oidc_username_claim: claim, oidc_groups_claim, oidc_prefix, .. } = &self.options;
        // Kubernetes reserves these names, and some of them, such as system:masters, may do anything.
        let name = |name: &str| Some(format!("{oidc_prefix}{name}")).filter(|name| !name.starts_with("system:"));
        let is_verified = claim != "email" || claims.get("email_verified").is_none_or(|verified| verified == true);
        let username = name(claims[claim].as_str().filter(|name| !name.is_empty() && is_verified)?)?;
        let groups = claim_strings(&claims[oidc_groups_claim]).filter_map(name).collect();
        let user = UserInfo { username: Some(username), groups: Some(groups), ..UserInfo::default() };
        let audiences = Some(claim_strings(&claims["aud"]).map(Into::into).collect());
        Some(VerifiedCaller { audiences, ..VerifiedCaller::new(user) })
    }

    async fn fetch(&self) -> io::Result<Value> {
        let proxy = self.options.proxy.clone().map(|origin| Proxy { origin, except: self.options.no_proxy.clone() });
        let get =
            async |url: &str| io::Result::Ok(serde_json::from_slice::<Value>(&web::get(url, proxy.as_ref()).await?)?);
        let discovery = get(&format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'))).await?;
        let is_own = self.has_issued(&serde_json::json!({"iss": discovery["issuer"]}));
        let url = discovery["jwks_uri"].as_str().filter(|url| is_own && url.starts_with("https://"));
        get(url.ok_or_else(|| {
            io::Error::other("its openid-configuration names another issuer, or has no https jwks_uri")
        })?)
        .await
    }
}
