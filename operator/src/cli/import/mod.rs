//! `germline import`. No value that may be a secret is ever printed, even in an error.

mod command;
mod packages;
mod secrets;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::{Map, Value, json};

use self::command::Command;
use self::secrets::Sorter;
use super::{Format, gateway, print, print_json, printable, read};

/// Stands where the file does not say which host a secret is for.
const UNKNOWN_HOST: &str = "https://replace-me.invalid";

#[derive(clap::Args)]
pub struct Options {
    /// A JSON file with `mcpServers`, or with VS Code's `servers`; - for stdin.
    file: PathBuf,
    /// The namespace of the GermlineTools.
    #[arg(short, long)]
    namespace: Option<String>,
    /// Also create the Secrets, with the kubeconfig. One that exists is left alone.
    #[arg(long)]
    create_secrets: bool,
    /// With `json`, print a List, and the notes on stderr.
    #[arg(short, long, default_value = "text")]
    output: Format,
    #[command(flatten)]
    packages: packages::Options,
    #[command(flatten)]
    cluster: gateway::Options,
}

struct Imported {
    spec: Value,
    secrets: secrets::Found,
    /// What the user must still do.
    notes: Vec<String>,
}

/// Fails if a server had to be left out.
pub async fn run(options: Options) -> Result<ExitCode> {
    let file = options.file.display();
    let document = parse(&read(&options.file)?).with_context(|| format!("{file} is not JSON"))?;
    let lists = [&document["mcpServers"], &document["servers"], &document["mcp"]["servers"]];
    let servers = lists.into_iter().find_map(Value::as_object).filter(|servers| !servers.is_empty());
    let (mut names, mut is_whole, mut items) = (BTreeSet::new(), true, Vec::new());
    for (title, server) in servers.with_context(|| format!("{file} has no mcpServers"))? {
        let name = unique_name(title, &mut names);
        let Imported { spec, secrets, mut notes } = match convert(&options, &name, server).await {
            Ok(imported) => imported,
            Err(error) => {
                eprintln!("{}", printable(&format!("skipped {title:?}: {error:#}")));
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
            Format::Text => print(&format!("---\n{notes}{}", serde_saphyr::to_string(&object)?))?,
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

fn unique_name(title: &str, taken: &mut BTreeSet<String>) -> String {
    let words: Vec<_> = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let stem: String = words.join("-").to_ascii_lowercase().chars().take(56).collect();
    let stem = Some(stem.trim_end_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("server");
    let mut names = std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}-{number}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}

async fn convert(options: &Options, name: &str, server: &Value) -> Result<Imported> {
    if server["command"].is_null() && (server["url"].is_string() || server["serverUrl"].is_string()) {
        bail!("it is a remote server, and Germline runs only local ones");
    }
    ensure!(server["disabled"] != true, "it is disabled");
    let Command { image, program, args, mut env, mut notes } = Command::read(server)?;
    let mut spec = Map::from_iter([("image".to_owned(), image.into())]);
    let mut sorter = Sorter::new(env.iter().map(|(name, _)| name));
    let registry = env
        .extract_if(.., |(name, _)| packages::names_a_registry(program.as_deref(), name))
        .last()
        .and_then(|(_, url)| url);
    let (mut env, args) = (sorter.env(env), sorter.args(args, program.as_deref() == Some("npx")));
    if args.iter().filter(|word| !word.starts_with('-') && !word.contains("$(")).count() > 1 {
        notes.push("A password that looks like any other word cannot be recognised; check args.".into());
    }
    if let Some(program) = &program {
        spec.insert("command".into(), json!([program]));
        match options.packages.source(program, registry).await {
            Some(packages::Source { variable: (name, value), origins }) => {
                env.insert(0, json!({"name": name, "value": value}));
                spec.insert("startup".into(), json!({"endpoints": endpoints(origins)}));
            }
            None if matches!(&**program, "npx" | "uvx") => {
                notes.push(format!("Add the package registry of {program} to startup.endpoints."))
            }
            None => {}
        }
    }
    spec.extend(
        [("args".into(), json!(args)), ("env".into(), json!(env))].into_iter().filter(|(_, list)| *list != json!([])),
    );
    if args.iter().any(|word| {
        word.starts_with(['/', '~']) || word.starts_with("./") || word.contains("${") || word.contains(":\\")
    }) {
        notes.push("Paths of your machine do not exist in the cluster; declare them as files or volumes.".into());
    }

    let (secrets, mut urls) = (sorter.found, sorter.urls);
    if !secrets.is_empty() || !urls.is_empty() {
        if secrets.iter().any(|(key, _)| sorter.plain.contains(key)) {
            notes.push("The server sees each Plain credential, as a protocol other than HTTP needs.".into());
        }
        let credential = |(key, _): &(String, _)| {
            let mut credential = json!({"secretKeyRef": {"name": name, "key": key}, "env": key});
            sorter.plain.contains(key).then(|| credential["delivery"] = "Plain".into());
            credential
        };
        let has_placeholders = secrets.iter().any(|(key, _)| !sorter.plain.contains(key));
        if urls.is_empty() || (has_placeholders && urls.iter().all(|url| url.starts_with("tcp:"))) {
            notes.push(format!("Replace {UNKNOWN_HOST} with the API that the credentials are for."));
            urls.insert(UNKNOWN_HOST.into());
        } else if urls.iter().any(|url| {
            ["//localhost", "//127.", "//[::1]", "//host.docker.internal"].iter().any(|host| url.contains(host))
        }) {
            notes.push("An endpoint is on your machine; name one that the cluster can reach.".into());
        }
        let mut sink = json!({"name": "api", "receives": ["all"], "endpoints": endpoints(urls)});
        if !secrets.is_empty() {
            sink["credentials"] = secrets.iter().map(credential).collect();
            notes.push("Each value that is not plainly public became a credential; move those that are to env.".into());
        }
        spec.insert("sinks".into(), json!([sink]));
    } else {
        notes.push("It has no sink, so it reaches nothing; `germline call --suggest` shows what it tries to.".into());
    }
    ensure!(secrets.len() <= 8, "{} of its values may be secrets, and a sink has up to 8 credentials", secrets.len());
    Ok(Imported { spec: spec.into(), secrets, notes })
}

fn endpoints(urls: BTreeSet<String>) -> Value {
    urls.into_iter().map(|url| json!({"url": url})).collect()
}

async fn create(options: &Options, name: &str, secrets: &secrets::Found) -> Result<()> {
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
