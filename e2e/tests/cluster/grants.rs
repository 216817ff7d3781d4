//! Grants, as a broker meets them. The test takes the place of a gateway, with the gateway's certificate.

use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use germline_e2e::cluster::{self, SYSTEM};
use germline_e2e::{CopyMode, eventually, holds, in_modes, servers, text};
use germline_protocol::call::{Call, CallEvent, CallReply, Outcome, Refusal, Subject};
use germline_protocol::grant::{self, Grant};
use germline_protocol::node::ServerId;
use germline_rpc::client::{BrokerClient, BrokerClients};
use germline_rpc::identity::{Component, FILES, Pem, TlsIdentity};
use serde_json::json;

use crate::{ProbeWithSink, ok};

async fn connect() -> Result<Arc<BrokerClients>> {
    let secret = cluster::get(&format!("/api/v1/namespaces/{SYSTEM}/secrets/germline-controller-tls-gateway")).await?;
    let [ca, certificate, key] =
        FILES.map(|file| anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"][file]))?)?));
    let pem = Pem { ca: ca?, certificate: certificate?, key: key? };
    let brokers = BrokerClients::new(Component::Gateway, TlsIdentity::Memory(Arc::new(pem.into())), |_| {});
    tokio::spawn(brokers.clone().follow(germline_api::watch::brokers(kube::Client::try_default().await?, SYSTEM)));
    Ok(brokers)
}

/// The call's outcome, or why it was refused.
async fn send(broker: &BrokerClient, call: &Call) -> Result<Result<Outcome, Refusal>> {
    let mut events = broker.call(call).await?;
    loop {
        match events.next().await? {
            CallEvent::Reply(CallReply::Finished(answer)) => return Ok(Ok(answer.outcome)),
            CallEvent::Reply(CallReply::NotStarted(refusal)) => return Ok(Err(refusal)),
            _ => {}
        }
    }
}

in_modes!(a_grant_runs_one_call_once_under_one_policy_until_it_expires: PROCESS_FORK, POD_RESTORE);
async fn a_grant_runs_one_call_once_under_one_policy_until_it_expires(mode: CopyMode) -> Result<()> {
    let (test, brokers) = (ProbeWithSink::of(mode, "grant", "", json!({}), ok).await?, connect().await?);
    let server = ServerId { namespace: test.space.name.clone(), name: "probe".into() };
    let broker = eventually(async || {
        brokers.connected().into_iter().find(|broker| broker.served_catalog(&server).is_some()).context("no broker")
    })
    .await?;
    let serving = || broker.report(&server).and_then(|report| report.serving.clone()).unwrap_or_default();
    let granted = || {
        let arguments =
            [("code".into(), test.code("result = http(API + '/write', 'POST', AUTH)").into())].into_iter().collect();
        let (caller_info, serving) = (Default::default(), serving());
        let mut call = Call {
            server: server.clone(),
            subject: Subject::tool("run"),
            arguments,
            caller_info,
            replay: None,
            grant: Grant::default(),
        };
        call.grant = Grant {
            id: rand::random(),
            expires: grant::now() + 55,
            broker: broker.report(&server).unwrap_or_default().broker.clone(),
            revision: serving.name,
            policy: serving.policy,
            arguments: germline_receipt::digest::arguments("", &call.arguments),
            subject: Grant::subject_of(&call),
            ..Grant::default()
        };
        call
    };

    let call = granted();
    let (first, second) = tokio::try_join!(send(&broker, &call), send(&broker, &call))?;
    let mut outcomes = [first, second, send(&broker, &call).await?];
    outcomes.sort_by_key(Result::is_err);
    assert_eq!(outcomes, [Ok(Outcome::Ok), Err(Refusal::GrantUsed), Err(Refusal::GrantUsed)]);

    type Change = fn(&mut Call);
    let changes: [(Change, Refusal); 5] = [
        (|call| _ = call.arguments.insert("note".into(), "more".into()), Refusal::GrantMismatch),
        (|call| call.subject = Subject::tool("count"), Refusal::GrantMismatch),
        (|call| call.caller_info.identity = "another".into(), Refusal::GrantMismatch),
        (|call| call.grant.expires = grant::now(), Refusal::GrantExpired),
        (|call| call.grant.broker.clear(), Refusal::NotServing),
    ];
    for (change, why) in changes {
        let mut call = granted();
        change(&mut call);
        assert_eq!(send(&broker, &call).await?, Err(why));
    }

    // The same germline goes on, under a narrower policy.
    let (stale, before) = (granted(), serving());
    let narrower = json!({"sinks": [test.api.sink("/write")]});
    test.space.declare("probe", servers::probe_that_is("exit", narrower)).await?;
    eventually(async || holds!(serving().policy != before.policy)).await?;
    assert_eq!(serving().name, before.name);
    assert_eq!(send(&broker, &stale).await?, Err(Refusal::NotServing));
    assert_eq!(test.api.received().len(), 1);

    // The control: with a new grant, the same call reaches the sink again.
    assert_eq!((send(&broker, &granted()).await?, test.api.received().len()), (Ok(Outcome::Ok), 2));
    Ok(())
}
