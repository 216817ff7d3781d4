use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

/// Servers with a secret at each `§`. A line is arguments of a package, `NAME=value`, or a whole entry.
const FORMS: &str = r#"
§
--verbose §
serve §
-- §
-p§
-p §
-P§
-a §
-k §
-t §
-x§
-u admin:§
-uadmin:§
-password §
-token=§
-Ddb.password=§
--password §
--password -§
--password --§
--password=§
--pin §
--whatever §
--whatever=§
--user admin:§
--login admin/§
--config password=§
--set thing=§
--env API_TOKEN=§
§=§
admin:§@db.example
--header x-api-key:§
--header X-Thing:§
--header=Cookie:sid=§;other=§
-H Authorization:§
-HAuthorization:§
https://me:§@a.example/mcp
https://§@a.example
https://§:@a.example
https://§:x-oauth-basic@a.example
https://me:12/§@a.example
https://me:12#§@a.example
https://me:12?§@a.example
https://a.example/§
https://a.example/mcp/§/sse
https://a.example/?key=§
https://a.example/?k=§&tools=docs
https://a.example/?§
https://a.example/#§
https://a.example/;jsessionid=§
wss://a.example/ws?access_token=§
postgres://me:§@db.example/shop
postgres://db.example/shop?password=§
redis://:§@db.example:6379/0
nats://§@bus.example:4222
mongodb+srv://me:§@db.example/shop
jdbc:mysql://db.example/shop?user=me&password=§
jdbc:sqlserver://db.example;user=sa;password=§
jdbc:oracle:thin:scott/§@db
root:§@tcp(db.example:3306)/shop
--config {"apiKey":"§"}
--config {"jira":{"url":"https://a.example","token":"§"}}
--config {"§":"admin"}
--config {"auth":{"name":"§"}}
--config ["§"]
PASSWORD=§
THING=§
APP_ID=§
X=§
SECRET_NAME=§
TOKEN_FILE=§
PASSWORD=/§
PASSWORD=https://§
API_USER=admin:§
TOKEN=${TOKEN:-§}
AUTH=Bearer §
AUTH=Basic §
DB=Server=db.example;User Id=sa;Password=§
DB=host=db.example user=me password=§
OPTIONS=--password §
WEBHOOK_URL=https://hooks.example/services/§
SENTRY_DSN=https://§@errors.example/1
API_HEADERS={"Authorization":"Bearer §","X-Thing":"§"}
API_HEADERS=Authorization=Bearer §,X-Thing=§
HTTPS_PROXY=http://me:§@proxy.example:3128
NPM_CONFIG_REGISTRY=https://me:§@npm.example
NPM_CONFIG_REGISTRY=https://npm.example/?token=§
{"command": "sh", "args": ["-c", "npx -y notes --api-key §"]}
{"command": "bash", "args": ["-lc", "export A='§' && B=\"§\" exec uvx notes §"]}
{"command": "sh", "args": ["-c", "echo § | notes"]}
{"command": "sh", "args": ["-c", "notes \"$0\"", "§"]}
{"command": "cmd", "args": ["/c", "set A=§&& npx notes §"]}
{"command": "env", "args": ["THING=§", "npx", "notes"]}
{"command": "npx -y notes §"}
{"command": "/opt/bin/notes a/§"}
{"command": "THING=§ notes"}
{"command": "npx", "args": ["--token", "§", "notes"]}
{"command": "npx", "args": ["--unheard-of", "§", "notes"]}
{"command": "npx", "args": ["--//npm.example/:_authToken=§", "notes"]}
{"command": "uvx", "args": ["--from", "git+https://§@git.example/team/notes", "notes"]}
{"command": "uvx", "args": ["--index", "https://me:§@index.example/simple", "notes"]}
{"command": "python", "args": ["-c", "serve('§')"]}
{"command": "docker", "args": ["run", "-e", "THING=§", "-eOTHER=§", "--env=THIRD=§", "--label", "a=§", "image", "§"]}
{"command": "docker", "args": ["run", "--unheard-of", "§", "image"]}
{"command": "docker", "args": ["run", "image", "sh", "-c", "notes --key §"]}
{"command": "notes", "timeout": "x§", "cwd": "§", "headers": {"a": "§"}}
{"url": "https://a.example/?key=§"}
{"url": "https://me:§@a.example/mcp"}
{"url": "https://a.example/mcp", "headers": {"Authorization": "Bearer §", "X-Thing": "§"}}
"#;

fn forms(secret: &str) -> impl Iterator<Item = Value> {
    fn fill(value: &mut Value, secret: &str) {
        match value {
            Value::String(text) => *text = text.replace('§', secret),
            Value::Array(items) => items.iter_mut().for_each(|item| fill(item, secret)),
            Value::Object(fields) => fields.values_mut().for_each(|field| fill(field, secret)),
            _ => {}
        }
    }
    FORMS.trim().lines().map(move |line| {
        let variable =
            line.split_once('=').filter(|(name, _)| name.chars().all(|c| c.is_ascii_uppercase() || c == '_'));
        let mut server = match variable {
            _ if line.starts_with('{') => serde_json::from_str(line).unwrap(),
            Some((name, value)) => npx("", json!({name: value})),
            None => npx(line, json!({})),
        };
        fill(&mut server, secret);
        server
    })
}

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

fn assert_hidden(secret: &str) {
    for server in forms(secret) {
        let printed = match import(&server) {
            Err(error) => format!("{error:#}"),
            Ok(Imported { spec, secrets, notes, launcher }) => {
                for (key, value) in secrets {
                    let is_short = value.is_some_and(|value| value.len() < 8);
                    assert!(
                        !is_short || ["Plain", "Postgres"].iter().any(|way| deliveries(&spec)[&key] == *way),
                        "{server} gave {spec}"
                    );
                }
                format!("{spec} {notes:?} {launcher:?}")
            }
        };
        let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        assert!(letters(&server.to_string()).contains(&letters(secret)), "the control");
        assert!(!letters(&printed).contains(&letters(secret)), "{server} printed {printed}");
    }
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
fn no_form_of_password_is_printed() {
    let secrets =
        ["swordfish", "Swordfish", "hunter2", "4921", "Winter-Coat-2026", "open sesame", "p@ss/w0rd!", "c2VzYW1lcw=="];
    secrets.into_iter().for_each(assert_hidden);
}

#[test]
fn no_random_password_is_printed_in_any_form() {
    let mut random = StdRng::seed_from_u64(1);
    let letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    let alphabets = [&letters[..26], &letters[52..], letters, &format!("{letters}-_.+/=!@#$%^&*:;,?~ é")]
        .map(|all| Vec::from_iter(all.chars()));
    for alphabet in alphabets.iter().cycle().take(60) {
        let length = random.random_range(8..40);
        assert_hidden(&(0..length).map(|_| *alphabet.choose(&mut random).unwrap()).collect::<String>());
    }
}

#[test]
fn putting_the_secrets_back_gives_the_arguments_and_variables_of_the_file() {
    let secret = "Winter-Coat-2026";
    let is_kept = |server: &Value| {
        server["args"][0] == "notes" && !["PROXY", "NPM", "${"].iter().any(|part| server.to_string().contains(part))
    };
    for server in forms(secret).filter(is_kept) {
        let Imported { spec, secrets, .. } = import(&server).unwrap();
        let expand = |text: &Value| {
            let put = |text: String, (key, value): &(String, Option<String>)| {
                text.replace(&format!("$({key})"), value.as_ref().unwrap())
            };
            secrets.iter().fold(text.as_str().unwrap().into(), put)
        };
        assert_eq!(spec["args"].as_array().unwrap().iter().map(expand).collect::<Value>(), server["args"]);
        for (name, value) in server["env"].as_object().unwrap() {
            assert_eq!(expand(spec["env"][0].get("value").unwrap_or(&format!("$({name})").into())), *value);
        }
    }
}

#[test]
fn settings_stay_as_they_are() {
    let args = "stdio --port 8080 --read-only -t stdio -log-level debug --model=gpt-4o /srv/My.Notes build/index.js \
                https://a.example/api/v4?tools=docs sqlite:///data/notes.db --no-auth --max-tokens 4096";
    let env = json!({
        "TIMEOUT_SECONDS": 300, "AWS_PROFILE": "dev", "AWS_REGION": "eu-west-1", "ENABLED_TOOLS": "search,get_page",
        "TZ": "Europe/Paris", "AUTH_ENABLED": true, "KEY_FILE": "/etc/notes/key.pem", "JIRA_EMAIL": "ada@corp.example",
    });
    let (server, imported) = (npx(args, env.clone()), spec(npx(args, env)));
    assert_eq!((&imported["args"], deliveries(&imported)), (&server["args"], json!({})));
    assert_eq!(imported["env"].as_array().unwrap().len(), 8);
}

#[test]
fn only_the_secret_part_of_a_value_is_replaced_and_it_is_injected_where_it_stood() {
    let args =
        "https://a.example/mcp?tools=docs&key=one%2Bsecret --header x-api-key:two-secret --header Authorization:${A}";
    let Imported { spec, secrets, .. } = import(&npx(args, json!({"A": "Bearer three-secret"}))).unwrap();
    let expected = "https://a.example/mcp?tools=docs&key=$(KEY) --header x-api-key:$(X_API_KEY) --header";
    assert_eq!(spec["args"].as_array().unwrap()[..5], npx(expected, json!({}))["args"].as_array().unwrap()[..]);
    assert_eq!((&spec["args"][5], &spec["env"]), (&json!("Authorization:Bearer $(AUTHORIZATION)"), &Value::Null));
    let credentials = &spec["sinks"][0]["credentials"];
    assert_eq!(
        json!([0, 1, 2].map(|at| &credentials[at]["inject"])),
        json!([{"query": "key"}, {"header": "x-api-key"}, null])
    );
    assert_eq!(deliveries(&spec), json!({"KEY": "a.example", "X_API_KEY": "a.example", "AUTHORIZATION": "a.example"}));
    assert_eq!(
        Vec::from_iter(secrets.into_iter().flat_map(|(_, value)| value)),
        ["one+secret", "two-secret", "three-secret"]
    );
}

#[test]
fn a_token_goes_to_its_own_host_or_to_none() {
    let (token, none) = ("long-enough", "replace-me.invalid");
    let imported = spec(npx(
        "",
        json!({
            "JIRA_URL": "https://one.example", "JIRA_API_TOKEN": token, "WIKI_URL": "https://two.example", "WIKI_TOKEN": token,
            "API_KEY": token, "NPM_TOKEN": token, "HTTPS_PROXY": "http://proxy.example", "MY_PROXY": "http://proxy.example",
            "PGHOST": "db.example", "PGPASSWORD": "short", "SIGNING_KEY": token,
        }),
    ));
    assert_eq!(
        deliveries(&imported),
        json!({"JIRA_API_TOKEN": "one.example", "WIKI_TOKEN": "two.example", "API_KEY": none, "NPM_TOKEN": none, "PGPASSWORD": "Plain", "SIGNING_KEY": none})
    );
    assert_eq!(imported["startup"], json!({"sink": "api"}));
    let urls = ["https://one.example", "https://replace-me.invalid", "https://two.example", "tcp://db.example:5432"];
    assert_eq!(imported["sinks"][0]["endpoints"], json!(urls.map(|url| json!({"url": url}))));
    for (env, expected) in [
        (json!({"A_TOKEN": token, "B_URL": "https://b.example"}), none),
        (json!({"A_TOKEN": token, "A_URL": "https://b.example", "C_URL": "https://b.example:8443"}), none),
        (json!({"A_TOKEN": token, "A_URL": "https://b.example", "A_AUTH_URL": "https://c.example"}), none),
        (json!({"A_TOKEN": token, "URL": "https://a.b.example"}), none),
        (json!({"A_TOKEN": token, "URL": "https://api.a.example"}), "api.a.example"),
        (json!({"A_PASSWORD": "short", "A_URL": "https://b.example"}), "Plain"),
        (json!({"THING": "Winter-Coat-2026", "A_URL": "https://b.example"}), none),
        (json!({"PROJECT_ID": "Winter-Coat-2026", "A_URL": "https://b.example"}), "Plain"),
        (json!({"SESSION_ID": token, "A_URL": "https://b.example"}), none),
        (json!({"API_KEY": token, "URL": "postgres://db.example"}), none),
        (json!({"PASSWORD": token, "URL": "postgres://db.example"}), "Plain"),
        (json!({"A_PRIVATE_TOKEN": token}), none),
        (json!({"A_PASSWORD": "short", "A_URL": "https://b.example", "C_URL": "https://c.example"}), "b.example"),
    ] {
        let key = env.as_object().unwrap().keys().next().unwrap();
        assert_eq!(deliveries(&spec(npx("", env.clone())))[key], expected, "{env}");
    }
}

#[test]
fn a_value_of_very_many_parts_is_hidden_or_refused() {
    assert_eq!(import(&npx(&"path=".repeat(50_000), json!({}))).unwrap().secrets.len(), 1);
    let error = import(&npx(&format!("https://a.example/?{}key=a", "key=a&".repeat(5_000)), json!({}))).err().unwrap();
    assert!(error.to_string().contains("more than 8"), "{error}");
}

#[test]
fn a_reference_is_not_stored_as_the_secret() {
    for (value, is_stored) in [
        ("$A_TOKEN", false),
        ("${input:a}", false),
        ("%A_TOKEN%", false),
        ("Bearer $TOKEN", false),
        ("$uper-$ecret", true),
    ] {
        assert_eq!(import(&npx("", json!({"A_TOKEN": value}))).unwrap().secrets[0].1.is_some(), is_stored, "{value}");
    }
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
