//! `germline learn`: runs example calls against recorded hosts, and prints the spec that allows them.

mod real_hosts;
mod real_secrets;
mod subject;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use germline_api::{GermlineToolSpec, SinkSpec};
use germline_learn::{ExampleCall, Examples, SinkChoices, Study, extend, learn_sinks, refused};
use germline_protocol::recording::{Recording, RecordingSetup, StubReply};
use germline_protocol::replay::{self, ReplayInput, ReplayRequest, Staging};
use serde_json::json;

use self::subject::{LearnSubject, SubjectOptions};
use super::gateway::{ConnectionOptions, GatewayClient};
use super::temporary::TemporaryServer;
use super::{ArgumentOptions, Format, print, print_json, printable, read, yaml};

const MAX_REMARK_CHARS: usize = 300;

#[derive(clap::Args)]
pub struct LearnOptions {
    #[command(flatten)]
    subject: SubjectOptions,
    /// An example call (repeatable), as 'TOOL NAME=TEXT NAME:=JSON' or 'TOOL {JSON}'.
    #[arg(long, value_name = "CALL")]
    call: Vec<String>,
    /// A YAML or JSON file with example `calls`, and optionally the `replies` that the server should get.
    #[arg(long, value_name = "FILE")]
    calls: Option<PathBuf>,
    /// Replace the sinks of --server or --file. By default, what they refuse is added to them.
    #[arg(long)]
    replace: bool,
    /// Allow the hosts that seem to be telemetry, as oneWay sinks that receive nothing.
    #[arg(long)]
    telemetry: bool,
    /// Treat this host as an API, even if no result depends on it (repeatable).
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<String>,
    #[command(flatten)]
    real_hosts: real_hosts::RealHostOptions,
    /// The namespace in which the server runs while it is studied, and of the GermlineTool that is printed.
    #[arg(short, long)]
    namespace: Option<String>,
    /// With `json`, the remarks go to stderr.
    #[arg(short, long, default_value = "text")]
    output: Format,
    #[command(flatten)]
    gateway: ConnectionOptions,
}

/// Fails if an example failed, or if an existing spec refuses one.
pub async fn run(options: LearnOptions) -> Result<ExitCode> {
    let examples = options.examples()?;
    let subject = options.subject.resolve(&options.gateway).await?;
    let extends = subject.has_sinks && !options.replace;
    let namespace = options.namespace.clone().or(subject.namespace.clone());

    let work = async |server: &GatewayClient| {
        let object = server.object().await?;
        let uid = object.metadata.uid.unwrap_or_default();
        let credentials: Vec<_> =
            object.spec.policy(&uid)?.sinks.into_iter().flat_map(|sink| sink.credentials).collect();
        let ports = subject.ports(&examples);
        let record = async |call: &ExampleCall, replies| {
            record(server, call, RecordingSetup { ports: ports.clone(), replies }).await
        };
        let mut examples = examples.clone();
        options.real_hosts.add_replies(&mut examples, &credentials, &record).await?;
        eprintln!("Running the examples, and variations of them, in copies that reach no host...");
        Ok((Study::run(&examples, &server.tools().await?, credentials, record).await?, uid))
    };
    let (study, uid) = match subject.running.as_ref() {
        Some(server) if options.can_use(&subject, &examples) => work(server).await?,
        _ => TemporaryServer::run(&options.gateway, namespace.as_deref(), "learn", subject.study_spec(), work).await?,
    };

    let choices = SinkChoices {
        credentials: subject.credentials(),
        needed_hosts: options.allow_host.iter().chain(options.real_hosts.hosts()).cloned().collect(),
        keeps_telemetry: options.telemetry,
    };
    let (learned, mut lines) = (learn_sinks(&study, &choices), Vec::new());
    let (mut spec, remarks, refused) = if extends {
        let extension = extend(&subject.spec, &uid, &study, learned)?;
        (extension.spec, extension.remarks, extension.refused)
    } else {
        // Storage is not learned, so sinks that are only that stay.
        let storage = subject.spec.sinks.iter().filter(|sink| sink.endpoints.is_empty()).cloned();
        let sinks: Vec<SinkSpec> = learned.sinks.iter().cloned().chain(storage).collect();
        let spec = GermlineToolSpec { sinks, tools: None, ..subject.spec.clone() };
        let refused = spec.policy(&uid).map(|policy| refused(&policy, &study, &learned)).unwrap_or_default();
        (GermlineToolSpec { tools: Some(Vec::new()), ..spec }, learned.remarks, refused)
    };
    for tool in examples.calls.iter().map(|call| &call.tool) {
        let is_allowed = germline_flow::Filter::new(spec.tools.clone(), Vec::new()).allows(tool);
        spec.tools.iter_mut().filter(|_| !is_allowed).for_each(|tools| tools.push(tool.clone()));
    }

    section(&mut lines, "These examples failed, so later requests may be missing. See `replies` and --read-from:", {
        study.failures().map(|(tool, result)| format!("{tool}: {result}"))
    });
    section(&mut lines, "The spec refused these requests:", refused.iter().cloned());
    lines.extend(
        (extends && refused.is_empty() && study.failures().next().is_none())
            .then(|| "The spec allows all requests of the examples.".into()),
    );
    let title = match (extends, refused.is_empty()) {
        (true, false) => "The spec below is changed to allow them. Review this before you apply it:",
        (true, true) => "Also note:",
        (false, _) => "Review these. The server chose them, and they came from no argument:",
    };
    section(&mut lines, title, {
        remarks.into_iter().map(|(rule, text)| rule.map_or(text.clone(), |rule| format!("{rule}: {text}")))
    });
    let invalid = spec.policy("").err();
    section(&mut lines, "Fix this before you apply the spec:", invalid.iter().map(ToString::to_string));
    options.print(&subject.name, namespace.as_deref(), &spec, &lines)?;
    let is_clean = study.failures().next().is_none() && refused.is_empty() && invalid.is_none();
    Ok(if is_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The server wrote much of this text, so each entry is kept on one line, and a long one is cut short.
fn section(lines: &mut Vec<String>, title: &str, entries: impl Iterator<Item = String>) {
    let escape = |c: char| if c.is_ascii() && !c.is_control() { c.to_string() } else { c.escape_default().to_string() };
    let line = |entry: String| {
        let rest = entry
            .chars()
            .count()
            .checked_sub(MAX_REMARK_CHARS + 1)
            .map(|more| format!(" [and {} more characters]", more + 1));
        format!(
            "  - {}{}",
            entry.chars().take(MAX_REMARK_CHARS).map(escape).collect::<String>(),
            rest.unwrap_or_default()
        )
    };
    let entries: Vec<_> = entries.map(line).collect();
    lines.extend((!entries.is_empty()).then(|| title.into()).into_iter().chain(entries));
}

/// Splits as a shell does, except that the JSON in `NAME:=JSON` keeps its quotes and spaces.
fn split_words(mut text: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    while let Some(rest) = Some(text.trim_start()).filter(|rest| !rest.is_empty()) {
        let json_end =
            rest.split_once(":=").filter(|(name, _)| !name.contains([' ', '=', '"', '\''])).and_then(|(name, json)| {
                let mut values = serde_json::Deserializer::from_str(json).into_iter::<serde::de::IgnoredAny>();
                values.next()?.ok().map(|_| name.len() + 2 + values.byte_offset())
            });
        let mut ends = rest.match_indices(char::is_whitespace).map(|(end, _)| end).chain([rest.len()]);
        let (end, found) = match json_end {
            Some(end) => (end, vec![rest[..end].into()]),
            None => ends.find_map(|end| Some((end, shlex::split(&rest[..end])?)))?,
        };
        words.extend(found);
        text = &rest[end..];
    }
    Some(words)
}

async fn record(server: &GatewayClient, call: &ExampleCall, setup: RecordingSetup) -> Result<Recording> {
    let run = ReplayInput {
        arguments: call.arguments.clone(),
        staging: Staging { recording: Some(setup), ..Staging::default() },
    };
    let request = serde_json::to_value(ReplayRequest { name: call.tool.clone(), run })?;
    let recording =
        server.request(replay::METHOD, request).await.with_context(|| format!("cannot run {}", call.tool))?;
    Ok(serde_json::from_value(recording)?)
}

impl LearnOptions {
    fn examples(&self) -> Result<Examples> {
        let mut examples = Examples::default();
        if let Some(path) = &self.calls {
            let what = || format!("{} is not a file with `calls`, each with a `tool` and `arguments`", path.display());
            let document = match serde_saphyr::from_str(&read(path)?).with_context(what)? {
                calls @ serde_json::Value::Array(_) => json!({"calls": calls}),
                serde_json::Value::Null => json!({"calls": []}),
                other => other,
            };
            examples = serde_json::from_value(document).with_context(what)?;
        }
        for line in &self.call {
            let (tool, rest) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
            let words = if rest.trim_start().starts_with('{') { Some(vec![rest.into()]) } else { split_words(rest) };
            let words = words.with_context(|| format!("the call to {tool} has an unclosed quote"))?;
            examples.calls.push(ExampleCall { tool: tool.into(), arguments: ArgumentOptions { words }.parse()? });
        }
        ensure!(!examples.calls.is_empty(), "give at least one example, with --call or --calls");
        let is_valid = |stub: &StubReply| stub.status.is_none_or(|status| (200..600).contains(&status));
        ensure!(examples.replies.iter().all(is_valid), "a reply's status must be from 200 to 599");
        for StubReply { request, .. } in &examples.replies {
            let is_valid = |(method, path): (&str, &str)| {
                !method.contains(char::is_lowercase) && path.starts_with(['/', '*']) && !path.contains('?')
            };
            ensure!(
                request == "*" || request.split_once(' ').is_some_and(is_valid),
                "the reply for {request:?} can never match; write a method and a path with no query, as in \"GET /api/*\""
            );
        }
        Ok(examples)
    }

    /// Whether the running server will do, so that the user need not be allowed to create one.
    fn can_use(&self, subject: &LearnSubject, examples: &Examples) -> bool {
        let tools = germline_flow::Filter::new(subject.spec.tools.clone(), subject.spec.exclude_tools.clone());
        examples.calls.iter().all(|call| tools.allows(&call.tool)) && self.namespace.is_none()
    }

    fn print(&self, name: &str, namespace: Option<&str>, spec: &GermlineToolSpec, lines: &[String]) -> Result<()> {
        let object = yaml::germline_tool(name, namespace, spec);
        if self.output == Format::Json {
            lines.iter().for_each(|line| eprintln!("{}", printable(line)));
            return print_json(&object);
        }
        let comments: String = lines.iter().map(|line| format!("# {line}\n")).collect();
        print(&format!("{comments}{}", yaml::to_string(&object)?))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_in_a_call_needs_no_second_pair_of_quotes() {
        let words = super::split_words(r#" to:=["a b", "c"] n:=1 subject='x:=[1] y' 'tags:=["d"]' cc:='["e"]' "#);
        let expected = [r#"to:=["a b", "c"]"#, "n:=1", "subject=x:=[1] y", r#"tags:=["d"]"#, r#"cc:=["e"]"#];
        assert_eq!(words.unwrap(), expected);
        assert_eq!(super::split_words("subject='open"), None);
    }
}
