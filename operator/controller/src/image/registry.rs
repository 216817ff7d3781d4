//! Reads manifests and blobs from one repository of an OCI registry.
//!
//! A tenant chooses the host, and the host chooses where its tokens and blobs are, so every address is vetted.

use std::io;
use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use germline_net::web;
use germline_protocol::sha256;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use serde_json::Value;
use url::{Position, Url};

use super::reference::{Reference, is_digest};
use crate::Context;

/// The most that is parsed or verified in one piece.
pub const MAX_BYTES: usize = 256 << 10;
const MAX_REDIRECTS: usize = 4;
const MANIFESTS: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

pub struct Repository<'a> {
    context: &'a Context,
    image: &'a Reference,
    authorization: Option<HeaderValue>,
}

impl<'a> Repository<'a> {
    pub fn new(context: &'a Context, image: &'a Reference) -> Self {
        Self { context, image, authorization: None }
    }

    /// `kind` is `manifests`, `blobs` or `referrers`. A manifest or a blob that is asked for by digest has that digest.
    pub async fn get(&mut self, kind: &str, name: &str, limit: usize) -> io::Result<Option<Bytes>> {
        let scheme = if self.is_plain(self.image.server()) { "http" } else { "https" };
        let url = format!("{scheme}://{}/v2/{}/{kind}/{name}", self.image.server(), self.image.repository);
        let url = Url::parse(&url).map_err(io::Error::other)?;
        let mut response = self.follow(url.clone(), self.authorization.clone(), limit).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.authorization = self.sign_in(response.headers()).await?;
            response = self.follow(url, self.authorization.clone(), limit).await?;
        }
        match response.status() {
            StatusCode::OK if kind != "referrers" && is_digest(name) && name[7..] != sha256(response.body()) => {
                Err(io::Error::other(format!("what it gave for {name} has another digest")))
            }
            StatusCode::OK => Ok(Some(response.into_body())),
            StatusCode::NOT_FOUND => Ok(None),
            // Not every registry that lacks the route says 404.
            status if kind == "referrers" && status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS => {
                Ok(None)
            }
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(refused(status)),
            status => Err(io::Error::other(format!("it answered {status}"))),
        }
    }

    pub async fn json(&mut self, kind: &str, name: &str) -> io::Result<Value> {
        Ok(self
            .get(kind, name, MAX_BYTES)
            .await?
            .and_then(|body| serde_json::from_slice(&body).ok())
            .unwrap_or_default())
    }

    fn is_plain(&self, authority: &str) -> bool {
        self.context.options.plain_registries.iter().any(|host| host.eq_ignore_ascii_case(authority))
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
            let is_named = self.is_plain(&url[Position::BeforeHost..Position::AfterPort]);
            if url.scheme() != "https" && !is_named {
                return Err(io::Error::other("it leads to plain HTTP (see the chart value registries.plainHTTP)"));
            }
            let vet = |address: IpAddr| match self.context.forbidden.check(address).filter(|_| !is_named) {
                Some(what) => {
                    Err(io::Error::other(format!("{address} is {what} (see the chart value egress.allowCIDRs)")))
                }
                None => Ok(()),
            };
            let mut headers = HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(MANIFESTS))]);
            headers.extend(
                authorization.clone().filter(|_| url.origin() == first).map(|value| (header::AUTHORIZATION, value)),
            );
            let response = web::fetch(url.as_str(), headers, self.context.options.proxy().as_ref(), limit, vet).await?;
            let location =
                response.headers().get(header::LOCATION).and_then(|value| url.join(value.to_str().ok()?).ok());
            match location.filter(|_| response.status().is_redirection()) {
                Some(next) => url = next,
                // A challenge from there would name where the password goes.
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
        let file = self.context.options.registry_credentials.as_ref().map(std::fs::read).transpose()?;
        let basic = file.and_then(|json| basic(&serde_json::from_slice(&json).ok()?, &self.image.host));
        if !challenge.to_ascii_lowercase().starts_with("bearer ") {
            return Ok(basic);
        }
        let parameter = |name: &str| Some(challenge.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
        let mut realm = Url::parse(parameter("realm").unwrap_or_default())
            .map_err(|_| io::Error::other("its challenge has no realm"))?;
        let scope = format!("repository:{}:pull", self.image.repository);
        realm
            .query_pairs_mut()
            .extend_pairs(parameter("service").map(|service| ("service", service)))
            .append_pair("scope", &scope);
        let response = self.follow(realm, basic, MAX_BYTES).await?;
        let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let token =
            reply["token"].as_str().or(reply["access_token"].as_str()).ok_or_else(|| refused(response.status()))?;
        Ok(format!("Bearer {token}").parse().ok())
    }
}

fn refused(status: StatusCode) -> io::Error {
    io::Error::other(format!("it answered {status} (see the chart value registries.credentialsSecretName)"))
}

/// The header for a host, from a Docker configuration, whose keys may be URLs.
fn basic(config: &Value, host: &str) -> Option<HeaderValue> {
    let is_it = |key: &str| {
        let named = key.rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or_default();
        Reference::parse(&format!("{named}/a/b")).is_ok_and(|image| image.host == host)
    };
    let (_, entry) = config["auths"].as_object()?.iter().find(|(key, _)| is_it(key))?;
    let pair =
        || Some(BASE64_STANDARD.encode(format!("{}:{}", entry["username"].as_str()?, entry["password"].as_str()?)));
    format!("Basic {}", entry["auth"].as_str().map(Into::into).or_else(pair)?).parse().ok()
}
