//! The fuzzer. `TARGET` names the parsers that get its input. A panic in a component ends it, so each is a finding.

#![no_main]

// These belong to binaries, so they are included as files.
#[allow(dead_code)]
#[path = "../operator/src/cli/import/convert/mod.rs"]
mod convert;
#[allow(dead_code)]
#[path = "../operator/cloner/src/random/generators/mod.rs"]
mod generators;
#[allow(dead_code)]
#[path = "../operator/cloner/src/linux/parse.rs"]
mod parse;

use std::sync::LazyLock;

use germline_api::GermlineToolSpec;
use germline_flow::{Endpoint, Host, Origin, Source, Tool};
use germline_protocol::catalog::Catalog;
use germline_receipt::Keys;
use serde_json::{Value, json};

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("TARGET").as_deref() {
    Ok("url") => url,
    Ok("schema") => schema,
    Ok("spec") => spec,
    Ok("receipt") => receipt,
    Ok("import") => import,
    Ok("proc") => proc,
    Ok("memory") => memory,
    Ok("line") => germline_broker::fuzz::line,
    Ok("image") => germline_controller::fuzz::image,
    Ok("reply") => germline_egress::fuzz::reply,
    Ok("credential") => germline_egress::fuzz::request,
    Ok("request") => germline_gateway::fuzz::request,
    other => panic!("there is no target {other:?}"),
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));

/// A URL or a template, and a path or a URI on the next line. What is printed must parse to the same.
fn url(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let (first, second) = text.split_once('\n').unwrap_or((&text, ""));
    if let Ok(endpoint) = Endpoint::parse(first) {
        endpoint.admits(second);
        assert_eq!(Endpoint::parse(&endpoint.origin.to_string()).map(|again| again.origin), Ok(endpoint.origin));
    }
    if let Some(origin) = Origin::of(first) {
        assert!(origin.authority().bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(Origin::of(&origin.to_string()), Some(origin));
    }
    if let Ok(host) = Host::parse(first) {
        assert_eq!(Host::parse(&host.to_string()), Ok(host));
    }
    let _ = (first.parse::<Source>(), Tool::template(first));
    Catalog { templates: vec![json!({"uriTemplate": first})], ..Catalog::default() }.template_of(second);
}

/// A tool's input schema, which a server chooses.
fn schema(data: &[u8]) {
    let Ok(schema) = serde_json::from_slice::<Value>(data) else { return };
    let tool = Tool::new("t", &schema);
    let arguments: Value = tool.arguments().map(|name| (name, tool.example(name, 1))).collect();
    germline_mcp::headers(&json!({"method": "tools/call", "params": {"name": "t", "arguments": arguments}}), &schema);
}

/// A spec, as if admission had let anything through.
fn spec(data: &[u8]) {
    let Ok(spec) = serde_json::from_slice::<GermlineToolSpec>(data) else { return };
    let _ = (spec.revision(), spec.keep(), spec.process("uid"), germline_api::duration(&spec.timeout));
    if let Ok(policy) = spec.policy("uid") {
        let tool = Tool::new("t", &json!({"properties": {"url": {}, "a": {}}, "required": ["a"]}));
        let arguments = [("url".into(), "https://a.example".into())].into_iter().collect();
        let _ = (policy.narrowed_to(&policy), policy.check_tool(&tool), policy.plan(&tool, &arguments));
    }
}

/// A server of an `mcpServers` file.
fn import(data: &[u8]) {
    let Ok(server) = serde_json::from_slice::<Value>(data) else { return };
    let _ = convert::convert(&server, "title", &server, "name");
}

/// What the cloner reads of a process. No name that a server gives a thread may shift the fields after it.
fn proc(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let _ = (parse::mappings(&text), parse::field(&text, "Name:"), parse::watch(&text), parse::errors(&text));
    let _ = (parse::own_status(&text, "1"), parse::own_stat(&text, &text, "1"), parse::own_maps(&text));
    let _ = (parse::vdso(&text), parse::clock_offsets(&text));
    assert_eq!(parse::stat(&format!("7 ({text}) S 1 2\n")), Some(["S", "1", "2"].map(String::from).into()));
}

/// A server's memory. No patch may reach beyond it.
fn memory(data: &[u8]) {
    assert!(generators::patches(data, 1 << 30).iter().all(|patch| patch.at + patch.bytes.len() <= data.len()));
}

fn receipt(data: &[u8]) {
    static KEYS: LazyLock<Keys> = LazyLock::new(|| {
        Keys::parse(include_str!("../operator/receipt/samples/v1.jwks.json")).expect("it is a sample")
    });
    let (text, sample) = (String::from_utf8_lossy(data), include_str!("../operator/receipt/samples/v1.jws").trim());
    assert!(KEYS.verify(&text).is_err() || text.trim() == sample);
    let _ = Keys::parse(&text).map(|keys| keys.verify(sample));
}
