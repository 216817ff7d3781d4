//! Streamed replies, HTTP/2, WebSockets and plain TCP.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use germline_flow::{Endpoint, Sink};
use http::{HeaderMap, Response, Version};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::fake_sink::{body, ok};
use crate::harness::{Harness, PLACEHOLDER, SECRET};

#[tokio::test]
async fn an_event_reaches_the_copy_before_the_sink_sends_the_next() -> Result<()> {
    let release = Arc::new(Notify::new());
    let released = release.clone();
    let mut test = Harness::new(move |_| {
        let second = stream::once(released.clone().notified_owned().map(|()| "second\n"));
        let frames = stream::iter(["first\n"]).chain(second).map(|event| Ok(Frame::data(Bytes::from(event))));
        Response::new(StreamBody::new(frames).boxed_unsync())
    })
    .await?;
    let [copy] = test.copies([test.sink("api", "")?]).await?;
    let mut events = copy.http1("api.example", copy.request("GET /", &[], "")?).await?.into_data_stream();
    assert_eq!(events.next().await.context("no event")??, "first\n");
    release.notify_one();
    assert_eq!(events.next().await.context("no event")??, "second\n");
    Ok(())
}

#[tokio::test]
async fn http2_carries_the_credential_and_its_trailers_are_scrubbed() -> Result<()> {
    let mut test = Harness::new(|request| {
        let trailers = HeaderMap::from_iter([("x-echo".parse().unwrap(), request.headers["authorization"].clone())]);
        Response::new(body(request.body.clone()).with_trailers(async { Some(Ok(trailers)) }).boxed_unsync())
    })
    .await?;
    let [copy] = test.copies([test.sink("api", "")?]).await?;
    let line = format!("POST https://{}/", copy.host("api"));
    let reply = copy.http2(copy.request(&line, &[("authorization", PLACEHOLDER)], "sent")?).await?.collect().await?;
    assert_eq!(reply.trailers().context("no trailers")?["x-echo"], PLACEHOLDER);
    assert_eq!(reply.to_bytes(), "sent");
    let request = &test.sink.received()[0];
    assert_eq!((request.version, request.header("authorization")), (Version::HTTP_2, SECRET));
    Ok(())
}

#[tokio::test]
async fn a_websocket_carries_the_credential_and_its_messages_are_scrubbed() -> Result<()> {
    let mut test = Harness::new(ok).await?;
    let [copy] = test.copies([test.sink("api", "")?]).await?;
    let headers = [("connection", "upgrade"), ("upgrade", "websocket"), ("authorization", PLACEHOLDER)];
    let response = copy.http1("api.example", copy.request("GET /", &headers, "")?).await?;
    let mut frame = Vec::new();
    TokioIo::new(hyper::upgrade::on(response).await?).read_to_end(&mut frame).await?;
    assert_eq!(frame, [&[0x81, PLACEHOLDER.len() as u8], PLACEHOLDER.as_bytes()].concat());
    assert_eq!(test.sink.received()[0].header("authorization"), SECRET);
    Ok(())
}

#[tokio::test]
async fn tcp_is_relayed_only_for_the_sinks_own_copy() -> Result<()> {
    let mut test = Harness::new(ok).await?;
    // Each copy listens on one of these addresses.
    let endpoint = |last: u8| Endpoint::parse(&format!("tcp://127.0.0.{last}:{}", test.port));
    let database =
        Sink { endpoints: vec![endpoint(2)?, endpoint(3)?], credentials: Vec::new(), ..test.sink("db", "")? };
    let telemetry = Sink { one_way: true, receives: Default::default(), ..test.sink("stats", "")? };
    let [own, other] = test.copies([database, telemetry]).await?;

    let (mut stream, mut echo) = (TcpStream::connect(own.address).await?, String::new());
    stream.write_all(b"hello").await?;
    stream.shutdown().await?;
    stream.read_to_string(&mut echo).await?;
    assert_eq!((&*echo, own.monitor.record().bytes), ("hello", 5));

    // The sink never closes first, so it is the egress that ends this connection.
    assert_eq!(TcpStream::connect(other.address).await?.read(&mut [0]).await?, 0);
    assert_eq!(other.monitor.record().requests, 0);
    Ok(())
}

#[tokio::test]
async fn a_reply_is_lost_only_if_the_copy_still_waits_after_the_sink_has_closed() -> Result<()> {
    for says_goodbye in [true, false] {
        let mut test = Harness::new(ok).await?;
        let endpoints = vec![Endpoint::parse(&format!("tcp://127.0.0.2:{}", test.port))?];
        let [copy] = test.copies([Sink { endpoints, credentials: Vec::new(), ..test.sink("db", "")? }]).await?;
        let mut stream = TcpStream::connect(copy.address).await?;
        stream.write_all(b"X").await?;
        if says_goodbye {
            // So that the sink closes first.
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            stream.shutdown().await?;
        }
        assert_eq!(stream.read(&mut [0]).await?, 0);
        assert_eq!(copy.monitor.record().lost_a_reply, !says_goodbye);
    }
    Ok(())
}
