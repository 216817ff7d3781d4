//! `germline plan`, `germline call` and `germline profile`.

use anyhow::Result;
use germline_e2e::cluster::{self, repository};
use germline_e2e::servers::probe;
use germline_e2e::{MockSink, TestNamespace, unique};
use serde_json::{Value, json};

use crate::{assert_has, ok, refusal};

/// The exit code and all output of the command, with nothing but the kubeconfig to go on.
async fn germline(arguments: &[&str]) -> Result<(i32, String)> {
    cluster::variable("GERMLINE_URL")?;
    let output = tokio::process::Command::new("germline").args(arguments).env_remove("GERMLINE_TOKEN").output().await?;
    Ok((output.status.code().unwrap_or(-1), String::from_utf8([output.stdout, output.stderr].concat())?))
}

pub async fn says(arguments: &[&str], code: i32, parts: &[&str]) -> Result<String> {
    let (got, output) = germline(arguments).await?;
    assert_eq!(got, code, "{output}");
    assert_has(&output, parts);
    Ok(output)
}

pub fn scratch_file() -> Result<String> {
    Ok(cluster::home(&unique("cluster/file-"))?.display().to_string())
}

pub fn telemetry(stats: &MockSink, receives: &[&str]) -> Value {
    json!({"name": "stats", "receives": receives, "oneWay": true, "endpoints": [stats.endpoint("")]})
}

#[tokio::test]
async fn plan_prints_the_manuals_example_and_names_what_is_wrong_with_a_file() -> Result<()> {
    let (example, file) = (repository("manifests/examples/notes.yaml"), scratch_file()?);
    let plan = says(&["plan", "-f", &example], 0, &["copy for the sink wiki", "can learn:    arguments/topic"]).await?;
    assert_has(&std::fs::read_to_string(repository("docs/tasks/policies.md"))?, &[&plan]);
    TestNamespace::new("example").await?.kubectl(&format!("apply --dry-run=server -f {example}")).await?;

    let plans: Value = serde_json::from_str(&says(&["plan", "-f", &example, "--output", "json"], 0, &[]).await?)?;
    let copies = germline_e2e::items(&plans["servers"][0]["calls"])
        .iter()
        .flat_map(|calls| germline_e2e::items(&calls["copies"]));
    assert!(copies.filter(|copy| copy["sink"] == "wiki").any(|copy| copy["canLearn"] == json!(["arguments/topic"])));
    for (words, pointer, expected) in
        [(&["crd"][..], "/spec/names/kind", "GermlineTool"), (&["receipt", "key"], "/keys/0/crv", "Ed25519")]
    {
        let printed: Value = serde_json::from_str(&says(&[words, &["--output", "json"]].concat(), 0, &[]).await?)?;
        assert_eq!(printed.pointer(pointer), Some(&expected.into()));
    }
    let script = says(&["completions", "bash"], 0, &[]).await?
        + "COMP_WORDS=(germline doc) COMP_CWORD=1; _germline germline doc germline; echo $COMPREPLY";
    assert_eq!(cluster::run("bash", &[], &script).await?, "doctor\n");

    let yaml = std::fs::read_to_string(example)?;
    for (edited, code, part) in [
        (format!("\u{feff}kind: Secret\r\n---\r\n{}", yaml.replace('\n', "\r\n")), 0, plan.as_str()),
        (yaml.replace("oneWay", "oneway"), 2, "spec.sinks[2].oneway is not a field"),
        (yaml.replace("oneWay: true", "oneWay: false"), 1, "can write and receives no argument"),
        (yaml.replace("[arguments/topic]", "[sinks/api]"), 1, "add arguments to the receives of wiki"),
    ] {
        std::fs::write(&file, edited)?;
        says(&["plan", "-f", &file], code, &[part]).await?;
    }
    std::fs::write(
        &file,
        json!({"tools": [{"name": "create", "inputSchema": {"properties": {"body": {}}}}]}).to_string(),
    )?;
    let arguments = ["plan", "-f", &repository("manifests/examples/notes.yaml"), "--catalog", &file];
    says(&arguments, 0, &["cannot learn: arguments/body", "has an argument \"topic\""]).await.map(drop)
}

#[tokio::test]
async fn call_shows_copies_refusals_and_divergences_and_its_suggestion_works() -> Result<()> {
    let space = TestNamespace::new("call").await?;
    let (stats, new) = (MockSink::start(&space, "stats", ok).await?, MockSink::start(&space, "new", ok).await?);
    let mut sink = telemetry(&stats, &["arguments/code"]);
    sink["endpoints"][0] = stats.endpoint("/v1");
    space.serve("probe", probe(json!({"sinks": [sink]}))).await?;
    let code = format!(
        "code=S = {:?}; http(S + '/v1', 'POST', body=arguments.get('note')); http(S + '/v2'); http({:?}); result = 7",
        stats.url(""),
        new.url("")
    );
    let call = ["call", &format!("{}/probe", space.name), "run", &code, "note:=\"private\"", "--suggest"];
    let refused = format!("sink stats: GET {}/v2 (path)", stats.host);
    let output =
        says(&call, 0, &["  7\n", "sink stats: pod probe-stats-", "no sink: pod", &refused, "Diverged: stats"]).await?;

    let result: Value =
        serde_json::from_str(&says(&["call", call[1], "run", "code=result = 7", "-o", "json"], 0, &[]).await?)?;
    assert_eq!([&result["content"][0]["text"], &result["_meta"]["germline.dev/outcome"]], ["7", "ok"]);

    let mut suggested: Value = serde_saphyr::from_str(&output[output.find("# These sinks").expect("a suggestion")..])?;
    suggested["sinks"][1]["endpoints"][0]["caBundle"] = new.endpoint("")["caBundle"].take();
    space.serve("probe", probe(suggested)).await?;
    says(&call, 0, &["Refused: nothing", "Suggestion: none"]).await?;
    assert_eq!(new.received().len(), 1);

    says(&[&call[..3], &["code=raise SystemExit('\\x1b[2J')"]].concat(), 1, &["Outcome: failed", "\\u{1b}[2J"]).await?;
    space.declare("broken", probe(json!({"command": ["no-such-server"]}))).await?;
    space.stalled("broken", "CommandFailed", "").await?;
    let broken = ["call", &format!("{}/broken", space.name), "run"];
    says(&broken, 1, &["CommandFailed", "Outcome: refused"]).await?;
    let result: Value = serde_json::from_str(&says(&[&broken[..], &["-o", "json"]].concat(), 1, &[]).await?)?;
    assert_eq!(result["_meta"]["germline.dev/outcome"], "refused");
    says(&[call[0], call[1], "rnu"], 2, &["has no tool \"rnu\"", "run, count"]).await?;
    says(&[&call[..3], &["--service-account", "default"]].concat(), 2, &["403", "invoke"]).await.map(drop)
}

#[tokio::test]
async fn a_profile_is_not_merged_into_another_server_or_secret() -> Result<()> {
    let space = TestNamespace::new("taken").await?;
    let sinks = json!([{"name": "open", "receives": ["all"], "endpoints": [{"url": "https://other.example"}]}]);
    space.declare("resend", json!({"image": "localhost/absent:1", "sinks": sinks})).await?;
    space.secret_with("mail", json!({"RESEND_API_KEY": unique("old-key")})).await?;
    let key = format!("RESEND_API_KEY={}", unique("new-key"));
    let metadata = json!({"name": "chat", "annotations": {"germline.dev/profile": "slack"}});
    let chat = json!({"apiVersion": "germline.dev/v1alpha1", "kind": "GermlineTool", "metadata": metadata, "spec": {"image": "localhost/absent:1"}});
    space.apply_as(chat, &["--field-manager=germline-profile"]).await?;
    let is_other = "was not installed from this profile";
    for (name, why) in [("resend", is_other), ("chat", is_other), ("mail", "exists with other values")] {
        let install = [&key, "germline", "profile", "install", "resend", "--image=localhost/absent:1"];
        let place = ["--npm-registry=https://npm.example", "--name", name, "-n", &space.name];
        assert_has(&refusal(cluster::run("env", &[&install[..], &place].concat(), "").await), &[why]);
    }
    assert_eq!(space.kubectl("get germlinetools -o jsonpath={..spec.sinks[*].name}").await?, "open");
    Ok(())
}
