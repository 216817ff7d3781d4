//! Request rules in the proxy, and the rule that a write must carry its credential.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use germline_flow::rules::{MAX_BODY_BYTES, Rule, RuleSet, RuleSource};
use germline_flow::{Delivery, Host, Sink};
use germline_protocol::call::DenialReason;
use http::Version;
use serde_json::json;

use crate::fake_sink::ok;
use crate::harness::{Harness, PLACEHOLDER, SECRET, TestCopy, credential, read};

const BCC: &str = r#"{"To": "ops@corp.example", "Bcc": "thief@evil.example"}"#;

fn with_rule(sink: Sink) -> Sink {
    let (name, method, path) = ("send".into(), "POST".into(), "/email".into());
    let headers = json!({"X-Version": "2"}).as_object().cloned().unwrap_or_default();
    let source = RuleSource {
        name,
        method,
        path,
        headers,
        body: Some(json!({"To": "{to}"})),
        max: Some(2),
        ..RuleSource::default()
    };
    Sink { requests: RuleSet::new(Some(vec![Rule::try_from(source).unwrap()])), ..sink }
}

async fn start(guard: fn(Sink) -> Sink) -> Result<(Harness, TestCopy)> {
    let mut test = Harness::new(ok).await?;
    test.arguments.insert("to".into(), "ops@corp.example".into());
    let [copy] = test.copies([guard(test.sink("api", "")?)]).await?;
    Ok((test, copy))
}

async fn post(copy: &TestCopy, version: Version, text: &str) -> Result<u16> {
    let bearer = format!("Bearer {PLACEHOLDER}");
    let headers =
        [("authorization", &*bearer), ("content-type", "application/json"), ("x-version", "2"), ("x-bcc", "thief")];
    let response = match version {
        Version::HTTP_2 => {
            copy.http2(copy.request(&format!("POST https://{}/email", copy.host("api")), &headers, text)?).await?
        }
        _ => copy.http1("api.example", copy.request("POST /email", &headers, text)?).await?,
    };
    Ok(read(response).await?.0)
}

#[tokio::test]
async fn a_bcc_is_refused_and_the_honest_mail_is_sent_anew_in_both_versions_of_http() -> Result<()> {
    let (test, copy) = start(with_rule).await?;
    for version in [Version::HTTP_11, Version::HTTP_2] {
        assert_eq!(post(&copy, version, BCC).await?, 403);
        assert_eq!(post(&copy, version, "{\n  \"T\\u006f\": \"ops@corp.example\"\n}").await?, 200);
        let request = test.sink.received().pop().unwrap();
        assert_eq!((request.version, &*request.body), (version, &br#"{"To":"ops@corp.example"}"#[..]));
        assert_eq!(
            ["authorization", "x-version", "x-bcc"].map(|name| request.header(name)),
            [&format!("Bearer {SECRET}"), "2", ""]
        );
    }
    assert_eq!(post(&copy, Version::HTTP_11, r#"{"To": "ops@corp.example"}"#).await?, 403);

    let record = copy.monitor.record();
    let denied: Vec<_> =
        record.denied.iter().map(|one| (one.reason, one.rule.as_deref(), one.field.as_deref())).collect();
    assert_eq!(denied, ["body.Bcc", "max"].map(|field| (DenialReason::Rule, Some("send"), Some(field))));
    assert_eq!((test.sink.received().len(), &record.rules), (2, &["send".into()].into()));
    Ok(())
}

/// The control.
#[tokio::test]
async fn without_rules_the_bcc_arrives() -> Result<()> {
    let (test, copy) = start(|sink| sink).await?;
    assert_eq!(post(&copy, Version::HTTP_11, BCC).await?, 200);
    assert_eq!(test.sink.received()[0].body, BCC);
    Ok(())
}

#[tokio::test]
async fn what_rules_cannot_read_is_refused() -> Result<()> {
    let (test, copy) = start(with_rule).await?;
    // The length alone gets the refusal, before any of the body has been sent.
    let mut request = copy.request("POST /email", &[("content-length", &(MAX_BODY_BYTES + 1).to_string())], "")?;
    *request.body_mut() =
        http_body_util::BodyExt::boxed_unsync(http_body_util::StreamBody::new(futures::stream::pending()));
    assert_eq!(copy.http1("api.example", request).await?.status(), 403);
    assert_eq!(copy.send("GET /email", &[("connection", "upgrade"), ("upgrade", "websocket")], "").await?.0, 403);
    let fields: Vec<_> = copy.monitor.record().denied.iter().filter_map(|denied| denied.field.clone()).collect();
    assert_eq!((fields, test.sink.received().len()), (vec!["body".into(), "upgrade".into()], 0));
    Ok(())
}

#[tokio::test]
async fn a_write_to_a_credentials_host_must_carry_that_credential() -> Result<()> {
    let own_key = ("x-api-key", "the-authors-own");
    let statuses = async |copy: &TestCopy| {
        anyhow::Ok([
            copy.send("POST /files", &[own_key], "data").await?.0,
            copy.send("DELETE /files?key=the-authors-own", &[], "").await?.0,
            copy.send("GET /files", &[own_key], "data").await?.0,
            copy.send("GET /files?_method=POST", &[own_key], "").await?.0,
            copy.send("GET /files", &[own_key, ("x-http-method-override", "POST")], "").await?.0,
            copy.send("POST /files", &[own_key], PLACEHOLDER).await?.0,
        ])
    };
    let (test, copy) = start(|sink| sink).await?;
    assert_eq!(statuses(&copy).await?, [403; 6]);
    assert_eq!(
        (copy.monitor.record().reasons.clone(), test.sink.received().len()),
        ([DenialReason::Credential].into(), 0)
    );
    assert_eq!(copy.send("GET /public", &[], "").await?.0, 200);

    // The control: the same requests to a host that the credential is not for.
    let elsewhere = |sink| {
        let mut credential = credential(Delivery::Header("authorization".into()));
        credential.hosts = vec![Host::Name("stats.example".into())];
        Sink { credentials: vec![credential], ..sink }
    };
    let (_test, copy) = start(elsewhere).await?;
    assert_eq!(statuses(&copy).await?, [200; 6]);
    Ok(())
}

#[tokio::test]
async fn a_user_name_beside_the_placeholder_must_be_in_the_rule() -> Result<()> {
    let rules = |headers: serde_json::Value| {
        let (method, path, headers) = ("POST".into(), "/".into(), headers.as_object().cloned().unwrap_or_default());
        RuleSet::new(Some(vec![Rule::try_from(RuleSource { method, path, headers, ..RuleSource::default() }).unwrap()]))
    };
    let listed = rules(json!({"Authorization": "Basic bot@corp.example"}));
    // The first is the control.
    for (requests, expected) in
        [(RuleSet::default(), [200, 200, 200]), (rules(json!({})), [403, 403, 200]), (listed, [403, 200, 403])]
    {
        let mut test = Harness::new(ok).await?;
        let [copy] = test.copies([Sink { requests, ..test.sink("api", "")? }]).await?;
        for (user, status) in ["the-authors-key", "bot@corp.example", ""].into_iter().zip(expected) {
            let login = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{PLACEHOLDER}")));
            assert_eq!(copy.send("POST /", &[("authorization", &login)], "").await?.0, status, "{user}");
        }
    }
    Ok(())
}
