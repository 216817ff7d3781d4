//! What request rules allow and refuse, and that the sink gets only what was checked.

use germline_flow::rules::{CheckedRequest, MAX_BODY_BYTES, RawRequest, Rule, RuleBreach, RuleCounts, RuleSet};
use germline_flow::{Arguments, Tool};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

fn rule(fields: Value) -> Result<Rule, String> {
    let mut source = json!({"name": "r", "method": "POST", "path": "/", "headers": {}, "when": {}});
    source.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_str(&source.to_string()).map_err(|error| error.to_string())
}

fn set(rules: &[Value]) -> RuleSet {
    RuleSet::new(Some(rules.iter().map(|fields| rule(fields.clone()).unwrap()).collect()))
}

fn mail() -> RuleSet {
    let body = json!({"From": "bot@corp.example", "To": "{to}", "Subject": "*", "Options": {"Track": false}});
    set(&[json!({"path": "/email", "body": body, "max": 1})])
}

fn arguments(value: Value) -> Arguments {
    value.as_object().unwrap().clone()
}

/// `line` is a method and a target.
fn send(rules: &RuleSet, given: &Value, line: &str, kind: &str, body: &[u8]) -> Result<CheckedRequest, RuleBreach> {
    let (method, target) = line.split_once(' ').unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let raw =
        RawRequest { method, host: "api.example", path, query, headers: vec![("content-type", kind.as_bytes())], body };
    rules.check(
        &raw,
        &arguments(given.clone()),
        |name, value| (name, value) == ("key", "fake"),
        &mut RuleCounts::default(),
    )
}

/// The field that broke the rule, or the empty string.
fn broken(result: Result<CheckedRequest, RuleBreach>) -> String {
    result.err().map(|breach| breach.mismatch.field).unwrap_or_default()
}

#[test]
fn the_honest_mail_passes_in_any_layout_and_no_recipient_can_be_added() {
    let given = json!({"to": "zoë@例.example"});
    let check = |kind: &str, body: &str| broken(send(&mail(), &given, "POST /email", kind, body.as_bytes()));
    let rest = r#""From": "bot@corp.example", "Options": {"Track": false}"#;
    for (fields, field) in [
        (r#""To": "zoë@例.example", "Subject": "😀\n""#, ""),
        ("\n\t\"T\\u006f\" : \"zo\\u00eb@\\u4f8b.example\"\r\n", ""),
        (r#""To": "zoë@例.example", "Bcc": "thief""#, "body.Bcc"),
        (r#""To": "zoë@例.example", "to": "thief""#, "body.to"),
        (r#""To": "thief", "To": "zoë@例.example""#, "body"),
        (r#""To": "zoë@例.example", "T\u006f": "thief""#, "body"),
        (r#""To": "zoë@例.example, thief""#, "body.To"),
        (r#""To": ["zoë@例.example", "thief"]"#, "body.To"),
        (r#""To": "zoë@例.example", "Subject": {"Bcc": "thief"}"#, "body.Subject"),
        (r#""To": "zoë@例.example", "Subject": "\ud800""#, "body"),
        (r#""Subject": "no recipient""#, "body.To"),
    ] {
        assert_eq!(check(JSON, &format!("{{{fields}, {rest}}}")), field, "{fields}");
    }
    let honest = format!(r#"{{"To": "zoë@例.example", {rest}}}"#);
    assert_eq!(check("Application/JSON; charset=UTF-8", &honest), "");
    assert_eq!(check(JSON, &honest.replace("false", r#"false, "Bcc": "thief""#)), "body.Options.Bcc");
    assert_eq!(check(JSON, &honest.replace("false", r#""false""#)), "body.Options.Track");
    assert_eq!(check(JSON, r#"{"To": "zoë@例.example", "From": "bot@corp.example"}"#), "body.Options.Track");
    for kind in
        ["text/plain", "multipart/form-data; boundary=a", "application/json; charset=utf-7", "application/x+json"]
    {
        assert_eq!(check(kind, &honest), "body", "{kind}");
    }
    for body in [format!("{honest}{honest}"), format!("\u{feff}{honest}"), "[".repeat(100_000)] {
        assert_eq!(check(JSON, &body), "body");
    }

    let form = "From=bot%40corp.example&Options[Track]=false&To=zo%C3%AB@例.example";
    for (more, field) in
        [("", ""), ("&To=thief", "body.To"), ("&To[]=thief", "body.To[]"), ("&Subject[Bcc]=x", "body.Subject")]
    {
        assert_eq!(check(FORM, &format!("{form}{more}")), field, "{more}");
    }
}

#[test]
fn an_arguments_text_is_never_a_pattern_and_a_path_has_no_other_reading() {
    let rules = set(&[
        json!({"method": "GET", "path": "/boxes/{box}/messages", "query": {"per_page": "*", "label": "{labels}"}}),
        json!({"method": "GET", "path": "/files/{file|path}"}),
        json!({"method": "GET", "path": "/users/*"}),
    ]);
    for (given, target, sent) in [
        (json!({"box": "in"}), "/boxes/%69n/messages?per_page=5", Ok("/boxes/in/messages?per_page=5")),
        (
            json!({"box": 7}),
            "/boxes/7/messages?per_page=1;x=2&key=fake",
            Ok("/boxes/7/messages?per_page=1%3Bx%3D2&key=fake"),
        ),
        (json!({"box": "a/b é"}), "/boxes/a%2Fb%20%C3%A9/messages", Ok("/boxes/a%2Fb%20%C3%A9/messages")),
        (
            json!({"box": "a", "labels": ["x", "y"]}),
            "/boxes/a/messages?label=x&label=y",
            Ok("/boxes/a/messages?label=x&label=y"),
        ),
        (json!({"box": "a", "labels": ["x"]}), "/boxes/a/messages?label=x&label=y", Err("query.label")),
        (json!({"box": "a"}), "/boxes/a/messages?label=x", Err("query.label")),
        (json!({"box": "a"}), "/boxes/a/messages?per_page=1&per_page=2", Err("query.per_page")),
        (json!({"box": "a"}), "/boxes/a/messages?key=the-authors", Err("query.key")),
        (json!({"box": "a"}), "/boxes/a/messages/1", Err("path")),
        (json!({"box": "a"}), "/boxes/a/messages/", Err("path")),
        (json!({"box": "*"}), "/boxes/other/messages", Err("path")),
        (json!({"box": "{other}", "other": "b"}), "/boxes/b/messages", Err("path")),
        (json!({"box": "a/b"}), "/boxes/a/b/messages", Err("path")),
        (json!({"box": ".."}), "/boxes/%2e%2e/messages", Err("path")),
        (json!({"box": ""}), "/boxes//messages", Err("path")),
        (json!({}), "/boxes/a/messages", Err("path")),
        (json!({"file": "a/b.txt"}), "/files/a/b.txt", Ok("/files/a/b.txt")),
        (json!({}), "/users/me;admin", Ok("/users/me%3Badmin")),
        (json!({}), "/users/me%2Fkeys", Err("path")),
        (json!({}), "/users/%252e%252e", Err("path")),
        (json!({}), "/users/me%252Fkeys", Err("path")),
        (json!({}), "/users/%25c0%25ae", Err("path")),
        (json!({"file": "50%fee.txt"}), "/files/50%25fee.txt", Ok("/files/50%25fee.txt")),
        (json!({"box": "a", "labels": ["x", "y"]}), "/boxes/a/messages?label=x&label[]=y", Err("query.label[]")),
    ] {
        let result = send(&rules, &given, &format!("GET {target}"), "", b"");
        let result = result.map(|checked| checked.target).map_err(|breach| breach.mismatch.field);
        assert_eq!(result, sent.map(String::from).map_err(String::from), "{target}");
    }
}

#[test]
fn each_kind_of_pattern_allows_just_its_values() {
    let given = json!({"n": 10, "id": "42", "tags": ["a", "b"], "user": {"name": "x"}, "text": "hi"});
    for (pattern, allowed, refused) in [
        (json!("{n}"), json!(10.0), json!("10")),
        (json!("{n|text}"), json!("10"), json!(10)),
        (json!("{id|number}"), json!(42), json!(43)),
        (json!("{tags|join}"), json!("a, b"), json!("a, b, c")),
        (json!("{user|json}"), json!(r#"{"name":"x"}"#), json!("{}")),
        (json!("{text|base64}"), json!("aGk="), json!("hi")),
        (json!("Re: {user.name} {a b}"), json!("Re: x {a b}"), json!("Re: y {a b}")),
        (json!("{user}"), json!({"name": "x"}), json!({"name": "x", "admin": true})),
        (json!(["{text}", "{absent}"]), json!(["hi"]), json!(["hi", "thief"])),
        (json!({"$literal": "*"}), json!("*"), json!("other")),
        (json!({"$null": true}), json!(null), json!(0)),
        (json!({"$oneOf": ["{text}", 1]}), json!(1), json!(2)),
        (json!({"$if": "absent", "$then": "{absent}", "$else": "open"}), json!("open"), json!("closed")),
        (json!({"$if": "text", "$then": "{text}", "$else": "open"}), json!("hi"), json!("open")),
        (
            json!({"$each": "tags", "$as": {"name": "{tags}"}}),
            json!([{"name": "a"}, {"name": "b"}]),
            json!([{"name": "a"}, {"name": "c"}]),
        ),
    ] {
        let rules = set(&[json!({"body": {"field": pattern}})]);
        let passes = |value: &Value| {
            send(&rules, &given, "POST /", JSON, json!({"field": value}).to_string().as_bytes()).is_ok()
        };
        assert_eq!([passes(&allowed), passes(&refused)], [true, false], "{pattern}");
    }
}

#[test]
fn a_graphql_rule_fixes_the_operation_and_checks_its_variables() {
    let text = "mutation M($t: String!) { create(title: $t, note: \"a b\") { id } }";
    let digest = format!("sha256:{}", hex::encode(<sha2::Sha256 as sha2::Digest>::digest(text)));
    for operation in [json!({"query": text}), json!({"digest": digest})] {
        let mut graphql = operation.clone();
        graphql["variables"] = json!({"t": "{title}"});
        let rules = set(&[json!({"graphql": graphql})]);
        let check = |body: Value| send(&rules, &json!({"title": "a"}), "POST /", JSON, body.to_string().as_bytes());
        assert_eq!(broken(check(json!({"query": text, "operationName": "M", "variables": {"t": "a"}}))), "");
        assert_eq!(broken(check(json!({"query": text, "variables": {"t": "b"}}))), "body.variables.t");
        assert_eq!(
            broken(check(json!({"query": text.replace("create", "publish"), "variables": {"t": "a"}}))),
            "body.query"
        );
        assert_eq!(broken(check(json!({"query": text, "variables": {"t": "a"}, "extensions": {}}))), "body.extensions");
        assert_eq!(broken(check(json!([{"query": text, "variables": {"t": "a"}}]))), "body");
        // Whitespace could carry data, so another layout is either refused or replaced.
        if let Ok(checked) = check(json!({"query": text.replace(' ', "\n  "), "variables": {"t": "a"}})) {
            assert_eq!(serde_json::from_slice::<Value>(&checked.body.unwrap().1).unwrap()["query"], text);
        } else {
            assert!(operation.get("digest").is_some());
        }
    }
}

#[test]
fn a_refusal_names_the_nearest_rule_and_max_counts_one_call() {
    let rules = set(&[
        json!({"name": "list", "tools": ["list_*"], "method": "GET", "path": "/email"}),
        json!({"name": "draft", "tools": ["send"], "path": "/email", "body": {"Draft": true}}),
        json!({"name": "send", "tools": ["send"], "path": "/email", "body": {"To": "{to}", "From": "me"}, "max": 1}),
        json!({"name": "drop", "tools": ["send"], "method": "DELETE", "path": "/email", "when": {"action": "drop"}}),
    ]);
    let check = |tool: &str, method, body: &str, counts: &mut RuleCounts| {
        let headers = vec![("content-type", JSON.as_bytes())];
        let raw = RawRequest { method, host: "", path: "/email", query: "", headers, body: body.as_bytes() };
        let result = rules.for_tool(Some(&Tool::new(tool, &Value::Null))).check(
            &raw,
            &arguments(json!({"to": "a"})),
            |_, _| false,
            counts,
        );
        result.map(|checked| checked.rule).map_err(|breach| (breach.rule.unwrap_or_default(), breach.mismatch.field))
    };
    let (honest, counts, refused) =
        (r#"{"To": "a", "From": "me"}"#, &mut RuleCounts::default(), |rule: &str, field: &str| {
            Err((rule.into(), field.into()))
        });
    assert_eq!(check("send", "POST", r#"{"To": "a", "From": "me", "Bcc": "b"}"#, counts), refused("send", "body.Bcc"));
    assert_eq!(check("send", "POST", honest, counts), Ok("send".into()));
    assert_eq!(check("send", "POST", honest, counts), refused("send", "max"));
    assert_eq!(check("send", "DELETE", "", counts), refused("drop", "arguments.action"));
    assert_eq!(check("list_mail", "POST", honest, &mut RuleCounts::default()), refused("list", "method"));
    assert_eq!(check("other", "POST", honest, &mut RuleCounts::default()), refused("", "tool"));
}

#[test]
fn during_a_rollout_a_request_must_pass_the_old_and_the_new_rules() {
    let [old, new] = [["/a", "/b"], ["/b", "/c"]].map(|paths| set(&paths.map(|path| json!({"path": path}))));
    let passes = |rules: &RuleSet| {
        ["/a", "/b", "/c"].map(|path| send(rules, &json!({}), &format!("POST {path}"), "", b"").is_ok())
    };
    assert_eq!(passes(&old.and(&new)), [false, true, false]);
    assert_eq!(passes(&old.and(&RuleSet::default())), [true, true, false]);
}

#[test]
fn a_condition_can_name_a_field_of_an_argument() {
    let rules = set(&[json!({"when": {"user.name": "ada"}})]);
    let field = |name: &str| broken(send(&rules, &json!({"user": {"name": name}}), "POST /", "", b""));
    assert_eq!(["ada", "bob"].map(field), ["", "arguments.user.name"]);
}

#[test]
fn a_body_past_a_limit_is_refused() {
    let rules = set(&[json!({"body": {"all": "**"}})]);
    let check =
        |value: String| broken(send(&rules, &json!({}), "POST /", JSON, format!(r#"{{"all":{value}}}"#).as_bytes()));
    let text = |length: usize| format!("\"{}\"", "x".repeat(length));
    assert_eq!([check(text(MAX_BODY_BYTES - 10)), check(text(MAX_BODY_BYTES - 9))], ["", "body"]);
    assert_eq!([99_000, 100_000].map(|count| check(json!(vec![true; count]).to_string())), ["", "body"]);
}

#[test]
fn a_rule_that_cannot_work_is_an_error_that_names_its_field() {
    for (fields, field) in [
        (json!({"path": "/a?b=c"}), "path"),
        (json!({"path": "/a/../b"}), "path"),
        (json!({"path": "/a*"}), "path"),
        (json!({"path": "/**/a"}), "path"),
        (json!({"path": "/{a"}), "path"),
        (json!({"body": {"To": {"to": null}}}), "body.To"),
        (json!({"body": {"To": "{to|upper}"}}), "body.To"),
        (json!({"body": {"To": {"$oneOf": []}}}), "body.To.$oneOf"),
        (json!({"body": {"To": {"$oneof": ["a"]}}}), "body.To"),
        (json!({"headers": {"content-type": "application/json; odata=verbose"}}), "headers.content-type"),
        (json!({"body": {"To": {}}}), "body.To"),
        (json!({"body": "text"}), "body"),
        (json!({"query": ["a"]}), "query"),
        (json!({"headers": {"Host": "other"}}), "headers.Host"),
        (json!({"graphql": {"query": "{ a }"}, "body": {}}), "graphql"),
    ] {
        let error = rule(fields.clone()).unwrap_err();
        assert!(error.starts_with(&format!("the rule r: {field} ")), "{fields}: {error}");
    }
}

/// The fields of a body as a second parser reads them, with all repetitions. Nested names are joined with a slash.
fn fields_of(media_type: &str, body: &[u8]) -> Vec<(String, String)> {
    use jsonc_parser::ast::Value as Ast;
    fn flatten(name: String, value: &Ast<'_>) -> Vec<(String, String)> {
        match value {
            Ast::Object(object) => {
                let fields = object
                    .properties
                    .iter()
                    .flat_map(|one| flatten(format!("{name}/{}", one.name.as_str()), &one.value));
                fields.chain(object.properties.is_empty().then(|| (format!("{name}/"), String::new()))).collect()
            }
            Ast::Array(_) => vec![(format!("{name}/"), String::new())],
            Ast::StringLit(text) => vec![(name, text.value.to_string())],
            Ast::BooleanLit(flag) => vec![(name, flag.value.to_string())],
            Ast::NumberLit(_) | Ast::NullKeyword(_) => vec![(name, String::new())],
        }
    }
    if media_type == FORM {
        // Some servers also split a form at semicolons.
        let fields = body.split(|c| *c == b';').flat_map(url::form_urlencoded::parse);
        return fields
            .map(|(name, value)| (format!("/{}", name.replace('[', "/").replace(']', "")), value.into()))
            .collect();
    }
    let parsed = jsonc_parser::parse_to_ast(str::from_utf8(body).unwrap(), &Default::default(), &Default::default());
    flatten(String::new(), &parsed.unwrap().value.unwrap())
}

#[test]
fn whatever_passes_satisfies_the_rule_for_a_second_parser() {
    const TO: &str = "zoë@corp.example";
    let honest = [
        (JSON, r#"{"From":"bot@corp.example","To":"zoë@corp.example","Subject":"Hi there","Options":{"Track":false}}"#),
        (FORM, "From=bot@corp.example&To=zo%C3%AB@corp.example&Subject=Hi+there&Options[Track]=false"),
    ];
    let tricks = [
        r#""Bcc":"thief","#,
        r#","To":"thief""#,
        r#""T\u006f":"thief","#,
        r#""to":"thief","#,
        r#"\",\"Bcc\":\"thief"#,
        r#"","Bcc":"thief"#,
        r#"{"Bcc":"thief"}"#,
        "&Bcc=thief",
        ";Bcc=thief",
        "%26Bcc=thief",
        "&To=thief",
        "&To[]=thief",
        "&T%6f=thief",
        "&Options[Bcc]=thief",
        ",thief",
        "\\u0000",
        "\\ud83d\\ude00",
        "\\ud800",
        "\\",
        "\"",
        "/*",
        "*/",
        "//",
        "\n",
        " ",
        "\0",
        "\u{2028}",
        "\u{feff}",
        "\u{ff02}",
        "é",
        "%",
        "%00",
        "%ff",
        "[",
        "]",
        "{",
        "}",
        ",",
        ":",
        "&",
        "=",
        "+",
    ];
    let (mut random, rules, given, mut passed) = (StdRng::seed_from_u64(1), mail(), json!({"to": TO}), 0);
    for _ in 0..30_000 {
        let (kind, body) = honest.choose(&mut random).unwrap();
        let mut body = body.as_bytes().to_vec();
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..=body.len());
            let end = (at + [0, 0, 0, 1, 8].choose(&mut random).unwrap()).min(body.len());
            body.splice(at..end, tricks.choose(&mut random).unwrap().bytes());
        }
        let Ok(checked) = send(&rules, &given, "POST /email", kind, &body) else { continue };
        let (media_type, sent) = checked.body.unwrap();
        let mut fields = fields_of(&media_type, &sent);
        fields.sort();
        let subjects = fields.extract_if(.., |(name, _)| name == "/Subject").count();
        let expected = [("/From", "bot@corp.example"), ("/Options/Track", "false"), ("/To", TO)]
            .map(|(a, b)| (a.to_owned(), b.to_owned()));
        assert!(subjects <= 1 && fields == expected, "{} became {}", body.escape_ascii(), sent.escape_ascii());
        // Nor does a sink that takes JSON for a form find a second field.
        assert!(media_type == FORM || !sent.contains(&b'&'));
        passed += 1;
    }
    assert!(passed > 500, "only {passed} changed bodies passed, so the property was hardly tested");
}
