//! Each component may use only its own routes.

use bytes::Bytes;
use germline_protocol::call::{CallEvent, CallReply, framing};
use germline_protocol::copying::Isolation;
use germline_rpc::client::{ASSIGN, CALL, CATALOG, CONTROL, REPORTS};
use germline_rpc::identity::Component;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full};

use super::harness::{TestNode, serve, spec};
use crate::service::{RouteBody, route};

async fn post(node: &TestNode, peer: Component, path: &str, body: String) -> Result<RouteBody, StatusCode> {
    route(&node.broker, peer, Request::post(path).body(Full::<Bytes>::from(body)).unwrap()).await
}

#[tokio::test(start_paused = true)]
async fn a_gateway_cannot_assign_a_controller_cannot_call_and_a_broker_can_do_neither() {
    let node = TestNode::new();
    // A route that is allowed gets as far as reading the empty body.
    let (allowed, forbidden) = (Some(StatusCode::BAD_REQUEST), Some(StatusCode::FORBIDDEN));
    let cases = [
        (ASSIGN, [allowed, forbidden, forbidden]),
        (CATALOG, [allowed, forbidden, forbidden]),
        (CALL, [forbidden, allowed, forbidden]),
        (CONTROL, [forbidden, allowed, forbidden]),
        (REPORTS, [None, None, forbidden]),
    ];
    for (path, statuses) in cases {
        for (peer, status) in [Component::Controller, Component::Gateway, Component::Broker].into_iter().zip(statuses) {
            assert_eq!(post(&node, peer, path, String::new()).await.err(), status, "{path}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_calls_events_arrive_with_the_result_after_them() {
    let (node, server) = serve(spec(Isolation::Pod)).await;
    let mut call = server.granted("ada", &[], |_| {});
    call.grant.expires = germline_protocol::grant::now() + 55;
    let body =
        post(&node, Component::Gateway, CALL, String::from_utf8(framing::write_call(&call)).unwrap()).await.unwrap();
    let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    let [started, reply, result] = Vec::from_iter(text.lines())[..] else { panic!("{text}") };
    let [started, reply]: [(CallEvent, usize); 2] = [started, reply].map(|line| serde_json::from_str(line).unwrap());
    assert!(matches!((started, &reply.0), ((CallEvent::Started(_), 0), CallEvent::Reply(CallReply::Finished(_)))));
    assert_eq!((reply.1, result.contains("structuredContent")), (result.len(), true));
}
