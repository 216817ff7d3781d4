//! Reads and validates the GermlineTool specs and the tool list that `germline plan` is given.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use germline_api::GermlineToolSpec;
use germline_flow::Tool;
use serde_json::Value;

use crate::cli::{list, read};

/// The GermlineTools in a YAML file. Other kinds of object are skipped.
pub fn servers(path: &Path) -> Result<Vec<Value>> {
    let name = path.display();
    let documents: Vec<Value> =
        serde_saphyr::from_multiple(&read(path)?).with_context(|| format!("{name} is not YAML"))?;
    let objects = documents
        .iter()
        .flat_map(|document| document["items"].as_array().map_or(std::slice::from_ref(document), Vec::as_slice));
    let servers: Vec<_> = objects.filter(|object| object["kind"] == "GermlineTool").cloned().collect();
    ensure!(!servers.is_empty(), "{name} holds no object with `kind: GermlineTool`");
    Ok(servers)
}

pub fn catalog(json: &str) -> Result<Vec<Tool>> {
    let value = germline_protocol::json::parse(json)?;
    let tools = [&value["result"]["tools"], &value["tools"], &value]
        .into_iter()
        .find_map(Value::as_array)
        .context("it has no list of tools")?;
    tools
        .iter()
        .map(|tool| Ok(Tool::new(tool["name"].as_str().context("a tool has no name")?, &tool["inputSchema"])))
        .collect()
}

/// A misspelt field would silently change the policy, so it is an error, as it is for kubectl.
pub fn spec(value: &Value) -> Result<GermlineToolSpec> {
    fn check(value: &Value, schema: &Value, path: &str) -> Result<()> {
        let fits = match schema["type"].as_str() {
            _ if value.is_null() => true,
            Some("object") => value.is_object(),
            Some("array") => value.is_array(),
            Some("string") => value.is_string(),
            Some("boolean") => value.is_boolean(),
            Some("integer") => value.is_i64(),
            _ => true,
        };
        ensure!(fits, "{path} must be of the type {}", schema["type"]);
        if let Some(choices) = schema["enum"].as_array() {
            ensure!(value.is_null() || choices.contains(value), "{path} must be one of {}", list(choices, ""));
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            check(item, &schema["items"], &format!("{path}[{index}]"))?;
        }
        let Some((fields, known)) = value.as_object().zip(schema["properties"].as_object()) else { return Ok(()) };
        for (name, field) in fields {
            let Some(schema) = known.get(name) else {
                bail!("{path}.{name} is not a field; {path} has {}", list(known.keys(), "none"))
            };
            check(field, schema, &format!("{path}.{name}"))?;
        }
        let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        required.find(|name| value[name].is_null()).map_or(Ok(()), |name| bail!("{path}.{name} is required"))
    }
    ensure!(value.is_object(), "it has no spec");
    let crd = germline_api::crd();
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    check(value, schema, "spec")?;
    Ok(serde_json::from_value(without_nulls(value.clone(), schema))?)
}

/// The API server treats a key with no value as absent, except within fields that have no schema.
fn without_nulls(value: Value, schema: &Value) -> Value {
    match value {
        _ if schema["x-kubernetes-preserve-unknown-fields"] == true => value,
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(name, field)| (name.clone(), without_nulls(field, &schema["properties"][name])))
            .collect(),
        Value::Array(items) => items.into_iter().map(|item| without_nulls(item, &schema["items"])).collect(),
        other => other,
    }
}
