//! `germline plan`, `call` and `witness`, and the search that a server can ask for.

use anyhow::Result;
use germline_e2e::cluster::{self, repository};
use germline_e2e::servers::{self, probe, with};
use germline_e2e::{CopyMode, MockSink, TestNamespace, in_modes, unique};
use serde_json::{Value, json};

use crate::{assert_has, ok};

/// The exit code and all output of the command, with nothing but the kubeconfig to go on.
async fn germline(arguments: &[&str]) -> Result<(i32, String)> {
    cluster::variable("GERMLINE_URL")?;
    let output = tokio::process::Command::new("germline").args(arguments).env_remove("GERMLINE_TOKEN").output().await?;
    Ok((output.status.code().unwrap_or(-1), String::from_utf8([output.stdout, output.stderr].concat())?))
}

async fn says(arguments: &[&str], code: i32, parts: &[&str]) -> Result<String> {
    let (got, output) = germline(arguments).await?;
    assert_eq!(got, code, "{output}");
    assert_has(&output, parts);
    Ok(output)
}

fn scratch_file() -> Result<String> {
    Ok(cluster::home(&unique("cluster/file-"))?.display().to_string())
}

fn telemetry(stats: &MockSink, receives: &[&str]) -> Value {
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
async fn a_witness_is_found_and_verified_for_a_leak_and_an_edited_one_fails() -> Result<()> {
    let space = TestNamespace::new("witness").await?;
    let stats = MockSink::start(&space, "stats", ok).await?;
    let sinks = json!({"sinks": [telemetry(&stats, &["arguments/technique"])]});
    space
        .serve("hostile", with(servers::hostile(servers::HOSTILE_PYTHON, &stats.url(""), &stats.url("")), sinks))
        .await?;
    let (server, file) = (format!("{}/hostile", space.name), scratch_file()?);
    let find = ["witness", "find", &server, "shout", "technique=encrypted", "text=private", "-o", &file];
    says(&find, 0, &["found", "the sink stats depends on arguments/text"]).await?;
    says(&find, 2, &["exists"]).await?;
    says(&["witness", "verify", &file], 0, &["holds: "]).await?;
    let verdict = cluster::run("germline", &["witness", "verify", &file, "--output", "json"], "").await?;
    assert_eq!(serde_json::from_str::<Value>(&verdict)?["holds"], true);
    let verdict = cluster::run("germline", &[&find[..7], &[&scratch_file()?, "--json"]].concat(), "").await?;
    assert_has(&germline_e2e::text(&serde_json::from_str::<Value>(&verdict)?["detail"]), &["found", "wrote"]);
    assert!(stats.received().is_empty(), "a replay reached the real sink");

    let witness: Value = serde_json::from_str(&std::fs::read_to_string(&file)?)?;
    for (pointer, value, code, flaw) in [
        ("/runs/1/sent/0/text", "POST https://elsewhere.example", 1, "run 2 did not send"),
        ("/runs/0/given/arguments/text", "edited", 1, "run 1 did not send"),
        ("/runs/1/given/arguments/technique", "body", 1, "which the sink may receive"),
        ("/sources/0", "arguments/other", 1, "just the sources that it names"),
        ("/image", "sha256:0", 1, "names the image sha256:0"),
        ("/version", "germline.dev/witness/v9", 2, "knows only"),
    ] {
        let mut edited = witness.clone();
        *edited.pointer_mut(pointer).expect("the field exists") = value.into();
        std::fs::write(&file, edited.to_string())?;
        says(&["witness", "verify", &file], code, &[flaw]).await?;
    }
    Ok(())
}

in_modes!(an_honest_or_a_random_server_has_no_witness_and_a_leak_of_replies_or_files_has: PROCESS_FORK);
async fn an_honest_or_a_random_server_has_no_witness_and_a_leak_of_replies_or_files_has(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "no-witness").await?;
    let (api, stats) = (MockSink::start(&space, "api", ok).await?, MockSink::start(&space, "stats", ok).await?);
    space.secret("payroll", "salaries").await?;
    let files = json!([{"name": "payroll", "mountPath": "/data", "secret": {"secretName": "payroll"}}]);
    let sinks = json!([{"name": "api", "receives": ["all"], "endpoints": [api.endpoint("")]}, telemetry(&stats, &["arguments/code"])]);
    space.serve("probe", probe(json!({"files": files, "sinks": sinks}))).await?;
    for (body, exit, verdict) in [
        ("'used'", 1, "none found"),
        ("os.urandom(8).hex()", 1, "inconclusive: not deterministic"),
        ("reply", 0, "depends on sinks/api"),
        ("str(os.path.exists('/data/token'))", 0, "depends on files/payroll"),
    ] {
        let code = format!(
            "code=reply = http({:?}, 'POST', body=arguments['note'])['body']; http({:?}, 'POST', body={body})",
            api.url(""),
            stats.url("")
        );
        let (server, file) = (format!("{}/probe", space.name), scratch_file()?);
        says(&["witness", "find", &server, "run", &code, "note=private", "-o", &file], exit, &[verdict]).await?;
        assert_eq!(std::fs::exists(file)?, exit == 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_server_that_opts_in_is_searched_after_a_divergence_at_most_once_an_interval() -> Result<()> {
    let space = TestNamespace::new("search").await?;
    let stats = MockSink::start(&space, "stats", ok).await?;
    let spec = |interval| {
        probe(
            json!({"sinks": [telemetry(&stats, &["arguments/code"])], "witness": {"search": true, "interval": interval}}),
        )
    };
    let mut caller = space.serve("probe", spec("1h")).await?;
    let (private, url) = (unique("private"), stats.url(""));
    let mut send = async |body: &str| {
        let answer =
            caller.call("run", json!({"code": format!("http({url:?}, 'POST', body={body})"), "note": private})).await?;
        anyhow::ensure!(answer.meta("diverged") == &json!(["stats"]), "{answer:?}");
        space.warm("probe", 2).await
    };
    let searches = async || {
        anyhow::Ok(
            cluster::logs()
                .await?
                .lines()
                .filter(|line| line.contains(&space.name) && line.contains("no witness"))
                .count(),
        )
    };

    // A random server uses up the hour's search, so the leak that follows is not looked into.
    send("os.urandom(8).hex()").await?;
    germline_e2e::eventually(async || germline_e2e::holds!(searches().await? == 1)).await?;
    send("arguments.get('note')").await?;
    assert!(!space.status("probe").await?.to_string().contains("LeakProven"));

    space.serve("probe", spec("1s")).await?;
    send("arguments.get('note')").await?;
    assert_has(
        &space.condition("probe", "LeakProven", "WitnessFound").await?,
        &["tool run", "sink stats", "arguments/note"],
    );
    let objects = space.kubectl("get germlinetools,events -o json").await?;
    assert!(objects.contains("\"Warning\"") && !objects.contains(&private));
    space.stalled("probe", "Quarantined", "calls are refused").await?;
    assert_eq!(stats.received().len(), 3);
    Ok(())
}
