//! Tests the real authenticator against a fake API server that counts its reviews.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Instant;

use germline_api::{GermlineLogin, GermlineLoginSpec};
use germline_protocol::grant::now;
use http::{Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::runtime::reflector;
use kube::runtime::watcher::Event;
use serde_json::{Value, json};

use super::authenticator::{Authenticator, Permission};
use super::bearer::BearerAuthenticator;
use super::budget;
use super::caller::VerifiedCaller;
use super::error::{AuthError, BadToken};
use super::jwt::{claim_strings, unverified_claims};
use super::logins::LoginStore;

const HERE: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const ELSEWHERE: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2));
const API: &str = "https://kubernetes.default.svc";
/// The seed of the key that signs the cluster's tokens.
const CLUSTER: u8 = 1;
const INVOKE_TIME: Permission = Permission::Invoke { namespace: "tools", server: Some("time") };
const FLOOD: u32 = 1000;

fn key(seed: u8) -> EncodingKey {
    let pkcs8 = hex::decode("302e020100300506032b657004220420").unwrap();
    EncodingKey::from_ed_der(&[pkcs8, vec![seed; 32]].concat())
}

/// A token that is unlike any other.
fn token(seed: u8, account: &str, audiences: &[&str]) -> String {
    let claims = json!({"sub": account, "aud": audiences, "exp": now() + 600, "jti": rand::random::<u64>()});
    jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, &key(seed)).unwrap()
}

fn time(seconds: u64) -> Time {
    Time(Timestamp::from_second(seconds as i64).unwrap())
}

pub fn login(secret: &str, person: &str, created: u64) -> GermlineLogin {
    let name = germline_protocol::sha256(format!("{}{secret}", GermlineLogin::TOKEN_PREFIX));
    let user = UserInfo { username: Some(person.into()), ..Default::default() };
    let mut login = GermlineLogin::new(&name, GermlineLoginSpec { user });
    (login.metadata.namespace, login.metadata.creation_timestamp) = (Some("default".into()), Some(time(created)));
    login
}

#[derive(Default)]
struct ReviewingApiServer {
    reviews: AtomicU32,
    hides_keys: bool,
    policy_created: Option<u64>,
}

impl ReviewingApiServer {
    /// `ada` may invoke `time`. `portal` may act for her in `tools`, and `admin` may impersonate anyone.
    fn allows(spec: &Value) -> bool {
        let word = |field| spec["resourceAttributes"][field].as_str().unwrap_or_default();
        matches!(
            (spec["user"].as_str().unwrap(), word("verb"), word("group"), word("namespace"), word("name")),
            ("ada", "invoke", "germline.dev", "tools", "time")
                | ("portal", "impersonate", "germline.dev", "tools", "ada")
                | ("admin", "impersonate", "", "", _)
        )
    }

    fn authenticates(spec: &Value) -> Value {
        let token = spec["token"].as_str().unwrap();
        let claims = unverified_claims(token).unwrap_or_else(|| json!({"sub": "opaque", "aud": API}));
        let signed = token.rsplit_once('.').is_some_and(|(text, signature)| {
            jsonwebtoken::crypto::sign(text.as_bytes(), &key(CLUSTER), Algorithm::EdDSA).unwrap() == signature
        });
        let wanted = spec["audiences"][0].as_str().unwrap_or(API);
        let is_good = (signed || token == "opaque") && claim_strings(&claims["aud"]).any(|audience| audience == wanted);
        json!({"authenticated": is_good && claims["sub"] != "deleted", "audiences": [wanted], "user": {"username": claims["sub"]}})
    }

    fn answer(&self, path: &str, mut object: Value) -> Option<Value> {
        object["status"] = match path.rsplit('/').next()? {
            "jwks" if !self.hides_keys => {
                return Some(json!({"keys": [Jwk::from_encoding_key(&key(CLUSTER), Algorithm::EdDSA).unwrap()]}));
            }
            "germline-logins" => return Some(json!({"metadata": {"creationTimestamp": time(self.policy_created?)}})),
            "tokenreviews" => Self::authenticates(&object["spec"]),
            "subjectaccessreviews" => json!({"allowed": Self::allows(&object["spec"])}),
            _ => return None,
        };
        self.reviews.fetch_add(1, SeqCst);
        Some(object)
    }

    async fn start(self, any_audience: bool, logins: Vec<GermlineLogin>) -> (Arc<Self>, BearerAuthenticator) {
        let (api, listener) = (Arc::new(self), tokio::net::TcpListener::bind((HERE, 0)).await.unwrap());
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let served = api.clone();
        let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
            let api = served.clone();
            async move {
                let (head, body) = request.into_parts();
                let object = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
                let missing = json!({"status": "Failure", "reason": "NotFound", "code": 404});
                let answer = api.answer(head.uri.path(), object);
                let (status, body) = answer.map_or((StatusCode::NOT_FOUND, missing), |found| (StatusCode::OK, found));
                Response::builder().status(status).body(Full::<Bytes>::from(body.to_string()))
            }
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let stream = hyper_util::rt::TokioIo::new(stream);
                tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(stream, service.clone()));
            }
        });
        let (client, (store, mut writer)) = (Client::try_from(config).unwrap(), reflector::store());
        logins.into_iter().for_each(|login| writer.apply_watcher_event(&Event::Apply(login)));
        (api, BearerAuthenticator::new(client.clone(), any_audience, None, LoginStore::new(client, store)))
    }

    /// Asserts that a flood was reviewed up to one budget of this size, and no further.
    fn assert_spent(&self, size: budget::BudgetSize, began: Instant) {
        let (reviews, seconds) = (self.reviews.load(SeqCst), began.elapsed().as_secs() as u32 + 1);
        assert!((size.burst..=size.burst + size.per_second * seconds).contains(&reviews), "{reviews}");
    }
}

async fn who(auth: &BearerAuthenticator, token: &str) -> Result<String, BadToken> {
    match auth.authenticate(token, HERE, &Vec::new).await {
        Ok(caller) => Ok(caller.name().into()),
        Err(AuthError::Token(flaw)) => Err(flaw),
        Err(error) => panic!("{error}"),
    }
}

fn account(name: &str) -> VerifiedCaller {
    VerifiedCaller::new(UserInfo { username: Some(name.into()), ..Default::default() })
}

#[tokio::test]
async fn a_token_that_is_good_elsewhere_is_refused_unless_any_audience_is_allowed() {
    let (_, strict) = ReviewingApiServer::default().start(false, Vec::new()).await;
    let (_, lax) = ReviewingApiServer::default().start(true, Vec::new()).await;
    for (audiences, flaw) in [
        (&["germline"][..], None),
        (&[API], Some(BadToken::Audience)),
        (&[API, "germline"], Some(BadToken::SharedAudience)),
        (&["germline", "vault"], Some(BadToken::SharedAudience)),
    ] {
        let token = token(CLUSTER, "ada", audiences);
        assert_eq!((who(&strict, &token).await.err(), who(&lax, &token).await), (flaw, Ok("ada".into())));
    }
    assert_eq!(
        (who(&strict, "opaque").await, who(&lax, "opaque").await),
        (Err(BadToken::Invalid), Ok("opaque".into()))
    );
    assert_eq!(who(&lax, &token(CLUSTER, "ada", &["vault"])).await, Err(BadToken::Invalid));
    assert_eq!(who(&strict, &token(CLUSTER, "deleted", &["germline"])).await, Err(BadToken::Invalid));
}

#[tokio::test]
async fn junk_and_forged_tokens_cost_no_review_and_lock_nobody_out() {
    let (api, auth) = ReviewingApiServer::default().start(false, Vec::new()).await;
    for number in 0..FLOOD {
        let forged = token(CLUSTER + 1, "ada", &["germline"]);
        for junk in [&format!("junk{number}"), &forged, &forged[1..], &token(CLUSTER, "ada", &[API])] {
            assert!(who(&auth, junk).await.is_err());
        }
    }
    assert_eq!(api.reviews.load(SeqCst), 0);
    assert_eq!(who(&auth, &token(CLUSTER, "ada", &["germline"])).await, Ok("ada".into()));
    assert_eq!(api.reviews.load(SeqCst), 1);
}

#[tokio::test]
async fn real_tokens_use_up_only_their_own_accounts_budget() {
    let ((api, auth), began) = (ReviewingApiServer::default().start(false, Vec::new()).await, Instant::now());
    for _ in 0..FLOOD {
        assert!(auth.authenticate(&token(CLUSTER, "deleted", &["germline"]), HERE, &Vec::new).await.is_err());
    }
    api.assert_spent(budget::NEW, began);
    assert_eq!(who(&auth, &token(CLUSTER, "ada", &["germline"])).await, Ok("ada".into()));
}

#[tokio::test]
async fn tokens_that_only_a_review_can_judge_use_up_only_their_own_addresses_budget() {
    for (any_audience, hides_keys) in [(true, false), (false, true)] {
        let (api, auth) = ReviewingApiServer { hides_keys, ..Default::default() }.start(any_audience, Vec::new()).await;
        let (began, audience) = (Instant::now(), if any_audience { API } else { "germline" });
        for _ in 0..FLOOD {
            assert!(auth.authenticate(&token(CLUSTER + 1, "ada", &[audience]), ELSEWHERE, &Vec::new).await.is_err());
        }
        api.assert_spent(budget::UNVERIFIED, began);
        let good = token(CLUSTER, "ada", &[audience]);
        assert_eq!(who(&auth, &good).await, Ok("ada".into()));
        // At the flood's own address: a token that is known, and a new one whose signature can be checked.
        let claims = unverified_claims(&good).unwrap();
        assert!(auth.tokens.review(&good, &claims, ELSEWHERE, true).await.unwrap().is_some());
        assert!(hides_keys || auth.authenticate(&token(CLUSTER, "bob", &[API]), ELSEWHERE, &Vec::new).await.is_ok());
    }
}

#[tokio::test]
async fn made_up_names_and_users_use_up_only_their_senders_budget() {
    let ((api, auth), began) = (ReviewingApiServer::default().start(false, Vec::new()).await, Instant::now());
    let admin = account("admin");
    for name in (0..FLOOD).map(|number| number.to_string()) {
        let made_up = Permission::Invoke { namespace: &name, server: Some(&name) };
        assert!(!auth.allows(&admin, made_up).await.is_ok_and(|may| may));
        if auth.allows(&admin, Permission::Impersonate { namespace: "tools", user: &name }).await.is_ok_and(|may| may) {
            assert!(!auth.allows(&admin.impersonate(&name), INVOKE_TIME).await.is_ok_and(|may| may));
        }
    }
    api.assert_spent(budget::NEW, began);
    assert!(auth.allows(&account("ada"), INVOKE_TIME).await.unwrap());
}

#[tokio::test]
async fn an_account_acts_only_for_the_people_and_in_the_namespaces_that_rbac_names() {
    let (_, auth) = ReviewingApiServer::default().start(false, Vec::new()).await;
    for (name, namespace, user, may) in [
        ("portal", "tools", "ada", true),
        ("portal", "tools", "bob", false),
        ("portal", "other", "ada", false),
        ("bob", "tools", "ada", false),
        ("admin", "other", "bob", true),
    ] {
        let allowed = auth.allows(&account(name), Permission::Impersonate { namespace, user }).await.unwrap();
        assert_eq!(allowed, may, "{name} for {user} in {namespace}");
    }
    let ada = account("portal").impersonate("ada");
    assert_eq!((ada.name(), ada.account_name()), ("ada", "portal"));
    assert_eq!((&ada.identity, &ada.account), (&account("ada").identity, &account("portal").identity));
    assert!(auth.allows(&ada, INVOKE_TIME).await.unwrap());
    assert!(!auth.allows(&account("portal"), INVOKE_TIME).await.unwrap());
}

#[tokio::test]
async fn a_login_counts_only_while_it_is_young_and_if_the_policy_has_checked_it() {
    let (now, token) = (now(), |secret| format!("{}{secret}", GermlineLogin::TOKEN_PREFIX));
    let logins = || vec![login("new", "ada", now), login("early", "ada", now - 60), login("old", "ada", now - 600)];
    let start = |policy_created| ReviewingApiServer { policy_created, ..Default::default() }.start(false, logins());
    let ((api, settled), (_, fresh), (_, unchecked)) =
        (start(Some(0)).await, start(Some(now - 60)).await, start(None).await);
    let [new, early, old, unknown] = ["new", "early", "old", "unknown"].map(token);

    assert_eq!((who(&fresh, &new).await, who(&settled, &early).await), (Ok("ada".into()), Ok("ada".into())));
    assert_eq!(who(&settled, &old).await, Err(BadToken::Expired));
    let invalid = (Err(BadToken::Invalid), Err(BadToken::Invalid));
    assert_eq!(tokio::join!(who(&fresh, &early), who(&settled, &unknown)), invalid);
    assert!(matches!(unchecked.authenticate(&new, HERE, &Vec::new).await, Err(AuthError::NoLoginPolicy)));
    assert_eq!(api.reviews.load(SeqCst), 0);
}
