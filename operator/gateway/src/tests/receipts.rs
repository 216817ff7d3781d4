//! Every call has a receipt and a line in the audit log, and neither holds what the caller or the server said.

use germline_protocol::call::CallEvent;
use germline_protocol::catalog::Catalog;
use germline_receipt::{SALT_KEY, digest};
use serde_json::json;

use super::harness::{TestGateway, catalog, finished, request};

const CANARY: &str = "canary-in-the-data";

#[tokio::test(start_paused = true)]
async fn a_receipt_covers_the_calls_arguments_and_is_also_in_the_audit_log() {
    let (test, arguments) = (TestGateway::start(), json!({"note": CANARY}));
    test.nodes[0].script([CallEvent::Log(json!({"data": CANARY}).to_string()), finished(&json!({"said": CANARY}))]);
    let (_, response) =
        test.caller().post(request("tools/call", json!({"name": "echo", "arguments": arguments}))).await;
    let (receipt, salt) = (test.receipt(&response), response["result"]["_meta"][SALT_KEY].as_str().unwrap());
    let fields = ["caller", "server", "method", "tool", "outcome"].map(|field| &receipt[field]);
    assert_eq!(fields, ["ada", "tools/time", "tools/call", "echo", "ok"]);
    assert!(digest::covers(&receipt, salt, arguments.as_object().unwrap()));

    let log = test.log().await;
    assert!(!log.contains(CANARY) && !log.contains(salt) && !receipt.to_string().contains(CANARY));
    assert_eq!(test.audited().await, [receipt]);
}

#[tokio::test(start_paused = true)]
async fn every_refusal_of_a_known_caller_has_a_receipt() {
    let test = TestGateway::start();
    test.declare("broken", json!({}), json!({}));
    let (ada, call) = (test.caller(), |params| request("tools/call", params).to_string());
    let mut receipts = Vec::new();
    for (caller, body, status) in [
        (ada.clone(), call(json!({"name": CANARY})), 200),
        (ada.clone(), call(json!({"name": [CANARY]})), 200),
        (ada.clone(), call(json!({"name": "echo", "arguments": CANARY})), 200),
        (ada.at("/mcp/tools/broken"), call(json!({"name": CANARY})), 200),
        (ada.clone(), call(json!(CANARY)), 400),
        (ada.clone(), CANARY.into(), 400),
        (ada.with("mcp-protocol-version", CANARY), call(json!({"name": "echo"})), 400),
        (ada.token("stranger"), call(json!({"name": "echo"})), 403),
        (ada.at("/mcp/tools/absent"), call(json!({"name": "echo"})), 404),
    ] {
        let (got, response) = caller.post(&body).await;
        let receipt = test.receipt(&response);
        assert_eq!((got, &receipt["outcome"], &receipt["copies"]), (status, &json!("refused"), &json!([])), "{body}");
        receipts.push(receipt);
    }
    ada.token("junk").post(call(json!({"name": "echo"}))).await;
    assert!(!test.log().await.contains(CANARY) && !json!(receipts).to_string().contains(CANARY));
    assert_eq!(test.audited().await, receipts);
}

#[tokio::test(start_paused = true)]
async fn a_private_catalogs_tool_is_named_in_the_record_only_if_the_spec_lists_it() {
    let test = TestGateway::start();
    for (spec, label) in [(json!({}), "tools/call"), (json!({"tools": ["echo"]}), "echo")] {
        test.serve("time", spec, Catalog { private: true, ..catalog() });
        test.caller().outcome().await;
        assert_eq!(test.audited().await.pop().unwrap()["tool"], label);
    }
}
