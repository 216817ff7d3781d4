//! Chooses the values to try for each source that is withheld from a sink.

use std::collections::BTreeSet;

use germline_flow::{Policy, Sink, Source, Tool, vary};
use germline_protocol::replay::ReplayInput;
use serde_json::Value;

/// How many arguments are varied for one sink.
const MAX_ARGUMENTS: usize = 16;
/// How many values a sink must tell apart for [`ProofStandard::Content`].
const CONTENT_VALUES: u32 = 4;
/// A value with fewer bytes to change may be an option, whose neighbours are other options.
const MIN_CONTENT_BYTES: usize = 4;
/// A number with fewer digits may be a count. If it decides how many random numbers a tool draws, the ids in honest
/// telemetry differ between twins.
const MIN_CONTENT_DIGITS: usize = 10;

/// What counts as proof.
#[derive(Clone, Copy, PartialEq)]
pub enum ProofStandard {
    /// The sink can tell two values of a source apart.
    AnyDifference,
    /// The sink can tell four values of the same shape apart. Honest telemetry may show whether a call failed, or how
    /// long its input was, and a caller must not be able to turn that into a proof.
    Content,
}

/// Runs that differ only in these sources.
pub struct Variation {
    pub sources: Vec<Source>,
    pub runs: Vec<ReplayInput>,
    /// Other runs, to try if the sink tells only some of `runs` apart.
    pub fallback: Option<Vec<ReplayInput>>,
}

pub struct VariationPlanner<'a> {
    pub policy: &'a Policy,
    pub tool: &'a Tool,
    pub base: &'a ReplayInput,
    pub standard: ProofStandard,
    pub only: Option<&'a Source>,
    pub value: Option<&'a Value>,
}

impl VariationPlanner<'_> {
    pub fn variations(&self, sink: &Sink) -> Vec<Variation> {
        let wanted = |source: &Source| !sink.receives.has(source) && self.only.is_none_or(|only| only == source);
        // The arguments that the call has come first. Unless one is asked for, their names are the schema's,
        // and so no data.
        let mut names: Vec<_> = self.tool.arguments().collect();
        if let Some(Source::Argument(named)) = self.only {
            names = vec![named];
        }
        names.retain(|name| wanted(&Source::Argument(name.to_string())));
        names.sort_by_key(|name| !self.base.arguments.contains_key(*name));
        let arguments = names.into_iter().filter_map(|name| self.argument(name)).take(MAX_ARGUMENTS);

        let others = self.policy.sinks_of(self.tool).into_iter();
        let others = others.filter(|other| !other.one_way && other.name != sink.name && wanted(&other.source()));

        let files = self.policy.files.iter().map(|file| file.source());
        let files: Vec<_> = files.filter(|file| !sink.receives.has(file)).collect();
        let files = files.iter().any(wanted).then(|| {
            let without = self.changed(|run| run.staging.files_of = Some(sink.name.clone()));
            Variation { sources: files, runs: vec![self.base.clone(), without], fallback: None }
        });
        let all = arguments.chain(others.map(|other| self.replies(other))).chain(files);
        all.filter(|variation| variation.runs[0] != variation.runs[1]).collect()
    }

    fn changed(&self, change: impl FnOnce(&mut ReplayInput)) -> ReplayInput {
        let mut run = self.base.clone();
        change(&mut run);
        run
    }

    fn argument(&self, name: &str) -> Option<Variation> {
        let (own, with) =
            (self.base.arguments.get(name), |value| self.changed(|run| _ = run.arguments.insert(name.into(), value)));
        let (runs, fallback) = match self.standard {
            ProofStandard::AnyDifference => {
                let mut examples = (1..4).map(|variant| self.tool.example(name, variant));
                let value = self.value.cloned().or_else(|| examples.find(|value| own != Some(value)))?;
                (vec![self.base.clone(), with(value)], None)
            }
            ProofStandard::Content => {
                let choices = [mutations(own?), self.free_strings(name)].into_iter().flatten();
                let mut choices = choices.map(|values| values.into_iter().map(with).collect());
                (choices.next()?, choices.next())
            }
        };
        Some(Variation { sources: vec![Source::Argument(name.into())], runs, fallback })
    }

    /// Equally long examples from the schema. A short list of choices has too few, and choices are no content.
    fn free_strings(&self, name: &str) -> Option<Vec<Value>> {
        let examples: Vec<_> = (1..=CONTENT_VALUES * 2).map(|variant| self.tool.example(name, variant)).collect();
        let texts: BTreeSet<_> = examples.iter().filter_map(Value::as_str).collect();
        let lengths: BTreeSet<_> = texts.iter().map(|text| text.len()).collect();
        (texts.len() == examples.len() && lengths.len() == 1).then(|| examples[..CONTENT_VALUES as usize].to_vec())
    }

    fn replies(&self, other: &Sink) -> Variation {
        let with = |body: &Value| {
            let body = body.as_str().map_or_else(|| body.to_string(), String::from);
            self.changed(|run| _ = run.staging.replies.insert(other.name.clone(), body))
        };
        let body = serde_json::json!({"witness": "another reply"});
        let runs = match self.standard {
            ProofStandard::AnyDifference => vec![self.base.clone(), with(self.value.unwrap_or(&body))],
            ProofStandard::Content => (0..CONTENT_VALUES).map(|variant| with(&vary(&body, variant))).collect(),
        };
        Variation { sources: vec![other.source()], runs, fallback: None }
    }
}

/// The value and others of the same shape, if it has enough content to change.
fn mutations(value: &Value) -> Option<Vec<Value>> {
    let values: Vec<_> = (0..CONTENT_VALUES).map(|variant| vary_content(value, variant)).collect();
    let (before, after) = (values[0].to_string(), values[1].to_string());
    let changed = before.bytes().zip(after.bytes()).filter(|(before, after)| before != after);
    (changed.count() >= MIN_CONTENT_BYTES).then_some(values)
}

/// Like [`vary`], but numbers that may be counts stay, also within text.
fn vary_content(value: &Value, variant: u32) -> Value {
    let may_count = |text: &str| text.len() < MIN_CONTENT_DIGITS && text.bytes().all(|c| c.is_ascii_digit());
    match value {
        Value::Number(number) if may_count(number.as_str().trim_start_matches('-')) => value.clone(),
        Value::String(text) => {
            let chars = Vec::from_iter(text.chars());
            let runs = chars.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(String::from_iter);
            let varied = |run: &str| vary(&run.into(), variant).as_str().unwrap_or_default().to_owned();
            runs.map(|run| if may_count(&run) { run } else { varied(&run) }).collect::<String>().into()
        }
        Value::Array(items) => items.iter().map(|item| vary_content(item, variant)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, field)| (key, vary_content(field, variant))).collect(),
        _ => vary(value, variant),
    }
}
