//! Secrets are found wherever they stand, are never printed, and reach the server as they were written.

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
