//! A server's questions to the caller.

use anyhow::{Context, Result};
use germline_e2e::servers::{conformant, with};
use germline_e2e::{CopyMode, MockSink, TestClient, TestNamespace, ToolResult, in_modes, items};
use serde_json::{Value, json};

use crate::{assert_has, ok, refusal};

const TWO_ROUNDS: &str = "test_input_required_result_multi_round";

fn all() -> Value {
    json!({"elicitation": {}, "sampling": {}})
}

/// The retry of a call whose result asked for input, with the same answer to each request.
fn retry(tool: &str, asked: &Value, answer: Value) -> Value {
    let responses: Value =
        asked["inputRequests"].as_object().into_iter().flatten().map(|(key, _)| (key, answer.clone())).collect();
    json!({"name": tool, "arguments": {}, "requestState": asked["requestState"], "inputResponses": responses})
}

async fn converses(space: &TestNamespace, caller: TestClient, stranger: &str) -> Result<()> {
    let mut new = caller.again().stateless(all());
    let first = new.call(TWO_ROUNDS, json!({})).await?.0;
    assert_eq!(first["resultType"], "input_required");
    let answer = retry(TWO_ROUNDS, &first, json!({"said": 1}));
    for (mut thief, params) in [
        (new.again().token(stranger), answer.clone()),
        (new.again(), with(answer.clone(), json!({"arguments": {"other": 1}}))),
        (new.again(), with(answer.clone(), json!({"name": "tell"}))),
    ] {
        assert_has(&refusal(thief.request("tools/call", params).await), &["-32602", "requestState"]);
    }
    let second = new.request("tools/call", answer.clone()).await?;
    assert_has(&refusal(new.request("tools/call", answer).await), &["-32602", "requestState"]);
    let last = ToolResult(new.request("tools/call", retry(TWO_ROUNDS, &second, json!({"said": 2}))).await?);
    assert_eq!(last.json()?, json!([{"step1": {"said": 1}}, {"step2": {"said": 2}}]));
    space.gone(&last.pod()).await?;

    let mut old = caller.session(all()).await?;
    let mut events = old.begin("tools/call", json!({"name": TWO_ROUNDS})).await?;
    for (method, said) in [("elicitation/create", 1), ("sampling/createMessage", 2)] {
        let question = events.next().await?.context("no question")?;
        assert_eq!(question["method"], method);
        let response = json!({"jsonrpc": "2.0", "id": question["id"], "result": {"said": said}});
        let statuses = [
            old.again().token(stranger).post(&response).await?.0,
            old.again().post(&response).await?.0,
            old.again().post(&response).await?.0,
        ];
        assert_eq!(statuses, [400, 202, 400]);
    }
    assert_eq!(ToolResult(events.all().await?[0]["result"].clone()).json()?, last.json()?);
    Ok(())
}

#[tokio::test]
async fn a_copy_waits_for_its_own_caller_in_every_mix_of_eras_and_each_handle_works_once() -> Result<()> {
    let space = TestNamespace::new("rounds").await?;
    let serve = |era| space.serve(era, conformant(era, json!({"timeout": "5s"})));
    let (old, new, stranger) = tokio::try_join!(serve("old"), serve("new"), space.account("stranger"))?;
    tokio::try_join!(converses(&space, old, &stranger), converses(&space, new, &stranger)).map(drop)
}

in_modes!(an_answer_reaches_only_sinks_that_receive_all_and_only_what_the_spec_allows_is_asked: PROCESS_FORK, POD_RESTORE);
async fn an_answer_reaches_only_sinks_that_receive_all_and_only_what_the_spec_allows_is_asked(
    mode: CopyMode,
) -> Result<()> {
    let space = TestNamespace::of(mode, "answers").await?;
    let host = |name| MockSink::start(&space, name, ok);
    let (first, second, some) = tokio::try_join!(host("first"), host("second"), host("some"))?;
    let sink = |name: &str, host: &MockSink, receives: &str| json!({"name": name, "tools": ["tell"], "receives": [receives], "endpoints": [host.endpoint("")]});
    let sinks = [sink("first", &first, "all"), sink("second", &second, "all"), sink("some", &some, "arguments")];
    let urls = [&some, &first, &second].map(|host| host.url("/")).join(" ");
    let env = json!([{"name": "URLS", "value": urls}]);
    let spec = conformant(
        "old",
        json!({"sinks": sinks, "env": env, "input": ["elicitation"], "tools": ["tell", "test_sampling"]}),
    );
    let mut caller = space.serve("old", spec).await?.stateless(all());

    let asked = caller.call("tell", json!({})).await?.0;
    assert_eq!(asked["inputRequests"].as_object().map(|requests| requests.len()), Some(1));
    let answer = ToolResult(caller.request("tools/call", retry("tell", &asked, json!({"name": "private"}))).await?);
    assert_eq!((answer.json()?, items(answer.meta("copies")).len()), (json!({"name": "private"}), 3));
    let told = [&first, &second, &some]
        .map(|host| host.received().iter().map(|request| request.bytes().contains("private")).collect::<Vec<_>>());
    assert_eq!((told, answer.meta("diverged")), ([vec![true], vec![true], vec![false]], &json!(["some"])));

    assert_has(&caller.call("test_sampling", json!({"prompt": "?"})).await?.text(), &["spec.input"]);
    Ok(())
}
