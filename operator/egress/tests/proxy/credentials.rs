//! The sink gets real secrets and tokens, and the copy only ever sees placeholders.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use germline_flow::{Delivery, Sink};
use germline_protocol::call::DenialReason;
use http::Response;
use serde_json::Value;

use crate::fake_sink::{body, echo};
use crate::harness::{Harness, PLACEHOLDER, SECRET, credential, read};

const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

#[tokio::test]
async fn a_bearer_token_is_swapped_in_and_its_echo_is_scrubbed() -> Result<()> {
    let mut test = Harness::new(echo).await?;
    let [copy] = test.copies([test.sink("api", "")?]).await?;
    let bearer = format!("Bearer {PLACEHOLDER}");
    let response = copy.http1("api.example", copy.request("GET /", &[("authorization", &bearer)], "")?).await?;
    assert_eq!(response.headers()["x-echo"], bearer);
    assert_eq!(read(response).await?, (200, format!("/\n{bearer}\n")));
    assert_eq!(test.sink.received()[0].header("authorization"), format!("Bearer {SECRET}"));
    assert_eq!(copy.monitor.record().injections, 1);
    Ok(())
}

#[tokio::test]
async fn basic_a_query_and_a_form_take_the_placeholder_and_no_other_value() -> Result<()> {
    let mut test = Harness::new(echo).await?;
    let mut sink = test.sink("api", "")?;
    sink.credentials.extend([Delivery::Query("key".into()), Delivery::Form("password".into())].map(credential));
    let [copy] = test.copies([sink]).await?;
    let basic = |password: &str| format!("Basic {}", BASE64_STANDARD.encode(format!("me:{password}")));
    let send_all = async |value: &str| {
        anyhow::Ok([
            copy.send("GET /", &[("authorization", &basic(value))], "").await?,
            copy.send(&format!("GET /?q={value}&key={value}"), &[], "").await?,
            copy.send("POST /", &[FORM], &format!("password={value}")).await?,
        ])
    };

    let echoes = [
        format!("/\n{}\n", basic(PLACEHOLDER)),
        format!("/?q={PLACEHOLDER}&key={PLACEHOLDER}\n\n"),
        format!("/\n\npassword={PLACEHOLDER}"),
    ];
    assert_eq!(send_all(PLACEHOLDER).await?, echoes.map(|echo| (200, echo)));
    assert_eq!(send_all("the-authors-own").await?.map(|(status, _)| status), [403; 3]);
    assert_eq!(copy.monitor.record().reasons, [DenialReason::Credential].into());
    let (_, why) = copy.send("POST /", &[FORM], &format!("text={}", "x".repeat(1 << 20))).await?;
    assert!(why.contains("at most 1 MiB") && copy.monitor.record().reasons.contains(&DenialReason::Body), "{why}");

    let [in_header, in_query, in_form] = &test.sink.received()[..] else {
        panic!("the sink did not get three requests")
    };
    assert_eq!(in_header.header("authorization"), basic(SECRET));
    assert_eq!(in_query.target, format!("/?q={PLACEHOLDER}&key=real%2Fsecret"));
    assert_eq!(in_form.body, "password=real%2Fsecret");
    Ok(())
}

#[tokio::test]
async fn an_oauth_token_reaches_the_sink_and_never_the_copy() -> Result<()> {
    let mut test = Harness::new(|request| match &*request.target {
        "/token" => Response::new(body(r#"{"access_token": "real-access-token", "token_type": "Bearer"}"#)),
        _ => echo(request),
    })
    .await?;
    let credentials = vec![credential(Delivery::Form("client_secret".into()))];
    let [copy] = test.copies([Sink { credentials, ..test.sink("api", "")? }]).await?;
    let grant = format!("grant_type=client_credentials&client_secret={PLACEHOLDER}");
    let reply: Value = serde_json::from_str(&copy.send("POST /token", &[FORM], &grant).await?.1)?;
    let bearer = format!("Bearer {}", reply["access_token"].as_str().context("no token")?);
    assert!(!bearer.contains("real"), "{bearer}");

    assert_eq!(copy.send("GET /me", &[("authorization", &bearer)], "").await?, (200, format!("/me\n{bearer}\n")));
    assert_eq!(test.sink.received()[1].header("authorization"), "Bearer real-access-token");
    assert_eq!(copy.send("GET /me", &[("authorization", "Bearer the-authors-own")], "").await?.0, 403);
    Ok(())
}

#[tokio::test]
async fn a_placeholder_that_replaced_a_secret_in_a_record_cannot_be_written_back() -> Result<()> {
    let mut test = Harness::new(|_| Response::new(body(r#"{"key": "r\u0065al\/secret"}"#))).await?;
    let [copy] = test.copies([test.sink("api", "")?]).await?;
    let (_, record) = copy.send("GET /settings", &[], "").await?;
    assert_eq!(record, format!(r#"{{"key": "{PLACEHOLDER}"}}"#));
    assert!(copy.monitor.has_scrubbed_placeholder(&record));

    let bearer = format!("Bearer {PLACEHOLDER}");
    let headers = [("authorization", &*bearer)];
    assert_eq!(
        (copy.send("PUT /settings", &headers, &record).await?.0, copy.denied()),
        (403, vec![DenialReason::Credential])
    );
    assert_eq!(copy.send("PUT /settings", &headers, r#"{"key": "another"}"#).await?.0, 200);
    assert_eq!(test.sink.received().len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_reply_that_cannot_be_searched_for_the_secret_is_withheld() -> Result<()> {
    let mut test =
        Harness::new(|_| Response::builder().header("content-encoding", "br").body(body(SECRET)).unwrap()).await?;
    let [copy] = test.copies([test.sink("api", "")?]).await?;
    let (status, text) = copy.send("GET /", &[("accept-encoding", "br")], "").await?;
    assert_eq!((status, text.contains(SECRET), copy.monitor.record().lost_a_reply), (502, false, true));
    assert_eq!(test.sink.received()[0].header("accept-encoding"), "identity");
    Ok(())
}

#[tokio::test]
async fn one_secret_goes_in_several_places_and_a_placeholder_elsewhere_is_reported() -> Result<()> {
    let mut test = Harness::new(echo).await?;
    let mut sink = test.sink("api", "")?;
    sink.credentials.extend([Delivery::Form("token".into()), Delivery::Json("auth.key".into())].map(credential));
    let [copy] = test.copies([sink]).await?;
    let bearer = format!("Bearer {PLACEHOLDER}");
    copy.send("POST /", &[FORM, ("authorization", &bearer)], &format!("token={PLACEHOLDER}")).await?;
    copy.send("POST /", &[("content-type", "application/json")], &format!(r#"{{"auth": {{"key": "{PLACEHOLDER}"}}}}"#))
        .await?;
    let [both, json] = &test.sink.received()[..] else { panic!("the sink did not get two requests") };
    assert_eq!((both.header("authorization"), &both.body[..]), ("Bearer real/secret", &b"token=real%2Fsecret"[..]));
    assert_eq!(json.body, r#"{"auth":{"key":"real/secret"}}"#);
    assert!(copy.monitor.record().misplaced.is_empty());

    copy.send(&format!("GET /bot{PLACEHOLDER}/me?key={PLACEHOLDER}"), &[("x-key", PLACEHOLDER)], "").await?;
    let advice = Vec::from_iter(copy.monitor.record().misplaced.clone()).join("\n");
    for inject in [r#"`header: "x-key"`"#, r#"`query: "key"`"#, r#"`path: "/bot{secret}"`"#] {
        assert!(advice.contains(inject), "{advice}");
    }
    Ok(())
}

#[tokio::test]
async fn a_host_with_a_secret_in_its_paths_takes_no_request_without_it() -> Result<()> {
    let mut test = Harness::new(echo).await?;
    let credentials = vec![credential(Delivery::Path("/bot{secret}".into()))];
    let [copy] = test.copies([Sink { credentials, ..test.sink("api", "")? }]).await?;
    let path = format!("/bot{PLACEHOLDER}/send");
    assert_eq!(copy.send(&format!("GET {path}"), &[], "").await?, (200, format!("{path}\n\n")));
    assert_eq!(copy.send("GET //botmine/send?text=data", &[], "").await?.0, 403);
    assert_eq!(Vec::from_iter(test.sink.received().into_iter().map(|sent| sent.target)), ["/botreal%2Fsecret/send"]);
    Ok(())
}
