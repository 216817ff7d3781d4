//! Which requests reach the sink, and which are refused.

use anyhow::Result;
use germline_egress::{EgressConfig, EgressMode};
use germline_protocol::call::DenialReason;
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::RecordType;
use http::Response;
use tokio::net::UdpSocket;

use crate::fake_sink::{body, ok};
use crate::harness::Harness;

#[tokio::test]
async fn an_allowed_request_arrives_once_and_is_counted() -> Result<()> {
    let mut test = Harness::new(ok).await?;
    let [copy] = test.copies([germline_flow::Sink { credentials: Vec::new(), ..test.sink("api", "/v1/")? }]).await?;
    let host = format!("API.Example.:{}", test.port);
    let headers = [("host", &*host), ("x-mine", "kept"), ("proxy-authorization", "dropped")];
    assert_eq!(copy.send("PUT /v1/a?b=c", &headers, "body").await?, (200, "ok".into()));

    let [request] = &test.sink.received()[..] else { panic!("the sink did not get exactly one request") };
    assert_eq!((&*request.method, &*request.target, &*request.body), ("PUT", "/v1/a?b=c", &b"body"[..]));
    assert_eq!(
        ["host", "x-mine", "proxy-authorization"].map(|name| request.header(name)),
        [&copy.host("api"), "kept", ""]
    );
    let record = copy.monitor.record();
    assert_eq!((record.requests, record.replies, record.injections, record.denied.len()), (1, 1, 0, 0));
    Ok(())
}

#[tokio::test]
async fn a_request_outside_the_endpoint_is_refused_with_its_reason() -> Result<()> {
    let mut test = Harness::new(ok).await?;
    let mut sink = test.sink("api", "/v1/")?;
    sink.endpoints[0].options.methods = Some(["GET".into()].into());
    let [copy] = test.copies([sink]).await?;
    let (other, absolute) = (copy.host("other"), format!("GET https://{}/v1/absolute", copy.host("other")));
    for (server_name, line, header, reason) in [
        ("api.example", "GET /admin", None, DenialReason::Path),
        ("api.example", "GET /v1/%2e%2e/admin", None, DenialReason::Path),
        ("api.example", "POST /v1", None, DenialReason::Method),
        ("api.example", "GET /v1", Some(("host", &*other)), DenialReason::Mismatch),
        ("api.example", "GET /v1", Some(("host", "api.example:1")), DenialReason::Mismatch),
        ("api.example", &absolute, None, DenialReason::Mismatch),
        ("other.example", "GET /v1", None, DenialReason::Mismatch),
        ("other.example", "GET /v1", Some(("host", &*other)), DenialReason::Host),
        ("api.example", "GET /v1/tls", Some(("upgrade", "TLS/1.3")), DenialReason::Tunnel),
        ("api.example", "GET /v1/socket", Some(("upgrade", "websocket")), DenialReason::Tunnel),
    ] {
        let response = copy.http1(server_name, copy.request(line, header.as_slice(), "")?).await?;
        assert_eq!((response.status().as_u16(), copy.denied().pop()), (403, Some(reason)), "{line} {header:?}");
    }
    assert!(test.sink.received().is_empty());
    assert_eq!(copy.send("GET /v1", &[], "").await?.0, 200);
    Ok(())
}

#[tokio::test]
async fn a_sink_with_an_untrusted_certificate_gets_nothing() -> Result<()> {
    let mut test = Harness::new(ok).await?;
    let mut sink = test.sink("api", "")?;
    sink.endpoints[0].options.ca_bundle = None;
    let [copy] = test.copies([sink]).await?;
    assert_eq!((copy.send("GET /", &[], "").await?.0, copy.denied()), (502, vec![DenialReason::Certificate]));
    assert_eq!((test.sink.received().len(), copy.monitor.record().requests), (0, 0));
    Ok(())
}

#[tokio::test]
async fn only_the_views_hosts_resolve() -> Result<()> {
    let mut test = Harness::new(ok).await?;
    let [copy] = test.copies([test.sink("api", "")?]).await?;
    let (socket, mut packet) = (UdpSocket::bind("127.0.0.1:0").await?, [0; 512]);
    for (name, expected) in
        [("api.example.", (ResponseCode::NoError, 1)), ("a.api.example.", (ResponseCode::NXDomain, 0))]
    {
        let mut query = Message::query();
        query.add_query(Query::query(name.parse()?, RecordType::A));
        socket.send_to(&query.to_vec()?, copy.dns).await?;
        let length = socket.recv(&mut packet).await?;
        let answer = Message::from_vec(&packet[..length])?;
        assert_eq!((answer.metadata.response_code, answer.answers.len()), expected, "{name}");
    }
    assert_eq!(copy.denied(), [DenialReason::Host]);
    Ok(())
}

#[tokio::test]
async fn nothing_is_sent_after_the_seal_or_in_a_warm_up_or_against_mocks() -> Result<()> {
    let mut test = Harness::new(ok).await?;
    let [copy] = test.copies([test.sink("api", "")?]).await?;
    copy.monitor.seal();
    assert_eq!(copy.send("GET /", &[], "").await?.0, 424);

    let begin = |mode| copy.egress.begin(EgressConfig { view: copy.monitor.view().clone(), mode });
    begin(EgressMode::WarmUp);
    assert_eq!(copy.send("GET /", &[], "").await?.0, 424);

    let mocked = begin(EgressMode::Mock { replies: [("api".into(), "[1]".into())].into(), placeholders: Vec::new() });
    assert_eq!(copy.send("GET /", &[], "").await?, (200, "[1]".into()));
    assert_eq!((mocked.record().intercepted["api"].len(), test.sink.received().len()), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_call_sends_and_receives_no_more_than_its_limits() -> Result<()> {
    let mut test = Harness::new(|_| Response::new(body(vec![b'\n'; 600]))).await?;
    (test.access.max_sent, test.access.max_received) = (Some(1000), Some(1000));
    let [copy] = test.copies([test.sink("api", "")?]).await?;
    assert_eq!(copy.send("POST /", &[], &"x".repeat(1000)).await?.0, 403);
    assert!(test.sink.received().is_empty());

    assert_eq!(copy.send("GET /", &[], "").await?.1.len(), 600);
    assert!(copy.send("GET /", &[], "").await.is_err());
    assert_eq!(copy.denied(), [DenialReason::SentTooMuch, DenialReason::ReceivedTooMuch]);
    assert!(copy.monitor.record().lost_a_reply);
    Ok(())
}

#[tokio::test]
async fn a_redirect_to_a_reserved_address_is_not_followed() -> Result<()> {
    let mut test = Harness::new(|request| {
        Response::builder().status(302).header("location", request.header("x-redirect-to")).body(body("")).unwrap()
    })
    .await?;
    let mut sink = test.sink("api", "")?;
    sink.endpoints[0].options.follow = true;
    let [copy] = test.copies([sink]).await?;
    let location = format!("https://127.0.0.1:{}/", test.port);
    assert_eq!(copy.send("GET /", &[("x-redirect-to", &location)], "").await?.0, 302);
    assert_eq!((copy.denied(), test.sink.received().len()), (vec![DenialReason::Address], 1));
    Ok(())
}
