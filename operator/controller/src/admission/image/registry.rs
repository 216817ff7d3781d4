//! Reads manifests and blobs from one repository of an OCI registry.
//!
//! A tenant chooses the registry, and the registry chooses where its tokens and blobs are. So every address is checked
//! before it is dialled, which is why no OCI or sigstore client library is used.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use germline_net::web;
use germline_protocol::proxy::Proxy;
use germline_protocol::sha256;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use serde_json::Value;
use url::{Position, Url};

use crate::admission::image_reference::{ImageReference, is_digest};
use crate::endpoints::forbidden::ForbiddenAddresses;

/// The largest document that is parsed or verified.
pub const MAX_BYTES: usize = 256 << 10;
const MAX_REDIRECTS: usize = 4;
const MANIFESTS: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

/// How the administrator lets the controller reach registries.
pub struct RegistrySettings {
    pub forbidden: Arc<ForbiddenAddresses>,
    pub proxy: Option<Proxy>,
    /// Registries that are read over plain HTTP, and that may have any address.
    pub plain_http: Vec<String>,
    /// A Docker `config.json`.
    pub credentials: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RegistryRoute {
    Manifests,
    Blobs,
    Referrers,
}

pub struct RegistryClient<'a> {
    settings: &'a RegistrySettings,
    image: &'a ImageReference,
    authorization: Option<HeaderValue>,
}

impl<'a> RegistryClient<'a> {
    pub fn new(settings: &'a RegistrySettings, image: &'a ImageReference) -> Self {
        Self { settings, image, authorization: None }
    }

    /// A manifest or blob that is requested by digest is checked against that digest.
    pub async fn get(&mut self, route: RegistryRoute, name: &str, limit: usize) -> io::Result<Option<Bytes>> {
        let scheme = if self.is_plain_http(self.image.server()) { "http" } else { "https" };
        let kind = match route {
            RegistryRoute::Manifests => "manifests",
            RegistryRoute::Blobs => "blobs",
            RegistryRoute::Referrers => "referrers",
        };
        let url = format!("{scheme}://{}/v2/{}/{kind}/{name}", self.image.server(), self.image.repository);
        let url = Url::parse(&url).map_err(io::Error::other)?;
        let mut response = self.follow(url.clone(), self.authorization.clone(), limit).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.authorization = self.sign_in(response.headers()).await?;
            response = self.follow(url, self.authorization.clone(), limit).await?;
        }
        match response.status() {
            StatusCode::OK
                if route != RegistryRoute::Referrers && is_digest(name) && name[7..] != sha256(response.body()) =>
            {
                Err(io::Error::other(format!("the content that it returned for {name} does not match that digest")))
            }
            StatusCode::OK => Ok(Some(response.into_body())),
            StatusCode::NOT_FOUND => Ok(None),
            // Not every registry that lacks the route says 404.
            status
                if route == RegistryRoute::Referrers
                    && status.is_client_error()
                    && status != StatusCode::TOO_MANY_REQUESTS =>
            {
                Ok(None)
            }
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(refused(status)),
            status => Err(io::Error::other(format!("it answered {status}"))),
        }
    }

    pub async fn json(&mut self, route: RegistryRoute, name: &str) -> io::Result<Value> {
        Ok(self
            .get(route, name, MAX_BYTES)
            .await?
            .and_then(|body| serde_json::from_slice(&body).ok())
            .unwrap_or_default())
    }

    fn is_plain_http(&self, authority: &str) -> bool {
        self.settings.plain_http.iter().any(|host| host.eq_ignore_ascii_case(authority))
    }

    /// A credential never follows a redirect to another origin.
    async fn follow(
        &self,
        mut url: Url,
        authorization: Option<HeaderValue>,
        limit: usize,
    ) -> io::Result<Response<Bytes>> {
        let first = url.origin();
        for _ in 0..=MAX_REDIRECTS {
            // The administrator named these, so they may have any address.
            let is_named = self.is_plain_http(&url[Position::BeforeHost..Position::AfterPort]);
            if url.scheme() != "https" && !is_named {
                return Err(io::Error::other(
                    "it redirects to plain HTTP, or sends logins there (see the chart value registries.plainHTTP)",
                ));
            }
            let vet = |address: IpAddr| match is_named {
                true => Ok(()),
                false => self.settings.forbidden.check(address).map_err(io::Error::other),
            };
            let mut headers = HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(MANIFESTS))]);
            headers.extend(
                authorization.clone().filter(|_| url.origin() == first).map(|value| (header::AUTHORIZATION, value)),
            );
            let response = web::fetch(url.as_str(), headers, self.settings.proxy.as_ref(), limit, vet).await?;
            let location =
                response.headers().get(header::LOCATION).and_then(|value| url.join(value.to_str().ok()?).ok());
            match location.filter(|_| response.status().is_redirection()) {
                Some(next) => url = next,
                // Answering another origin's challenge would let that origin choose where the password is sent.
                None if url.origin() != first && response.status() == StatusCode::UNAUTHORIZED => {
                    return Err(refused(response.status()));
                }
                None => return Ok(response),
            }
        }
        Err(io::Error::other(format!("it redirects more than {MAX_REDIRECTS} times")))
    }

    /// Answers a challenge, with the administrator's password for this registry if there is one.
    async fn sign_in(&self, headers: &HeaderMap) -> io::Result<Option<HeaderValue>> {
        let challenge = headers.get(header::WWW_AUTHENTICATE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let file = self.settings.credentials.as_ref().map(std::fs::read).transpose()?;
        let basic_auth = file.and_then(|json| basic_auth(&serde_json::from_slice(&json).ok()?, &self.image.host));
        if !challenge.to_ascii_lowercase().starts_with("bearer ") {
            return Ok(basic_auth);
        }
        let parameter = |name: &str| Some(challenge.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
        let mut realm = Url::parse(parameter("realm").unwrap_or_default())
            .map_err(|_| io::Error::other("its WWW-Authenticate header has no realm"))?;
        let scope = format!("repository:{}:pull", self.image.repository);
        realm
            .query_pairs_mut()
            .extend_pairs(parameter("service").map(|service| ("service", service)))
            .append_pair("scope", &scope);
        let response = self.follow(realm, basic_auth, MAX_BYTES).await?;
        let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let token =
            reply["token"].as_str().or(reply["access_token"].as_str()).ok_or_else(|| refused(response.status()))?;
        Ok(format!("Bearer {token}").parse().ok())
    }
}

fn refused(status: StatusCode) -> io::Error {
    io::Error::other(format!("it answered {status} (see the chart value registries.credentialsSecretName)"))
}

/// The `Authorization` header for a host, from a Docker configuration. Its keys may be hosts or URLs.
fn basic_auth(config: &Value, host: &str) -> Option<HeaderValue> {
    let is_it = |key: &str| {
        let named = key.rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or_default();
        ImageReference::parse(&format!("{named}/a/b")).is_ok_and(|image| image.host == host)
    };
    let (_, entry) = config["auths"].as_object()?.iter().find(|(key, _)| is_it(key))?;
    let pair =
        || Some(BASE64_STANDARD.encode(format!("{}:{}", entry["username"].as_str()?, entry["password"].as_str()?)));
    format!("Basic {}", entry["auth"].as_str().map(Into::into).or_else(pair)?).parse().ok()
}
