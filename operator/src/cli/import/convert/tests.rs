mod secrets;

use super::*;

fn npx(args: &str, env: Value) -> Value {
    json!({"command": "npx", "args": Vec::from_iter(["notes"].into_iter().chain(args.split_whitespace())), "env": env})
}

fn import(server: &Value) -> Result<Imported> {
    convert(&Value::Null, "s", server, "s")
}

fn spec(server: Value) -> Value {
    import(&server).unwrap().spec
}

/// Each credential's variable, with where it goes.
fn deliveries(spec: &Value) -> Value {
    let credentials = spec["sinks"][0]["credentials"].as_array().into_iter().flatten();
    let place = |one: &Value| match one["inject"]["postgres"].is_object() {
        true => "Postgres".into(),
        false => one.get("delivery").unwrap_or(&one["hosts"][0]).clone(),
    };
    credentials.map(|one| (one["env"].as_str().unwrap(), place(one))).collect()
}

#[test]
fn copies_share_a_pod_unless_they_hold_a_real_secret() {
    let isolation = |env: Value| {
        let server = json!({"command": "npx", "args": ["server"], "env": env});
        convert(&Value::Null, "s", &server, "s").unwrap().spec["isolation"].take()
    };
    assert_eq!(isolation(json!({})), "Process");
    assert_eq!(isolation(json!({"DATABASE_URL": "mysql://me:hunter2hunter2@db.example/shop"})), Value::Null);
}

#[test]
fn a_postgres_password_and_an_aws_key_stay_out_of_the_server() {
    let database =
        import(&npx("", json!({"DATABASE_URL": "postgres://me:p%40ss@db.example/shop?sslmode=disable"}))).unwrap();
    assert_eq!(
        database.spec["sinks"][0]["credentials"][0]["inject"],
        json!({"postgres": {"user": "me", "tls": false}})
    );
    assert_eq!((database.secrets[0].1.as_deref(), &database.spec["isolation"]), (Some("p@ss"), &json!("Process")));
    for (endpoint, host) in [(None, "*.amazonaws.com"), (Some("https://s3.corp.example"), "s3.corp.example")] {
        let mut env =
            json!({"AWS_ACCESS_KEY_ID": "AKIAQ7XK2MZ4R8TW1BNC", "AWS_SECRET_ACCESS_KEY": "k7Qx2Mz4R8tW1bNc9Lp3"});
        endpoint.into_iter().for_each(|url| env["AWS_ENDPOINT_URL"] = url.into());
        assert_eq!(deliveries(&spec(npx("", env))), json!({"AWS_ACCESS_KEY_ID": host, "AWS_SECRET_ACCESS_KEY": host}));
    }
}

#[test]
fn a_url_becomes_a_remote_server_with_each_secret_in_its_place() {
    let token = "k7Qx2Mz4R8tW1bNc9Lp3";
    let url = format!("https://mcp.example/api/s/{token}/mcp?api_key={token}");
    let imported = spec(
        json!({"type": "http", "url": url, "headers": {"Authorization": format!("Bearer {token}")}, "disabledTools": ["drop"]}),
    );
    assert_eq!(imported["remote"]["url"], "https://mcp.example/api/s/$(PATH_TOKEN)/mcp?api_key=$(API_KEY)");
    let places =
        Value::from_iter(imported["remote"]["credentials"].as_array().unwrap().iter().map(|one| one["inject"].clone()));
    assert_eq!(places, json!([{"path": "/api/s/{secret}"}, {"query": "api_key"}, {"header": "Authorization"}]));
    assert_eq!(imported["excludeTools"], json!(["drop"]));
    assert!(import(&json!({"url": "https://mcp.example/sse"})).is_err());
}

#[test]
fn wrappers_are_taken_off() {
    for command in [
        json!(["sh", "-c", "export LOG_LEVEL=info; exec npx -y notes --api-key \"$key\""]),
        json!(["/usr/bin/env", "LOG_LEVEL=info", "npx", "-y", "notes", "--api-key", "Winter-Coat-2026"]),
        json!(["cmd.exe", "/d", "/c", "set LOG_LEVEL=info && C:\\node\\npx.cmd -y notes --api-key %KEY%"]),
    ] {
        let imported = spec(json!({"command": command[0], "args": command.as_array().unwrap()[1..]}));
        assert_eq!(
            json!([imported["command"], imported["args"], imported["env"]]),
            json!([["npx"], ["-y", "notes", "--api-key", "$(API_KEY)"], [{"name": "LOG_LEVEL", "value": "info"}]])
        );
    }
}

#[test]
fn what_is_downloaded_is_reached_only_at_the_start() {
    let imported = import(&json!({"command": "npx --registry https://npm.example @team/notes@1.2.3"})).unwrap();
    assert_eq!(imported.launcher.as_ref().unwrap().registry.as_deref(), Some("https://npm.example/"));
    let expected =
        json!({"image": "node:24-slim", "command": ["npx"], "args": ["@team/notes@1.2.3"], "isolation": "Process"});
    assert_eq!(imported.spec, expected);
    let from = "git+https://git.example/team/notes@0123456789abcdef0123456789abcdef01234567";
    let imported =
        spec(json!({"command": "uvx", "args": ["--from", from, "notes"], "env": {"UV_INDEX": "https://more.example"}}));
    assert_eq!(
        imported["startup"]["endpoints"],
        json!([{"url": "https://git.example"}, {"url": "https://more.example"}])
    );
    assert_eq!(json!([imported["args"], imported["sinks"]]), json!([["--from", from, "notes"], null]));
}

#[test]
fn tool_lists_and_timeouts_allow_no_more_than_they_did() {
    for (mut server, expected) in [
        (json!({"disabledTools": ["drop"], "timeout": 300000}), json!([null, ["drop"], "300s"])),
        (json!({"includeTools": ["a", "b"], "excludeTools": ["b"], "timeout": 60}), json!([["a", "b"], ["b"], "60s"])),
        (json!({"enabled_tools": [], "tool_timeout_sec": 1.5, "startup_timeout_sec": 5}), json!([[], null, "1.5s"])),
        (json!({"allowedTools": ["a", "b", "c*", "?"], "tools": ["b", "c*"]}), json!([["b"], null, null])),
        (json!({"includeTools": ["*"], "disabled_tools": ["drop_.*"]}), json!([[], ["drop_*"], null])),
        (json!({"tools": ["*"], "autoApprove": ["a"], "timeout": 1800}), json!([null, null, "1800s"])),
        (json!({"tools": {"a": true, "b": {"enabled": false}}, "timeout": 1800}), json!([null, ["b"], "1.8s"])),
        (
            json!({"default_tools_approval_mode": "prompt", "tools": {"a": {"approval_mode": "approve"}}}),
            json!([null, null, null]),
        ),
        (json!({"toolFilter": {"allow": ["a"], "deny": ["s__b"]}}), json!([["a"], ["b", "s__b"], null])),
    ] {
        server["command"] = "notes".into();
        let imported = spec(server);
        assert_eq!(json!([imported["tools"], imported["excludeTools"], imported["timeout"]]), expected);
    }
    let file = json!({"permissions": {"deny": ["mcp__s__a", "mcp__so__b"]}, "excludeTools": ["c"], "mcp": {"excluded": ["t"]}});
    let server = json!({"command": "notes"});
    assert_eq!(convert(&file, "s", &server, "s").unwrap().spec["excludeTools"], json!(["a", "c"]));
    assert!(convert(&file, "t", &server, "t").is_err());
    for (file, denied) in [
        (json!({"permissions": {"deny": ["mcp__my*"]}}), json!(["*"])),
        (json!({"permissions": {"deny": ["mcp__my_db__drop", "mcp__*__wipe", "mcp__my"]}}), json!(["drop", "wipe"])),
        (json!({"disabledTools": ["drop"]}), json!(["drop"])),
    ] {
        assert_eq!(convert(&file, "my.db", &server, "s").unwrap().spec["excludeTools"], denied);
    }
    assert!(convert(&json!({"deniedMcpServers": [{"serverName": "s"}]}), "s", &server, "s").is_err());
}

#[test]
fn a_server_with_a_restriction_that_cannot_be_carried_over_is_left_out() {
    for (key, value, why) in [
        ("disabledTools", json!("drop"), "not a list"),
        ("disabledTools", json!(["drop_(a|b)"]), "pattern"),
        ("sandboxEnabled", json!(true), "sandboxEnabled"),
        ("readOnly", json!(true), "readOnly"),
        ("tools", json!({"a": "ask"}), "restrict"),
        ("enabled", json!(false), "disabled"),
        ("active", json!(false), "disabled"),
        ("networkAccess", json!(false), "networkAccess"),
    ] {
        let error = import(&json!({"command": "notes", key: value})).err().unwrap();
        assert!(error.to_string().contains(why), "{error}");
    }
}

#[test]
fn the_limits_of_docker_run_are_kept_or_named() {
    let run = |network| {
        let flags = "-m 256m --cpus=0.5 -u 1000:1000 -v /a:/b:ro --pids-limit 9 -e URL=https://a.example";
        import(&json!({"command": format!("docker run --network {network} {flags} notes:1")})).unwrap()
    };
    let (Imported { spec, notes, .. }, control) = (run("none"), run("host").spec);
    assert_eq!(json!([spec["sinks"], control["sinks"][0]["endpoints"]]), json!([null, [{"url": "https://a.example"}]]));
    assert_eq!(spec["resources"], json!({"limits": {"memory": "256Mi", "cpu": "0.5"}}));
    assert_eq!(spec["securityContext"], json!({"runAsUser": 1000, "runAsGroup": 1000}));
    assert!(["readOnly", "--pids-limit"].iter().all(|part| notes.concat().contains(part)), "{notes:?}");
}

#[test]
fn the_arguments_that_name_packages_are_known() {
    for (line, expected) in [
        ("npx -y notes serve", ["notes"].as_slice()),
        ("npx --package=notes@2 notes-server", &["notes@2"]),
        ("uvx -p 3.12 --with extra --from notes notes-server", &["extra", "notes"]),
    ] {
        let imported = convert(&Value::Null, "", &json!({"command": line}), "notes").unwrap();
        assert_eq!(imported.launcher.unwrap().packages, expected);
    }
}

#[test]
fn each_launcher_of_a_package_gets_an_image_that_can_run_it() {
    let uv = |python| format!("astral/uv:python{python}-trixie-slim");
    for (line, image, words) in [
        ("bunx notes", "node:24-slim".into(), json!(["npx", "notes"])),
        ("pnpm dlx notes", "node:24-slim".into(), json!(["npx", "notes"])),
        ("pipx run --spec notes serve", uv("3.13"), json!(["uvx", "--from", "notes", "serve"])),
        ("uv tool run --python=3.12 notes", uv("3.12"), json!(["uvx", "--python", "3.12", "notes"])),
        ("UV_PYTHON=python3.11 uvx notes", uv("3.11"), json!(["uvx", "notes"])),
    ] {
        let Imported { spec, launcher, .. } = import(&json!({"command": line})).unwrap();
        let found = Value::from_iter(["command", "args"].iter().flat_map(|key| spec[key].as_array().unwrap().clone()));
        assert_eq!((&spec["image"], found, launcher.unwrap().packages), (&json!(image), words, vec!["notes".into()]));
    }
    assert!(import(&json!({"command": "uvx -p 3.12.4 notes"})).unwrap().notes.concat().contains("only Python 3.13"));
}

#[test]
fn a_relay_reaches_its_remote_server_as_it_starts() {
    let sink =
        |package| spec(json!({"command": format!("npx -y {package} https://a.example/mcp")}))["startup"]["sink"].take();
    assert_eq!(json!([sink("mcp-remote@latest"), sink("notes")]), json!(["api", null]));
}

#[test]
fn the_path_of_a_key_file_becomes_a_credential_file() {
    for path in ["/Users/me/keys/sa.json", r"C:\keys\shop-402913-9f86d081884c.json", "${HOME}/sa.json"] {
        let Imported { spec, secrets, .. } = import(&npx("", json!({"GOOGLE_APPLICATION_CREDENTIALS": path}))).unwrap();
        let credential = &spec["sinks"][0]["credentials"][0];
        assert!(credential["file"].is_string() && credential["file"] == spec["env"][0]["value"], "{spec}");
        assert_eq!(credential["delivery"], "Plain");
        assert_eq!(secrets, [("GOOGLE_APPLICATION_CREDENTIALS_FILE".into(), None)]);
    }
}

#[test]
fn a_generated_host_is_public_only_in_a_known_cloud() {
    let host = "db.c9akciq32xyz.us-east-1.rds.amazonaws.com";
    let database = spec(npx("", json!({"DATABASE_URL": format!("postgres://app:hunter2@{host}/shop")})));
    assert_eq!(database["sinks"][0]["endpoints"], json!([{"url": format!("tcp://{host}:5432")}]));
    let remote = |domain| import(&json!({"url": format!("https://notes-123456789012.{domain}/mcp")})).is_ok();
    assert_eq!(["us-central1.run.app", "hooks.example", "rerun.app"].map(remote), [true, false, false]);
}

#[test]
fn the_folder_that_a_container_changes_to_is_kept_or_asked_for() {
    let run = |folder| {
        import(&json!({"command": format!("docker run -i notes sh -c 'cd {folder} && node index.js'")})).unwrap()
    };
    assert_eq!(run("/app").spec["workingDir"], "/app");
    assert!(run("app").notes.concat().contains("workingDir"));
}
