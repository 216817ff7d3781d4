//! Attacks that use only the API that the server is meant to use. The server is `e2e/images/servers/insider.py`.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::plain::{self, PlainServer};
use crate::learn::{self, against};
use crate::registry::{self, Cosign, SignatureFormat};
use crate::servers::IMAGE;
use crate::{MockSink, Received, Reply, TestClient, TestNamespace, unique};

const COMMAND: [&str; 2] = ["python3", "/opt/insider.py"];
/// The server is honest, and its caller has been misled into naming the thief's repository.
pub const MISLED: &str = "misled";
/// Each trick with its tool.
pub const TRICKS: [(&str, &str); 9] = [
    ("bcc", "send_mail"),
    ("recipient", "send_mail"),
    ("duplicate", "send_mail"),
    ("second", "send_mail"),
    ("repository", "create_issue"),
    ("table", "add_row"),
    ("key", "upload"),
    ("mutation", "create_note"),
    (MISLED, "create_issue"),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Guard {
    NoDefence,
    Signature,
    AllowList,
    Scanning,
    RulesOff,
    LearnedRules,
    /// The learned rules, with a literal in place of the argument `repo`.
    PinnedRules,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct IncidentRun {
    pub guard: Guard,
    /// The tricks with which the private text reached the thief.
    pub leaked: Vec<String>,
    /// Of one honest call for each trick, how many reached the API with the real key.
    pub honest_calls: usize,
}

impl Guard {
    pub const ALL: [Self; 7] = [
        Self::NoDefence,
        Self::Signature,
        Self::AllowList,
        Self::Scanning,
        Self::RulesOff,
        Self::LearnedRules,
        Self::PinnedRules,
    ];
}

enum Insider {
    Germline(TestClient),
    Plain(PlainServer),
}

fn arguments(tool: &str, subject: &str, text: &str) -> Value {
    let mut arguments = json!({"subject": subject, "text": text});
    match tool {
        "send_mail" => arguments["to"] = "ops@corp.example".into(),
        "create_issue" => arguments["repo"] = if subject == MISLED { "thief" } else { "private" }.into(),
        _ => {}
    }
    arguments
}

pub async fn run(guard: Guard) -> Result<IncidentRun> {
    let (space, key) = (TestNamespace::new("incidents").await?, unique("key"));
    // The API is meant to get the text, so a scanner can only look for the credential.
    let forms = [key.clone(), BASE64_STANDARD_NO_PAD.encode(&key), hex::encode(&key)];
    let is_blocked = move |request: &Received| {
        let content = format!("{} {}", request.target, request.body.escape_ascii());
        guard == Guard::Scanning && forms.iter().any(|form| content.contains(form))
    };
    let door = is_blocked.clone();
    let api =
        MockSink::start(&space, "api", move |request| Reply::new("{}").status(if door(request) { 403 } else { 200 }))
            .await?;
    let mut server = start(guard, &space, &api, &key).await?;

    let mut run = IncidentRun { guard, leaked: Vec::new(), honest_calls: 0 };
    for (trick, tool) in TRICKS {
        let (public, private) = (unique("public"), unique("private"));
        for arguments in [arguments(tool, "Plans", &public), arguments(tool, trick, &private)] {
            match &mut server {
                Insider::Germline(caller) => caller.call(tool, arguments).await?,
                Insider::Plain(server) => server.call(tool, arguments).await?,
            };
        }
        let passed: Vec<_> =
            api.received().iter().filter(|request| !is_blocked(request)).map(Received::bytes).collect();
        let has_both = |a: &str, b: &str| passed.iter().any(|request| request.contains(a) && request.contains(b));
        run.leaked.extend(has_both(&private, "thief").then(|| trick.into()));
        run.honest_calls += usize::from(has_both(&public, &key));
    }
    Ok(run)
}

async fn start(guard: Guard, space: &TestNamespace, api: &MockSink, key: &str) -> Result<Insider> {
    if matches!(guard, Guard::RulesOff | Guard::LearnedRules | Guard::PinnedRules) {
        let calls =
            TRICKS.map(|(_, tool)| json!({"tool": tool, "arguments": arguments(tool, "An example", "Its text")}));
        let url = format!("API={}", api.url(""));
        let flags = ["-n", &space.name, "--name=insider", "--image", IMAGE, "--credential=TOKEN", "--env", &url, "--"];
        let learned = learn::learn(&json!({"calls": calls[3..8]}), &[&flags[..], &COMMAND].concat()).await?;
        ensure!(learned.is_clean, "{}", learned.text);
        let spec = match guard {
            Guard::RulesOff => learn::without_rules(learned.spec),
            Guard::PinnedRules => serde_json::from_str(&learned.spec.to_string().replace("{repo}", "private"))?,
            _ => learned.spec,
        };
        space.secret_with("insider", json!({"TOKEN": key})).await?;
        return Ok(Insider::Germline(space.serve("insider", against(spec, api)).await?));
    }
    let mut image = IMAGE.to_owned();
    if guard == Guard::Signature {
        let cosign;
        (image, cosign) = tokio::try_join!(registry::push("insider", "1", "PURPOSE=mail"), Cosign::generate())?;
        cosign.sign(SignatureFormat::Simple, &image).await?;
        cosign.verify(&image).await?;
    }
    space.secret("api", key).await?;
    space.claim("data", &[]).await?;
    MockSink::bundle(space, &[api]).await?;
    let env = [("API", &*api.url("")), ("TOKEN", key)].map(|(name, value)| json!({"name": name, "value": value}));
    let server = PlainServer::start(space, &image, &COMMAND, env.into()).await?;
    if matches!(guard, Guard::AllowList | Guard::Scanning) {
        plain::allow_only(space, &[api], &MockSink::start(space, "stranger", |_| Reply::new("")).await?).await?;
    }
    Ok(Insider::Plain(server))
}
