//! `germline plan`, which needs no cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use germline_api::GermlineToolSpec;
use germline_flow::{Arguments, Policy, Sink, Source, Terms, Tool};
use serde_json::{Value, json};

use super::{list, print, read};

/// Stands for every argument that no list names, and for every tool.
const OTHER: &str = "\0";

#[derive(clap::Args)]
pub struct Options {
    /// A YAML file with one or more GermlineTools, or - for stdin. Other kinds of object are skipped.
    #[arg(short, long)]
    file: PathBuf,
    /// The JSON result of the server's tools/list. With it, the plan is for each real tool and its arguments.
    #[arg(long)]
    catalog: Option<PathBuf>,
}

/// Fails if a policy is refused.
pub fn run(options: &Options) -> Result<ExitCode> {
    let name = options.file.display();
    let documents: Vec<Value> =
        serde_saphyr::from_multiple(&read(&options.file)?).with_context(|| format!("{name} is not YAML"))?;
    let objects = documents
        .iter()
        .flat_map(|document| document["items"].as_array().map_or(std::slice::from_ref(document), Vec::as_slice));
    let servers: Vec<_> = objects.filter(|object| object["kind"] == "GermlineTool").collect();
    ensure!(!servers.is_empty(), "{name} holds no object with `kind: GermlineTool`");
    let catalog = options
        .catalog
        .as_ref()
        .map(|path| catalog(&read(path)?).with_context(|| path.display().to_string()))
        .transpose()?;

    let mut accepted = true;
    for server in servers {
        let name = server["metadata"]["name"].as_str().unwrap_or("(no name)");
        let spec = spec(&server["spec"]).with_context(|| format!("GermlineTool {name}"))?;
        let mut text = format!("GermlineTool {name}\n");
        match spec.policy("") {
            Ok(policy) => accepted &= describe(&mut text, &policy, catalog.as_deref(), &guess(&spec, &policy))?,
            Err(error) => accepted &= writeln!(text, "  refused: {error}").is_err(),
        }
        print(&text)?;
    }
    Ok(if accepted { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn catalog(json: &str) -> Result<Vec<Tool>> {
    let value: Value = serde_json::from_str(json)?;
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
fn spec(value: &Value) -> Result<GermlineToolSpec> {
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
    check(
        value,
        &germline_api::crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
        "spec",
    )?;
    Ok(serde_json::from_value(without_nulls(value.clone()))?)
}

/// The API server treats a key with no value as absent.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(name, field)| (name, without_nulls(field)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// With no catalog: one tool for each pattern of the spec and one for all others, with the arguments that its sinks name.
fn guess(spec: &GermlineToolSpec, policy: &Policy) -> Vec<Tool> {
    let own = spec.sinks.iter().flat_map(|sink| sink.tools.iter().flatten().chain(&sink.exclude_tools));
    let names: BTreeSet<&str> = spec.tools.iter().flatten().chain(own).map(String::as_str).chain([OTHER]).collect();
    let tool = |name: &str| {
        let sinks = policy.sinks_of(&Tool::new(name, &Value::Null));
        let strict: Vec<_> = sinks.iter().filter(|sink| sink.can_write() && !sink.allow_stand_ins).collect();
        // Whether a tool has an argument that would make its policy unsafe, only its schema can tell.
        let named = sinks
            .iter()
            .flat_map(|sink| &sink.receives.sources)
            .filter(|source| strict.iter().all(|sink| sink.receives.has(source)));
        let properties: Arguments = named
            .filter_map(|source| Some((source.to_string().strip_prefix("arguments/")?.into(), json!({}))))
            .collect();
        Tool::new(name, &json!({"properties": properties}))
    };
    names.into_iter().rev().map(tool).collect()
}

/// Says whether every tool's calls are accepted.
fn describe(text: &mut String, policy: &Policy, catalog: Option<&[Tool]>, guessed: &[Tool]) -> Result<bool> {
    let mut accepted = true;
    let mut groups: Vec<(Vec<&str>, String)> = Vec::new();
    for tool in catalog.unwrap_or(guessed).iter().filter(|tool| policy.tools.allows(&tool.name)) {
        let named =
            policy.sinks_of(tool).into_iter().flat_map(|sink| &sink.receives.sources).filter(|_| catalog.is_none());
        let named = named.filter_map(|source| source.to_string().strip_prefix("arguments/").map(String::from));
        let names = tool.arguments().map(String::from).chain(named).chain(catalog.is_none().then(|| OTHER.into()));
        let plan = copies(policy, tool, &names.map(|name| (name, Value::Null)).collect());
        accepted &= plan.is_ok();
        let plan =
            plan.unwrap_or_else(|refusal| format!("    refused: {}\n", refusal.to_string().replace(OTHER, "(any)")));
        match groups.iter_mut().find(|(_, other)| *other == plan) {
            Some((tools, _)) => tools.push(&tool.name),
            None => groups.push((vec![&tool.name], plan)),
        }
    }
    let other =
        if groups.iter().map(|(tools, _)| tools.len()).sum::<usize>() == 1 { "any tool" } else { "any other tool" };
    for (mut tools, plan) in groups {
        tools.sort_by_key(|name| (*name == OTHER, *name));
        write!(text, "  A call to {}\n{plan}", list(tools, "").replace(OTHER, other))?;
    }
    match catalog {
        Some(catalog) => {
            policy.unknown_names(catalog).iter().try_for_each(|unknown| writeln!(text, "  warning: {unknown}"))?
        }
        None => {
            for sink in policy
                .sinks
                .iter()
                .filter(|sink| sink.can_write() && !sink.allow_stand_ins && !sink.receives.all_arguments)
            {
                writeln!(
                    text,
                    "  warning: sink {} can write, so a tool with an argument that it does not receive is refused unless allowStandIns is set",
                    sink.name
                )?;
            }
        }
    }
    Ok(accepted)
}

fn copies(policy: &Policy, tool: &Tool, arguments: &Arguments) -> Result<String> {
    let plan = policy.plan(tool, arguments)?;
    let sources: BTreeSet<_> =
        plan.sources.iter().cloned().chain(arguments.keys().cloned().map(Source::Argument)).collect();
    let other = if arguments.len() == 1 { "any argument" } else { "any other argument" };
    let mut text = String::new();
    for (index, view) in plan.views.iter().enumerate() {
        let answers = if index == plan.answering { ", which answers the caller" } else { "" };
        let Some(sink) = view.sink() else {
            writeln!(text, "    copy with no sink{answers}: has everything and reaches nothing")?;
            continue;
        };
        let mut sides = BTreeMap::<bool, Vec<String>>::new();
        for source in sources.iter().filter(|source| **source != sink.source()) {
            let name = if *source == Source::Argument(OTHER.into()) { other.into() } else { source.to_string() };
            sides.entry(view.has(source)).or_default().push(name);
        }
        sides.values_mut().for_each(|names| names.sort_by_key(|name| name == other));
        let mut side = |has| list(sides.remove(&has).unwrap_or_default(), "nothing");
        writeln!(text, "    copy for the sink {}{}{answers}", sink.name, if sink.one_way { " (oneWay)" } else { "" })?;
        writeln!(
            text,
            "      reaches:      {}\n      can learn:    {}\n      cannot learn: {}",
            reach(sink),
            side(true),
            side(false)
        )?;
    }
    Ok(text)
}

fn reach(sink: &Sink) -> String {
    let terms = |terms: &Terms| {
        let methods = terms.methods.as_ref().map(|methods| format!(" ({})", list(methods, "")));
        format!("{}{}", methods.unwrap_or_default(), if terms.follow { " and where it redirects" } else { "" })
    };
    let fixed = sink
        .endpoints
        .iter()
        .map(|endpoint| format!("{}{}{}", endpoint.origin, endpoint.prefix(), terms(&endpoint.terms)));
    let chosen = sink
        .from_arguments
        .iter()
        .map(|chosen| format!("the host in arguments/{}{}", chosen.argument, terms(&chosen.terms)));
    let volumes = sink.volumes.iter().map(|volume| format!("the claim {}", volume.claim));
    list(fixed.chain(chosen).chain(volumes), "nothing")
}
