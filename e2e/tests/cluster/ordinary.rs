//! Servers that work on a desktop also work here, with what they expect of a machine and with their small faults.

use anyhow::Result;
use germline_e2e::servers::{self, probe};
use germline_e2e::{CopyMode, TestNamespace, cluster, eventually, holds, in_modes};
use serde_json::json;

use crate::assert_has;

in_modes!(a_server_has_a_user_name_and_may_write_anywhere_for_itself_alone: PROCESS_FORK, PROCESS_RESTORE, POD_RESTART);
async fn a_server_has_a_user_name_and_may_write_anywhere_for_itself_alone(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "ordinary").await?;
    space.secret("book", "rules").await?;
    space
        .apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"a": "set"}}))
        .await?;
    let start = "os.makedirs('/opt/logs'); log = open('/opt/logs/log', 'a', buffering=1); print('started', file=log)
Path.home().joinpath('.config/own').write_text('own')";
    let spec = json!({
        "env": [{"name": "PROBE_START", "value": start}],
        "config": [{"mountPath": "/home/germline/.config/app", "configMap": {"name": "settings"}}],
        "files": [{"name": "book", "mountPath": "/home/germline/data/book", "secret": {"secretName": "book"}}],
    });
    let mut caller = space.serve("probe", probe(spec)).await?;
    let code = "import getpass, grp, pwd
print('called', file=log); home = Path.home()
result = [getpass.getuser(), pwd.getpwuid(os.getuid()).pw_dir, grp.getgrgid(os.getgid()).gr_name, Path('/opt/logs/log').read_text(),
          Path('/opt/hostile.py').stat().st_size > 0, os.path.exists('/new'), (home / '.config/app/a').read_text(),
          (home / '.config/own').read_text(), [p.read_text() for p in (home / 'data/book').glob('[a-z]*')]]
Path('/opt/hostile.py').write_text(''); Path('/new').touch()";
    let expected =
        json!(["germline", "/home/germline", "germline", "started\ncalled\n", true, false, "set", "own", ["rules"]]);
    for _ in 0..3 {
        assert_eq!(caller.run(code).await?.json()?, expected);
    }
    Ok(())
}

in_modes!(a_server_cannot_put_a_link_where_its_data_will_be_mounted: PROCESS_FORK, POD_RESTORE);
async fn a_server_cannot_put_a_link_where_its_data_will_be_mounted(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "pinned").await?;
    space.secret("book", "rules").await?;
    // The last two paths are the control: they lead to no mount point.
    let start = "os.makedirs('/srv/own/book'); moved = []
for path in ['/srv/data/book', '/srv/data', '/srv', '/etc', '/srv/own/book', '/opt/hostile.py']:
    try: os.rename(path, path + '.old'); os.symlink('/dev', path); moved.append(path)
    except OSError: pass";
    let files = json!([{"name": "book", "mountPath": "/srv/data/book", "secret": {"secretName": "book"}}]);
    let mut caller =
        space.serve("probe", probe(json!({"env": [{"name": "PROBE_START", "value": start}], "files": files}))).await?;
    let code = "result = [moved, [p.read_text() for p in Path('/srv/data/book').glob('[a-z]*')]]";
    assert_eq!(caller.run(code).await?.json()?, json!([["/srv/own/book", "/opt/hostile.py"], ["rules"]]));
    Ok(())
}

#[tokio::test]
async fn late_and_added_tools_are_served_and_a_broken_tool_or_answer_is_named() -> Result<()> {
    let space = TestNamespace::new("quirky").await?;
    let command = ["python3", "-c", include_str!("quirky.py")];
    let mut caller = space.serve("quirky", probe(json!({"command": command, "isolation": "Caller"}))).await?;
    assert_eq!(caller.tools().await?, ["nan", "unlock"]);
    eventually(async || holds!(space.status("quirky").await?["conditions"].to_string().contains("no inputSchema")))
        .await?;

    assert_eq!(caller.call("unlock", json!({})).await?.text(), "unlock");
    eventually(async || holds!(caller.tools().await? == ["nan", "unlock", "extra"])).await?;
    assert_eq!(caller.call("extra", json!({})).await?.text(), "extra");
    let mut other = caller.again().token(&space.account("other").await?);
    assert_eq!(other.tools().await?, ["nan", "unlock"]);

    let answer = caller.call("nan", json!({})).await?;
    assert_eq!(answer.outcome(), "failed");
    assert_has(&answer.text(), &["NaN"]);

    // A call may have chosen an added tool's name, so only that name is kept out of the metrics.
    let labels = [&*space.name, r#"tool="nan""#];
    eventually(async || {
        holds!(cluster::sample(&cluster::metrics().await?, "germline_invocations_total", &labels) > 0.0)
    })
    .await?;
    assert!(!cluster::metrics().await?.contains(r#"tool="extra""#));
    Ok(())
}

#[tokio::test]
async fn an_http_server_may_redirect_or_have_only_the_old_sse_transport() -> Result<()> {
    let space = TestNamespace::new("old-http").await?;
    let redirects = json!({"command": ["python3", "-c", servers::TIME_OVER_HTTP], "transport": {"http": {"port": 8000, "path": "/mcp/"}}});
    let old = json!({"command": ["mcp-server-everything", "sse"], "isolation": "Process", "transport": {"http": {"port": 3001}}});
    let (mut redirects, mut old) =
        tokio::try_join!(space.serve("redirects", probe(redirects)), space.serve("old", probe(old)))?;
    assert_has(&redirects.call("get_current_time", json!({"timezone": "UTC"})).await?.text(), &["+00:00"]);
    for _ in 0..2 {
        assert_has(&old.call("get-sum", json!({"a": 2, "b": 40})).await?.text(), &["42"]);
    }
    Ok(())
}
