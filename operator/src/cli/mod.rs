//! The commands that people run, and their shared input and output.

pub mod bridge;
pub mod call;
pub mod connect;
pub mod consent;
pub mod doctor;
mod gateway;
pub mod grant;
pub mod import;
pub mod learn;
pub mod plan;
pub mod profile;
mod readiness;
pub mod receipt;
mod relay;
mod replayable;
mod suggest;
mod temporary;
mod token;
pub mod trial;
pub mod witness;
pub mod yaml;

use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use germline_flow::Arguments;
use germline_protocol::json;
use serde_json::Value;

/// The exit code when a command could not run. A negative result, such as a receipt that does not verify, gives 1.
pub const ERROR: u8 = 2;
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Readable text. Kubernetes objects are printed as YAML.
    #[value(alias = "yaml")]
    Text,
    Json,
}

/// A call's arguments.
#[derive(clap::Args)]
pub struct ArgumentOptions {
    /// The arguments, each as NAME=TEXT or NAME:=JSON, or as one JSON object.
    #[arg(value_name = "ARGUMENT")]
    words: Vec<String>,
}

impl ArgumentOptions {
    fn parse(&self) -> Result<Arguments> {
        let mut arguments = Arguments::new();
        for word in &self.words {
            if word.trim_start().starts_with('{') {
                arguments.extend(json::parse_object(word).context("the arguments are not a JSON object")?);
                continue;
            }
            let Some((name, value)) = word.split_once('=') else {
                bail!("the argument {word:?} is not NAME=TEXT or NAME:=JSON")
            };
            match name.strip_suffix(':') {
                Some(name) => {
                    arguments.insert(name.into(), json::parse(value).with_context(|| format!("{name} is not JSON"))?)
                }
                None => arguments.insert(name.into(), Value::from(value)),
            };
        }
        Ok(arguments)
    }
}

pub fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A thread that reads stdin would never end.
    runtime.shutdown_background();
    result
}

/// Escapes control characters, so that a server's text cannot control the terminal.
pub fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() && c != '\n' && c != '\t' { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

/// An error with its causes. The API server's refusals are given in its own words, without the client's debug output.
pub fn describe(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            parts.push(if status.message.is_empty() { status.reason.clone() } else { status.message.clone() });
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}

/// Writes to stdout. A closed pipe is not an error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(printable(text).as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}

/// As JSON escapes only some control characters, this escapes the others in the same way.
pub fn print_json(value: &Value) -> Result<()> {
    let escape = |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", c as u32) } else { c.into() };
    print(&format!("{value:#}\n").chars().map(escape).collect::<String>())
}

/// Reads a text file, or stdin for `-`, as UTF-8 or as the UTF-16 that Windows tools write.
fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).with_context(|| format!("cannot open {}", path.display()))?)
    };
    source
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} is larger than 64 MiB", path.display());
    Ok(germline_text::decode(&bytes).map_err(|error| anyhow!("{} {error}", path.display()))?.into())
}

fn list(items: impl IntoIterator<Item = impl ToString>, none: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { none.into() } else { items.join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_of_the_api_server_is_given_in_its_own_words() {
        let status = kube::core::Status::failure("ada cannot get services/proxy", "Forbidden").with_code(403);
        let error = anyhow::Error::from(kube::Error::Api(status.boxed())).context("cannot connect");
        assert_eq!(describe(&error), "cannot connect: ada cannot get services/proxy");
    }
}
