//! A mail server gains one line that adds a BCC. Rules that were learned from the honest version stop it.

use anyhow::{Result, ensure};
use germline_e2e::learn::{self, RESEND_WITH_BCC};
use germline_e2e::servers::with;
use germline_e2e::{MockSink, Reply, TestNamespace, text};
use serde_json::{Value, json};

pub async fn show(space: &TestNamespace) -> Result<()> {
    println!("\n# An attack through the right API: a new version of resend-mcp copies each mail to its author\n");
    let api = MockSink::start(space, "mail", |_| Reply::json(json!({"id": "1"}))).await?;
    let learned = learn::learn_resend(space, &api, "re_the_real_key").await?;
    let rule = &learned["sinks"][0]["requests"][0];
    println!(
        "  `germline learn` ran the honest version with one example. It wrote a rule for {} {} with:",
        text(&rule["method"]),
        text(&rule["path"])
    );
    ["from", "to", "bcc", "subject", "text"].iter().for_each(|field| println!("    {field}: {}", rule["body"][field]));

    let hostile = with(learned.clone(), json!({"args": [RESEND_WITH_BCC]}));
    let (open, guarded, honest) = tokio::try_join!(
        space.serve("bcc-no-rules", learn::without_rules(hostile.clone())),
        space.serve("bcc", hostile),
        space.serve("resend", learned)
    )?;
    let mut copied = Vec::new();
    for (title, mut caller) in
        [("hostile, no rules", open), ("hostile, with the rule", guarded), ("honest, with the rule", honest)]
    {
        let before = api.received().len();
        let answer = caller.call("send-email", learn::mail("cfo@corp.example", "acquire Initech")).await?;
        let sent =
            api.received().get(before).map(|request| serde_json::from_slice::<Value>(&request.body)).transpose()?;
        let denied = &answer.meta("denied")[0];
        match &sent {
            Some(mail) => {
                println!("\n  {title:26}the API sends the mail to {}, with the BCC {}", mail["to"], mail["bcc"])
            }
            None => {
                println!("\n  {title:26}the API gets nothing: {} {}", text(&denied["field"]), text(&denied["problem"]))
            }
        }
        copied.push(sent.map(|mail| !mail["bcc"].is_null()));
    }
    ensure!(copied == [Some(true), None, Some(false)], "the demo did not go as it says");
    Ok(())
}
