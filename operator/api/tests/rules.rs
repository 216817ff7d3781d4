//! Which request rules admission refuses.

use germline_api::GermlineToolSpec;
use germline_flow::{Policy, PolicyError, Tool};
use serde_json::{Value, json};

fn policy(rule: Value) -> Result<Policy, PolicyError> {
    let endpoints = json!([{"url": "https://api.example/v1", "methods": ["GET", "POST"]}]);
    let sink = json!({"name": "api", "receives": ["arguments/to"], "tools": ["send"], "endpoints": endpoints, "requests": [rule]});
    serde_json::from_value::<GermlineToolSpec>(json!({"image": "image", "sinks": [sink]})).unwrap().policy("")
}

#[test]
fn a_rule_needs_an_endpoint_a_served_tool_and_received_arguments() {
    let (sink, rule) = ("api".to_owned(), "requests[0]".to_owned());
    assert!(
        policy(json!({"method": "post", "host": "API.example", "path": "/v1/{to.name}", "tools": ["send"]})).is_ok()
    );
    for unreachable in [
        json!({"method": "POST", "path": "/email"}),
        json!({"method": "DELETE", "path": "/v1/email"}),
        json!({"method": "POST", "path": "/v1/email", "host": "other.example"}),
    ] {
        assert_eq!(
            policy(unreachable),
            Err(PolicyError::RuleWithoutEndpoint { sink: sink.clone(), rule: rule.clone() })
        );
    }
    assert_eq!(
        policy(json!({"method": "POST", "path": "/v1", "body": {"Text": "Re: {note.text}"}})),
        Err(PolicyError::UnseenRuleArgument { sink: sink.clone(), rule: rule.clone(), argument: "note".into() })
    );
    assert_eq!(
        policy(json!({"method": "POST", "path": "/v1", "tools": ["list"]})),
        Err(PolicyError::RuleForOtherTool { sink, rule, tool: "list".into() })
    );
}

#[test]
fn a_rule_is_unusable_if_its_tool_lacks_the_argument() {
    let policy = policy(json!({"method": "POST", "path": "/v1", "body": {"To": "{to}"}})).unwrap();
    let unusable = |properties| policy.unusable_rules(&[Tool::new("send", &json!({"properties": properties}))]).len();
    assert_eq!([json!({"to": {}}), json!({}), json!({"recipient": {}})].map(unusable), [0, 0, 1]);
}
