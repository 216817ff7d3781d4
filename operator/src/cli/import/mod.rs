//! `germline import`: converts an MCP client's configuration file to GermlineTools.
//!
//! It never prints a value that may be a secret, not even in an error.

mod convert;
pub mod packages;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::{Value, json};

pub use self::convert::unique_name;
use self::convert::{Imported, convert};
use super::{Format, gateway, print, print_json, printable, read};

#[derive(clap::Args)]
pub struct ImportOptions {
    /// A JSON file with `mcpServers`, or with VS Code's `servers`; - for stdin.
    file: PathBuf,
    /// The namespace of the GermlineTools.
    #[arg(short, long)]
    namespace: Option<String>,
    /// Also create the Secrets in the cluster. An existing Secret is not changed.
    #[arg(long)]
    create_secrets: bool,
    /// With `json`, print a List, and the notes on stderr.
    #[arg(short, long, default_value = "text")]
    output: Format,
    #[command(flatten)]
    packages: packages::RegistryOptions,
    #[command(flatten)]
    cluster: gateway::ConnectionOptions,
}

/// Fails if a server had to be left out.
pub async fn run(options: ImportOptions) -> Result<ExitCode> {
    let file = options.file.display();
    let document = parse(&read(&options.file)?).with_context(|| format!("{file} is not JSON"))?;
    let lists = [&document["mcpServers"], &document["servers"], &document["mcp"]["servers"]];
    let servers = lists.into_iter().find_map(Value::as_object).filter(|servers| !servers.is_empty());
    let (mut names, mut is_whole, mut items) = (BTreeSet::new(), true, Vec::new());
    for (title, server) in servers.with_context(|| format!("{file} has no mcpServers"))? {
        let name = unique_name(title, &mut names);
        let Imported { spec, secrets, mut notes, .. } = match convert(&document, title, server, &name) {
            Ok(imported) => with_registry(&options, imported).await,
            Err(error) => {
                eprintln!("{}", printable(&format!("skipped {name:?}: {error:#}")));
                is_whole = false;
                continue;
            }
        };
        let mut missing: Vec<_> = secrets.iter().collect();
        if options.create_secrets && secrets.iter().any(|(_, value)| value.is_some()) {
            create(&options, &name, &secrets).await?;
            missing.retain(|(_, value)| value.is_none());
        }
        if !missing.is_empty() {
            notes.push(format!(
                "The Secret {name} needs the keys: {}.",
                super::list(missing.iter().map(|(key, _)| key), "")
            ));
        }
        let mut object = json!({"apiVersion": "germline.dev/v1alpha1", "kind": "GermlineTool", "metadata": {"name": name}, "spec": spec});
        options.namespace.iter().for_each(|namespace| object["metadata"]["namespace"] = namespace.as_str().into());
        let notes: String = notes
            .iter()
            .map(|note| format!("# {}\n", note.replace(|c: char| c.is_control() || !c.is_ascii(), "?")))
            .collect();
        match options.output {
            Format::Text => print(&format!("---\n{notes}{}", super::yaml::to_string(&object)?))?,
            Format::Json => {
                notes.lines().for_each(|note| eprintln!("{name}:{}", note.trim_start_matches('#')));
                items.push(object);
            }
        }
    }
    if options.output == Format::Json {
        print_json(&json!({"apiVersion": "v1", "kind": "List", "items": items}))?;
    }
    Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Editors allow comments and trailing commas. The parser's own message may quote the file.
fn parse(text: &str) -> Result<Value> {
    ensure!(
        text.bytes().filter(|c| b"[{".contains(c)).count() <= 100_000,
        "it has more than 100,000 lists and objects"
    );
    jsonc_parser::parse_to_serde_value(text, &Default::default())
        .map_err(|error| anyhow!("see line {}, column {}", error.line_display(), error.column_display()))
}

/// Sends `npx` or `uvx` to its registry, and lets the germline reach that.
async fn with_registry(options: &ImportOptions, mut imported: Imported) -> Imported {
    let Some((program, own)) = imported.launcher.take() else { return imported };
    match options.packages.source(&program, own).await {
        Some(packages::PackageRegistry { variable: (name, value), origins }) => {
            let others = imported.spec["env"].as_array().cloned().unwrap_or_default();
            imported.spec["env"] = [json!({"name": name, "value": value})].into_iter().chain(others).collect();
            imported.download_from(origins);
        }
        None => imported.notes.push(format!("Add the package registry of {program} to startup.endpoints.")),
    }
    imported
}

async fn create(options: &ImportOptions, name: &str, secrets: &[(String, Option<String>)]) -> Result<()> {
    let client = options.cluster.client().await?;
    let namespace = options.namespace.as_deref().unwrap_or(client.default_namespace());
    let api = Api::<Secret>::namespaced(client.clone(), namespace);
    let data: Value = secrets.iter().filter_map(|(key, value)| Some((key, value.as_deref()?))).collect();
    let secret = serde_json::from_value(json!({"metadata": {"name": name}, "stringData": data}))?;
    match api.create(&Default::default(), &secret).await {
        Ok(_) => eprintln!("created the Secret {name}"),
        Err(kube::Error::Api(status)) if status.code == 409 => eprintln!("the Secret {name} exists, and is left alone"),
        Err(kube::Error::Api(status)) if status.code == 404 => bail!("there is no namespace {namespace:?}"),
        // A webhook's message may quote the object.
        Err(kube::Error::Api(status)) => bail!("cannot create the Secret {name}: {} {}", status.code, status.reason),
        Err(error) => bail!("cannot create the Secret {name}: {error}"),
    }
    Ok(())
}
