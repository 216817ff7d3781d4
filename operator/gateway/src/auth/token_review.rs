//! Authenticates Kubernetes tokens with a TokenReview.
//!
//! The gateway first checks a service-account token's audience and signature itself. A forged token therefore costs no
//! review, and a real one is charged to its own account's budget.

use std::io;
use std::net::IpAddr;

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use kube::{Api, Client};
use serde_json::Value;

use super::budget::{self, ReviewBudget};
use super::error::{AuthError, BadToken};
use super::jwt::{IssuerKeys, claim_strings};

const AUDIENCE: &str = "germline";

pub struct TokenReviewer {
    client: Client,
    /// Whether tokens that are valid at the API server are accepted too.
    any_audience: bool,
    keys: IssuerKeys,
    by_account: ReviewBudget,
    by_address: ReviewBudget,
}

impl TokenReviewer {
    pub fn new(client: Client, any_audience: bool) -> Self {
        let (by_account, by_address) = (ReviewBudget::new(budget::NEW), ReviewBudget::new(budget::UNVERIFIED));
        Self { client, any_audience, keys: IssuerKeys::new("the API server"), by_account, by_address }
    }

    /// `claims` is null if the token is not a JWT.
    pub fn check_audience(&self, claims: &Value) -> Result<(), BadToken> {
        let audiences = || claim_strings(&claims["aud"]);
        match (audiences().any(|name| name == AUDIENCE), audiences().any(|name| name != AUDIENCE)) {
            _ if self.any_audience => Ok(()),
            _ if claims.is_null() => Err(BadToken::Invalid),
            (true, false) => Ok(()),
            (true, true) => Err(BadToken::SharedAudience),
            (false, _) => Err(BadToken::Audience),
        }
    }

    /// A token that `was_valid` at its last review is charged to no budget, so a flood cannot lock its owner out.
    pub async fn review(
        &self,
        token: &str,
        claims: &Value,
        peer: IpAddr,
        was_valid: bool,
    ) -> Result<Option<UserInfo>, AuthError> {
        if !was_valid {
            match self.keys.verify(token, self.fetch_keys()).await {
                Ok(Some(signed)) => self.by_account.spend(signed["sub"].as_str().unwrap_or_default())?,
                Ok(None) if !self.any_audience => return Ok(None),
                // All such tokens together count as one account.
                Ok(None) | Err(_) => {
                    self.by_address.spend(&peer.to_string()).and_then(|()| self.by_account.spend(""))?
                }
            }
        }
        if claim_strings(&claims["aud"]).any(|name| name == AUDIENCE) {
            let user = self.request_review(token, Some(vec![AUDIENCE.into()])).await?;
            if user.is_some() || !self.any_audience {
                return Ok(user);
            }
        }
        self.request_review(token, None).await
    }

    async fn request_review(&self, token: &str, audiences: Option<Vec<String>>) -> Result<Option<UserInfo>, AuthError> {
        let spec = TokenReviewSpec { token: token.to_owned().into(), audiences: audiences.clone() };
        let review = Api::all(self.client.clone())
            .create(&Default::default(), &TokenReview { spec, ..Default::default() })
            .await?;
        let status = review.status.filter(|status| status.authenticated == Some(true));
        // An authenticator that does not support audiences returns none, and its answer must not count.
        Ok(status.filter(|status| audiences.is_none() || status.audiences == audiences).and_then(|status| status.user))
    }

    /// Fetches the keys that sign service-account tokens. It is all or nothing: with only some of the keys, valid
    /// tokens would be refused.
    async fn fetch_keys(&self) -> io::Result<Value> {
        let request = http::Request::get("/openid/v1/jwks").body(Vec::new()).map_err(io::Error::other)?;
        let set: Value = self.client.request(request).await.map_err(io::Error::other)?;
        let is_usable = |key: &Value| matches!(key["alg"].as_str(), Some("RS256" | "ES256" | "ES384" | "EdDSA"));
        match set["keys"].as_array().is_some_and(|keys| !keys.is_empty() && keys.iter().all(is_usable)) {
            true => Ok(set),
            false => Err(io::Error::other("/openid/v1/jwks has no keys, or has one with an unsupported algorithm")),
        }
    }
}
