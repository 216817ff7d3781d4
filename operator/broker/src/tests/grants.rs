//! A call runs only with a fresh grant for this broker, revision and policy.

use germline_flow::{Filter, Input};
use germline_protocol::call::{Call, Outcome, Refusal, Subject, framing};
use germline_protocol::copying::Isolation;

use super::harness::{NOW, serve, settle, spec};

#[tokio::test(start_paused = true)]
async fn a_grant_runs_its_call_once() {
    let (node, server) = serve(spec(Isolation::Pod)).await;
    let bytes = framing::write_call(&server.granted("ada", &[], |_| {}));
    let send = || server.send(framing::read_call(&bytes).unwrap()).outcome();
    assert_eq!(tokio::join!(send(), send()), (Ok(Outcome::Ok), Err(Refusal::GrantUsed)));
    assert_eq!(send().await, Err(Refusal::GrantUsed));
    assert_eq!(node.cloner.called().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn no_copy_sees_a_call_whose_grant_is_wrong() {
    let (node, server) = serve(spec(Isolation::Pod)).await;
    type Change = fn(&mut Call);
    let cases: [(Change, Refusal); 5] = [
        (|call| call.grant.expires = NOW, Refusal::GrantExpired),
        (|call| call.grant.broker = "another broker".into(), Refusal::NotServing),
        (|call| call.grant.revision = "another revision".into(), Refusal::NotServing),
        (|call| call.arguments["secret"] = "changed".into(), Refusal::GrantMismatch),
        (|call| call.caller_info.identity = "bob".into(), Refusal::GrantMismatch),
    ];
    for (change, refusal) in cases {
        let mut call = server.granted("ada", &[], |_| {});
        change(&mut call);
        assert_eq!(server.send(call).outcome().await, Err(refusal));
    }
    assert!(node.cloner.called().is_empty());
}

#[test]
fn a_call_with_no_grant_cannot_be_read() {
    let (server, arguments, caller_info, replay, grant) = Default::default();
    let mut json =
        serde_json::to_value(Call { server, subject: Subject::tool("run"), arguments, caller_info, replay, grant })
            .unwrap();
    assert!(serde_json::from_str::<Call>(&json.to_string()).is_ok());
    json.as_object_mut().unwrap().remove("grant");
    assert!(serde_json::from_str::<Call>(&json.to_string()).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_grant_for_an_earlier_policy_is_not_served() {
    let (_, server) = serve(spec(Isolation::Pod)).await;
    let stale = server.granted("ada", &[], |_| {});
    server.edit(|assignment| assignment.germlines[0].policy.input = Input::ALL.into()).await;
    assert_eq!(server.send(stale).outcome().await, Err(Refusal::NotServing));
    server.call("ada", &[]).ok().await;
}

#[tokio::test(start_paused = true)]
async fn a_valid_grant_does_not_make_up_for_a_missing_server_or_a_forbidden_tool() {
    let (node, server) = serve(spec(Isolation::Pod)).await;
    let send = |change: fn(&mut Call)| server.send(server.granted("ada", &[], change)).outcome();
    assert_eq!(send(|call| call.server.name = "other".into()).await, Err(Refusal::NotServing));
    assert_eq!(send(|call| call.subject = Subject::tool("other")).await, Err(Refusal::NotServing));

    server.edit(|assignment| assignment.germlines[0].policy.tools = Filter::new(None, vec!["run".into()])).await;
    settle().await;
    assert!(matches!(send(|_| {}).await, Err(Refusal::Policy(_))));
    assert!(node.broker.node.catalogs.get(&server.id()).unwrap().tools.is_empty());
}
