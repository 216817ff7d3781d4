//! Forks of servers that have a launcher above them, or that listen for HTTP.

use anyhow::Result;
use germline_e2e::servers::{self, GRAFANA_IMAGE, IMAGE, probe};
use germline_e2e::{CopyMode, TestNamespace, eventually, holds, node, text};
use serde_json::json;

use crate::assert_has;

#[tokio::test]
async fn a_fork_under_two_shells_keeps_its_ids_and_its_exit_code_and_its_waiters_hold_nothing() -> Result<()> {
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "shells").await?;
    let command = ["sh", "-c", "sleep 0; sh -c 'python3 /opt/probe.py; exit'; exit"];
    let start = json!([{"name": "PROBE_START", "value": "ids = [os.getpid(), os.getppid(), os.getsid(0)]"}]);
    let mut caller = space.serve("probe", probe(json!({"command": command, "env": start}))).await?;
    for _ in 0..2 {
        let code = "result = [ids, [os.getpid(), os.getppid(), os.getsid(0)], count()['memory'], os.system('true')]";
        assert_eq!(caller.run(code).await?.json()?, json!([[4, 3, 1], [4, 3, 1], 1, 0]));
    }
    assert_has(&caller.run("os._exit(7)").await?.text(), &["exited with code 7"]);

    let pod = space.pods("probe", "copy").await?.remove(0);
    let is_copy = |process: &node::HostProcess| {
        process.command().starts_with("python3") && process.field("status", "TracerPid") == "0"
    };
    let describe = |process: node::HostProcess| {
        let descriptors = std::fs::read_dir(process.0.join("fd")).map_or(0, Iterator::count);
        (descriptors > 0, ["CapPrm", "CapBnd", "Seccomp"].map(|field| process.field("status", field)))
    };
    // A copy that is still being made has more.
    eventually(async || {
        let copies: Vec<_> = node::processes(&pod).into_iter().filter(is_copy).map(describe).collect();
        let confined = ["0000000000000000", "0000000000000000", "2"];
        let servers = copies.iter().filter(|(has_descriptors, _)| *has_descriptors).count();
        holds!(
            servers > 0 && copies.len() == 3 * servers && copies.iter().all(|(_, fields)| *fields == confined),
            "{copies:?}"
        )
    })
    .await
}

#[tokio::test]
async fn a_shell_that_saves_something_after_the_server_is_not_left_behind() -> Result<()> {
    let space = TestNamespace::new("saving").await?;
    let folder = space.claim_as("state", "ReadWriteOnce").await?;
    let volumes = json!([{"mountPath": "/state", "persistentVolumeClaim": {"claimName": "state"}}]);
    let spec = json!({
        "isolation": "Process",
        "command": ["sh", "-c", "python3 /opt/probe.py; cp /tmp/draft /state/saved"],
        "sinks": [{"name": "store", "receives": ["all"], "volumes": volumes}],
    });
    space.serve("probe", probe(spec)).await?.run("Path('/tmp/draft').write_text('kept')").await?.json()?;
    assert_has(
        &text(&space.status("probe").await?["copyMethodReason"]),
        &["cannot be forked", "a shell that may go on"],
    );
    eventually(async || holds!(std::fs::read_to_string(folder.join("saved"))? == "kept")).await
}

#[tokio::test]
async fn published_servers_that_listen_for_http_are_forked() -> Result<()> {
    let space = TestNamespace::new("listening").await?;
    let link = json!({"resourceType": "dashboard", "dashboardUid": "abc"});
    let cases = [
        (
            "python",
            IMAGE,
            ["python3", "-c", servers::TIME_OVER_HTTP],
            8000,
            ("get_current_time", json!({"timezone": "UTC"}), "+00:00"),
        ),
        (
            "node",
            IMAGE,
            ["env", "mcp-server-everything", "streamableHttp"],
            3001,
            ("get-sum", json!({"a": 2, "b": 40}), "42"),
        ),
        ("go", GRAFANA_IMAGE, ["/mcp-grafana", "-t", "streamable-http"], 8000, ("generate_deeplink", link, "/d/abc")),
    ];
    let check = async |(name, image, command, port, (tool, arguments, expected)): (
        &str,
        &str,
        [&str; 3],
        u16,
        (&str, serde_json::Value, &str),
    )| {
        let spec =
            json!({"image": image, "command": command, "isolation": "Process", "transport": {"http": {"port": port}}});
        let mut caller = space.serve(name, spec).await?;
        // More calls than there are ready copies, so that some get a fork that was not warmed up.
        for _ in 0..4 {
            let answer = caller.call(tool, arguments.clone()).await?;
            assert_has(&answer.text(), &[expected]);
            assert_eq!(answer.meta("copies")[0]["method"], "Fork", "{}", space.status(name).await?);
        }
        anyhow::Ok(())
    };
    futures::future::try_join_all(cases.map(check)).await.map(drop)
}
