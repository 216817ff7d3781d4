//! `germline plan`: shows which copies a call gets and what each sink can learn. It needs no cluster.

pub mod files;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use germline_api::GermlineToolSpec;
use germline_flow::rules::Rule;
use germline_flow::{Arguments, EndpointOptions, Policy, Sink, Source, Tool, View};
use serde::Serialize;
use serde_json::{Value, json};

use self::files::{catalog, spec};
use super::{Format, list, print, print_json, read};

/// Stands for every argument that no list names, and for every tool.
const OTHER: &str = "\0";

#[derive(clap::Args)]
pub struct PlanOptions {
    /// A YAML file with one or more GermlineTools, or - for stdin. Other kinds of object are skipped.
    #[arg(short, long)]
    file: PathBuf,
    /// The JSON result of the server's tools/list. With it, the plan is for each real tool and its arguments.
    #[arg(long)]
    catalog: Option<PathBuf>,
    #[arg(short, long, default_value = "text")]
    output: Format,
}

/// One GermlineTool.
#[derive(Default, Serialize)]
struct PlanReport {
    name: String,
    refused: Option<String>,
    calls: Vec<ToolPlan>,
    warnings: Vec<String>,
}

/// The tools whose calls have the same plan.
#[derive(Serialize)]
struct ToolPlan {
    tools: Vec<String>,
    refused: Option<String>,
    copies: Vec<CopyPlan>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct CopyPlan {
    sink: Option<String>,
    answers: bool,
    one_way: bool,
    reaches: Vec<String>,
    can_learn: Vec<String>,
    cannot_learn: Vec<String>,
    /// The rules for these tools. `None` if the sink has no `requests`, and so takes any request to its endpoints.
    #[serde(skip_serializing_if = "Option::is_none")]
    requests: Option<Vec<Value>>,
}

/// Fails if a policy is refused.
pub fn run(options: &PlanOptions) -> Result<ExitCode> {
    let servers = files::servers(&options.file)?;
    let catalog = options
        .catalog
        .as_ref()
        .map(|path| catalog(&read(path)?).with_context(|| path.display().to_string()))
        .transpose()?;

    let mut reports = Vec::new();
    for server in servers {
        let name = server["metadata"]["name"].as_str().unwrap_or("(no name)");
        let spec = spec(&server["spec"]).with_context(|| format!("GermlineTool {name}"))?;
        let report = match spec.policy("") {
            Ok(policy) => describe(&policy, catalog.as_deref(), &guess(&spec, &policy)),
            Err(error) => PlanReport { refused: Some(error.to_string()), ..PlanReport::default() },
        };
        let report = PlanReport { name: name.into(), ..report };
        if options.output == Format::Text {
            print(&text(&report)?)?;
        }
        reports.push(report);
    }
    if options.output == Format::Json {
        print_json(&json!({"servers": reports}))?;
    }
    let is_accepted =
        |report: &PlanReport| report.refused.is_none() && report.calls.iter().all(|calls| calls.refused.is_none());
    Ok(if reports.iter().all(is_accepted) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn text(report: &PlanReport) -> Result<String> {
    let mut text = format!("GermlineTool {}\n", report.name);
    report.refused.iter().try_for_each(|why| writeln!(text, "  refused: {why}"))?;
    for calls in &report.calls {
        writeln!(text, "  A call to {}", list(&calls.tools, ""))?;
        calls.refused.iter().try_for_each(|why| writeln!(text, "    refused: {why}"))?;
        for copy in &calls.copies {
            let answers = if copy.answers { ", which answers the caller" } else { "" };
            let Some(sink) = &copy.sink else {
                writeln!(text, "    copy with no sink{answers}: has everything and reaches nothing")?;
                continue;
            };
            writeln!(text, "    copy for the sink {sink}{}{answers}", if copy.one_way { " (oneWay)" } else { "" })?;
            for (title, names) in
                [("reaches:", &copy.reaches), ("can learn:", &copy.can_learn), ("cannot learn:", &copy.cannot_learn)]
            {
                writeln!(text, "      {title:13} {}", list(names, "nothing"))?;
            }
            match copy.requests.as_deref() {
                None => {}
                Some([]) => writeln!(text, "      may send:     nothing, as no rule is for these tools")?,
                Some(rules) => rules.iter().try_for_each(|rule| write_rule(&mut text, rule))?,
            }
        }
    }
    report.warnings.iter().try_for_each(|warning| writeln!(text, "  warning: {warning}"))?;
    Ok(text)
}

fn write_rule(text: &mut String, rule: &Value) -> std::fmt::Result {
    let field = |name: &str| rule[name].as_str().unwrap_or_default();
    writeln!(
        text,
        "      may send:     {} {}{} (rule {})",
        field("method"),
        field("host"),
        field("path"),
        field("name")
    )?;
    let parts = ["when", "query", "headers", "body", "graphql", "max"]
        .into_iter()
        .filter_map(|name| Some((name, rule.get(name)?)));
    parts.into_iter().try_for_each(|(name, value)| writeln!(text, "{:22}{name}: {value}", ""))
}

/// A rule without its tools and its empty fields.
fn rule_fields(rule: &Rule) -> Value {
    let Value::Object(mut fields) = json!(rule) else { unreachable!("a rule is an object") };
    fields.retain(|name, value| name != "tools" && !value.is_null() && (name == "body" || *value != json!({})));
    fields.into()
}

/// With no catalog: one tool for each pattern of the spec and one for all others, with the arguments that its sinks name.
fn guess(spec: &GermlineToolSpec, policy: &Policy) -> Vec<Tool> {
    let own = spec.sinks.iter().flat_map(|sink| sink.tools.iter().flatten().chain(&sink.exclude_tools));
    let rules = spec.sinks.iter().flat_map(|sink| sink.requests.iter().flatten());
    let own = own.chain(rules.flat_map(|rule| rule.tools.iter().flatten()));
    let names: BTreeSet<&str> = spec.tools.iter().flatten().chain(own).map(String::as_str).chain([OTHER]).collect();
    let tool = |name: &str| {
        let sinks = policy.sinks_of(&Tool::new(name, &Value::Null));
        let strict: Vec<_> = sinks.iter().filter(|sink| sink.can_write() && !sink.allow_stand_ins).collect();
        // Whether a tool has an argument that would make its policy unsafe, only its schema can tell.
        let named = sinks
            .iter()
            .flat_map(|sink| &sink.receives.sources)
            .filter(|source| strict.iter().all(|sink| sink.receives.has(source)));
        let properties: Arguments = named.filter_map(|source| Some((source.argument()?.into(), json!({})))).collect();
        Tool::new(name, &json!({"properties": properties}))
    };
    names.into_iter().rev().map(tool).collect()
}

fn describe(policy: &Policy, catalog: Option<&[Tool]>, guessed: &[Tool]) -> PlanReport {
    let mut groups: Vec<ToolPlan> = Vec::new();
    for tool in catalog.unwrap_or(guessed).iter().filter(|tool| policy.tools.allows(&tool.name)) {
        let named =
            policy.sinks_of(tool).into_iter().flat_map(|sink| &sink.receives.sources).filter(|_| catalog.is_none());
        let named = named.filter_map(|source| source.argument().map(String::from));
        let names = tool.arguments().map(String::from).chain(named).chain(catalog.is_none().then(|| OTHER.into()));
        let (refused, copies) = match copies(policy, tool, &names.map(|name| (name, Value::Null)).collect()) {
            Ok(copies) => (None, copies),
            Err(refusal) => (Some(refusal.to_string().replace(OTHER, "(any)")), Vec::new()),
        };
        match groups.iter_mut().find(|other| (&other.refused, &other.copies) == (&refused, &copies)) {
            Some(same) => same.tools.push(tool.name.clone()),
            None => groups.push(ToolPlan { tools: vec![tool.name.clone()], refused, copies }),
        }
    }
    let other =
        if groups.iter().map(|calls| calls.tools.len()).sum::<usize>() == 1 { "any tool" } else { "any other tool" };
    for ToolPlan { tools, .. } in &mut groups {
        tools.sort_by_key(|name| (name == OTHER, name.clone()));
        tools.iter_mut().for_each(|name| *name = name.replace(OTHER, other));
    }
    let is_strict = |sink: &&Sink| sink.can_write() && !sink.allow_stand_ins && !sink.receives.all_arguments;
    let caution = |sink: &Sink| {
        let name = &sink.name;
        format!(
            "sink {name} can write, so a tool with an argument that it does not receive is refused unless allowStandIns is set"
        )
    };
    let warnings = match catalog {
        Some(catalog) => policy.unknown_names(catalog),
        None => policy.sinks.iter().filter(is_strict).map(caution).collect(),
    };
    let refused = catalog.map(|catalog| policy.unusable_rules(catalog).join("; ")).filter(|why| !why.is_empty());
    // Admission refuses this whatever the tools are.
    let has_no_argument = |sink: &&Sink| sink.receives.sources.iter().all(|source| source.argument().is_none());
    let refused = refused.or(policy.sinks.iter().filter(is_strict).find(has_no_argument).map(|sink| {
        format!(
            "sink {} can write and receives no argument; add the arguments to its receives, limit its methods to GET and \
             HEAD, or set oneWay or allowStandIns",
            sink.name
        )
    }));
    PlanReport { calls: groups, warnings, refused, ..PlanReport::default() }
}

fn copies(policy: &Policy, tool: &Tool, arguments: &Arguments) -> Result<Vec<CopyPlan>> {
    let plan = policy.plan(tool, arguments)?;
    let sources: BTreeSet<_> =
        plan.sources.iter().cloned().chain(arguments.keys().cloned().map(Source::Argument)).collect();
    let other = if arguments.len() == 1 { "any argument" } else { "any other argument" };
    let name =
        |source: &Source| if *source == Source::Argument(OTHER.into()) { other.into() } else { source.to_string() };
    let copy = |(index, view): (usize, &View)| {
        let (sink, own) = (view.sink(), view.sink().map(Sink::source));
        let side = |has| {
            let side = sources.iter().filter(|source| Some(*source) != own.as_ref() && view.has(source) == has);
            let mut names: Vec<String> = side.map(name).collect();
            names.sort_by_key(|name| name == other);
            names
        };
        CopyPlan {
            sink: sink.map(|sink| sink.name.clone()),
            answers: index == plan.answering,
            one_way: sink.is_some_and(|sink| sink.one_way),
            reaches: sink.map(reach).unwrap_or_default(),
            can_learn: side(true),
            cannot_learn: side(false),
            requests: (sink.map(|sink| sink.requests.for_tool(Some(tool))).filter(|set| set.is_enforced()))
                .map(|set| set.rules().map(rule_fields).collect()),
        }
    };
    Ok(plan.views.iter().enumerate().map(copy).collect())
}

fn reach(sink: &Sink) -> Vec<String> {
    let options = |options: &EndpointOptions| {
        let methods = options.methods.as_ref().map(|methods| format!(" ({})", list(methods, "")));
        format!("{}{}", methods.unwrap_or_default(), if options.follow { " and where it redirects" } else { "" })
    };
    let fixed = sink
        .endpoints
        .iter()
        .map(|endpoint| format!("{}{}{}", endpoint.origin, endpoint.prefix(), options(&endpoint.options)));
    let chosen = sink
        .from_arguments
        .iter()
        .map(|chosen| format!("the host in arguments/{}{}", chosen.argument, options(&chosen.options)));
    let volumes = sink.volumes.iter().map(|volume| format!("the claim {}", volume.claim));
    fixed.chain(chosen).chain(volumes).collect()
}
