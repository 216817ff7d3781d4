//! Who may send what to which route.

use std::time::Duration;

use germline_protocol::call::PROXIED_AUTHORIZATION;
use http::Method;
use serde_json::json;

use super::harness::{CALLS_PER_SECOND, TestGateway, catalog, request};

#[tokio::test(start_paused = true)]
async fn each_refusal_has_its_http_status() {
    let test = TestGateway::start();
    test.serve("other", json!({}), catalog());
    let (ada, guest) = (test.caller(), test.caller().token("guest"));
    let cases = [
        (guest.at("/mcp/tools/time/"), 200),
        (ada.without("authorization").with(PROXIED_AUTHORIZATION, "bearer ada"), 200),
        (ada.with("origin", "http://localhost:8080"), 200),
        (ada.with("origin", "https://mcp.example"), 200),
        (ada.with("content-type", "Application/JSON; charset=utf-8"), 200),
        (ada.with("germline-user", ""), 400),
        (ada.without("authorization"), 401),
        (ada.with("authorization", "Basic YTpi"), 401),
        (ada.token("junk"), 401),
        (ada.with("origin", "https://page.example"), 403),
        (ada.with("origin", "http://localhost:9090"), 403),
        (ada.with("origin", "http://page.example").with("host", "page.example"), 403),
        (ada.with("germline-user", "bob"), 403),
        (ada.token("stranger").at("/mcp/tools"), 403),
        (guest.at("/mcp/tools/other"), 403),
        // Without permission, a missing server looks like any other.
        (guest.at("/mcp/tools/absent"), 403),
        (ada.at("/mcp/tools/absent"), 404),
        (ada.at("/mcp"), 404),
        (ada.using(Method::GET), 405),
        (ada.using(Method::DELETE), 405),
        (ada.with("content-type", "text/plain"), 415),
        (ada.token("flood"), 429),
        (ada.with("padding", &"x".repeat(64 << 10)), 431),
        (ada.token("unchecked"), 503),
    ];
    for (index, (caller, status)) in cases.into_iter().enumerate() {
        assert_eq!(caller.post(request("ping", json!({}))).await.0, status, "case {index}");
    }
    assert_eq!(ada.using(Method::GET).begin("ping", json!({})).await.headers["allow"], "POST");
}

#[tokio::test(start_paused = true)]
async fn a_401_leads_to_the_oidc_provider() {
    let (test, path) = (TestGateway::start(), "/.well-known/oauth-protected-resource/mcp/tools/time");
    let refused = test.caller().token("junk").begin("ping", json!({})).await;
    assert_eq!(
        refused.headers["www-authenticate"],
        format!(
            r#"Bearer realm="germline", error="invalid_token", resource_metadata="https://mcp.example{path}", scope="mcp""#
        )
    );
    let (_, metadata) = test.caller().without("authorization").using(Method::GET).at(path).post("").await;
    assert_eq!(metadata["resource"], "https://mcp.example/mcp/tools/time");
    assert_eq!(metadata["authorization_servers"], json!(["https://issuer.example"]));
}

#[tokio::test(start_paused = true)]
async fn a_namespaces_route_has_only_the_servers_that_the_caller_may_invoke() {
    let test = TestGateway::start();
    test.serve("other", json!({}), catalog());
    let (ada, guest) = (test.caller().at("/mcp/tools"), test.caller().at("/mcp/tools").token("guest"));
    for (caller, expected) in [(&ada, json!(["other_echo", "time_echo"])), (&guest, json!(["time_echo"]))] {
        let list = caller.result("tools/list", json!({})).await;
        assert_eq!(
            json!(list["tools"].as_array().unwrap().iter().map(|tool| &tool["name"]).collect::<Vec<_>>()),
            expected
        );
    }
    assert_eq!(guest.error("tools/call", json!({"name": "other_echo"})).await, (200, -32602));
    guest.result("tools/call", json!({"name": "time_echo"})).await;
    let call = test.nodes[0].last_call();
    assert_eq!([call.server.name, call.subject.name], ["time", "echo"]);
}

#[tokio::test(start_paused = true)]
async fn an_account_that_acts_for_a_user_has_the_users_permissions_and_identity() {
    let test = TestGateway::start();
    let portal = test.caller().token("portal");
    assert_eq!(portal.with("germline-user", "eve").error("ping", json!({})).await.0, 403);

    let (_, response) = portal.with("germline-user", "ada").post(request("tools/call", json!({"name": "echo"}))).await;
    let (receipt, through_portal) = (test.receipt(&response), test.nodes[0].last_call().caller_info);
    assert_eq!([&receipt["caller"], &receipt["account"]], ["ada", "portal"]);
    test.caller().outcome().await;
    let direct = test.nodes[0].last_call().caller_info;
    assert!(through_portal.identity == direct.identity && through_portal.account != direct.account);
}

#[tokio::test(start_paused = true)]
async fn the_rate_limit_counts_each_accounts_calls_whichever_users_it_acts_for() {
    let test = TestGateway::start();
    let acting_for = |user| test.caller().token("portal").with("germline-user", user);
    for _ in 0..CALLS_PER_SECOND {
        assert_eq!(acting_for("ada").outcome().await, "ok");
    }
    let refused = acting_for("bob").stateless(json!({})).begin("tools/call", json!({"name": "echo"})).await;
    assert!(refused.status == 429 && refused.headers["retry-after"] == "1");
    assert_eq!(test.receipt(&refused.last().await.1)["outcome"], "refused");
    assert_eq!(test.nodes[0].calls.lock().len(), CALLS_PER_SECOND as usize);

    assert_eq!(test.caller().outcome().await, "ok");
    tokio::time::advance(Duration::from_secs(1)).await;
    assert_eq!(acting_for("bob").outcome().await, "ok");
}

#[tokio::test(start_paused = true)]
async fn a_terminating_gateway_answers_and_closes_the_connection() {
    let test = TestGateway::start();
    test.gateway.terminating.cancel();
    let reply = test.caller().begin("ping", json!({})).await;
    assert!(reply.status == 200 && reply.headers["connection"] == "close");
}
