//! Learns the profiles from their published servers, and tests them with calls that they were not learned from.
//!
//! Each file in `e2e/profiles` has one server's command, a mock of its API, the examples and the held-out calls.

use anyhow::{Context, Result, ensure};
use germline_protocol::recording::{RecordedRequest, StubReply};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::repository;
use crate::servers::IMAGE;
use crate::{MockSink, Received, Reply, TestNamespace, cluster, learn, packages, text, unique};

const INSTALLED_IMAGE: &str = "localhost/germline-test/profiles:1";
const REGISTRY: &str = "packages.corp.example";

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ProfileInput {
    description: String,
    command: Vec<String>,
    /// The same server in [`INSTALLED_IMAGE`].
    installed: Vec<String>,
    #[serde(default)]
    env: serde_json::Map<String, Value>,
    credentials: Vec<String>,
    host: String,
    #[serde(default)]
    replies: Vec<StubReply>,
    calls: Vec<Value>,
    held_out: Vec<Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ProfileRun {
    pub profile: String,
    pub examples: usize,
    pub held_out: usize,
    /// For each held-out call that had a request refused: its tool, and the field or the reason.
    pub refused: Vec<String>,
}

pub fn names() -> Result<Vec<String>> {
    let stem = |entry: std::fs::DirEntry| Some(entry.path().file_stem()?.to_str()?.to_owned());
    let mut names: Vec<_> = std::fs::read_dir(repository("e2e/profiles"))?.flatten().filter_map(stem).collect();
    names.sort();
    Ok(names)
}

fn input(name: &str) -> Result<ProfileInput> {
    let document: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(repository(&format!("e2e/profiles/{name}.yaml")))?)?;
    serde_json::from_str(&document.to_string()).context(name.to_owned())
}

/// Writes `profiles/NAME.yaml`: what `germline learn` prints, with the package's command in place of the installed one.
pub async fn write(name: &str) -> Result<()> {
    let (input, space) = (input(name)?, TestNamespace::new("profile").await?);
    let mut flags =
        vec![format!("--namespace={}", space.name), format!("--name={name}"), format!("--image={INSTALLED_IMAGE}")];
    flags.extend(input.env.iter().map(|(name, value)| format!("--env={name}={}", text(value))));
    flags.extend(input.credentials.iter().map(|credential| format!("--credential={credential}")));
    flags.extend(["--".into()].into_iter().chain(input.installed));
    let examples = json!({"calls": input.calls, "replies": input.replies});
    let learned = learn::learn(&examples, &Vec::from_iter(flags.iter().map(String::as_str))).await?;
    ensure!(learned.is_clean, "{name}: {}", learned.text);

    let (comments, rest) = learned.text.split_once("apiVersion:").context("no object")?;
    let rest = &rest[rest.find("\n  env:").or(rest.find("\n  tools:")).context("no tools")?..];
    let image = if input.command[0] == "npx" { "node:24-slim" } else { "astral/uv:python3.13-trixie-slim" };
    let start = format!(
        "apiVersion: germline.dev/v1alpha1\nkind: GermlineTool\nmetadata:\n  name: {name}\nspec:\n  image: {image}\n  \
         command: [{}]\n  args: {}",
        input.command[0],
        json!(input.command[1..])
    );
    let file = format!("# {}\n{comments}{start}{rest}", input.description);
    Ok(std::fs::write(repository(&format!("profiles/{name}.yaml")), file)?)
}

/// Installs a profile as a user would, and makes its calls. It fails if an example is refused, or if the API gets a
/// request without the real key.
pub async fn test(name: &str) -> Result<ProfileRun> {
    let (input, space, key) = (input(name)?, TestNamespace::new("profile").await?, unique("key"));
    let replies = input.replies.clone();
    let api = MockSink::start(&space, &input.host, move |request| answer(&replies, request)).await?;
    let registry = packages::start_with(&space, REGISTRY, "cache/profiles").await?;
    MockSink::bundle(&space, &[&api, &registry]).await?;

    let variable = |credential: &String| format!("{}={key}", credential.split('=').next().unwrap_or_default());
    let mut line: Vec<_> = input.credentials.iter().map(variable).collect();
    // A user's settings are not the ones that the profile was learned with.
    let own = |value: &Value| text(value).replace("EXAMPLE", "ANOTHER").replace("@example", "@another");
    line.extend(input.env.iter().map(|(name, value)| format!("{name}={}", own(value))));
    line.push(format!("SSL_CERT_FILE={}", cluster::home(&format!("cluster/{}.pem", space.name))?.display()));
    std::fs::write(cluster::home(&format!("cluster/{}.pem", space.name))?, &registry.ca)?;
    let (npm, python) = (registry.url("/npm"), registry.url("/simple"));
    let install = ["germline", "profile", "install", name, "-n", &space.name, "--image", IMAGE, "--ca-bundle=bundle"];
    let sources = ["--npm-registry", &npm, "--python-index", &python];
    cluster::run("env", &Vec::from_iter(line.iter().map(String::as_str).chain(install).chain(sources)), "").await?;

    let (mut caller, mut refused) = (space.caller(name)?, Vec::new());
    for (index, call) in input.calls.iter().chain(&input.held_out).enumerate() {
        let (tool, before) = (text(&call["tool"]), api.received().len());
        let answer = caller.call(&tool, call["arguments"].clone()).await?;
        match answer.meta("denied").get(0).filter(|_| index >= input.calls.len()) {
            Some(denied) => refused.push(format!("{tool}: {}", text(denied.get("field").unwrap_or(&denied["reason"])))),
            None => ensure!(
                answer.outcome() == "ok" && answer.denied().is_empty() && api.received().len() > before,
                "{name} {call}: {answer:?}"
            ),
        }
    }
    let has_key = |request: &Received| {
        let basic = request.header("authorization").strip_prefix("Basic ").unwrap_or_default();
        let basic = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, basic).unwrap_or_default();
        request.bytes().contains(&key) || basic.ends_with(key.as_bytes())
    };
    ensure!(api.received().iter().all(has_key), "{name} sent a request without the key");
    Ok(ProfileRun { profile: name.into(), examples: input.calls.len(), held_out: input.held_out.len(), refused })
}

fn answer(replies: &[StubReply], request: &Received) -> Reply {
    let path = request.target.split('?').next().unwrap_or_default().into();
    let request = RecordedRequest {
        method: request.method.clone(),
        path,
        body: request.body.clone(),
        ..RecordedRequest::default()
    };
    let stub = replies.iter().find(|stub| stub.answers(&request));
    let body = stub.map(|stub| stub.body.clone()).filter(|body| !body.is_null());
    Reply::json(body.unwrap_or(json!({}))).status(stub.and_then(|stub| stub.status).unwrap_or(200))
}
