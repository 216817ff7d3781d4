//! From one server of a client's file to a spec. It does no I/O.
//!
//! A value reaches the spec, a note or an error only if it is provably public, and the spec allows no more than the
//! file did.
//!
//! | Module | Job |
//! |---|---|
//! | `command`, `shell`, `docker`, `launcher` | what is run, in which image, and where it is downloaded from |
//! | `restrictions` | tool lists and timeouts |
//! | `names`, `public` | which values may be printed |
//! | `arguments`, `values`, `secrets` | taking all the others out |
//! | `sink` | the endpoints, and how each secret is delivered |
//! | `remote` | a server that is a URL |

mod arguments;
mod command;
mod docker;
mod launcher;
mod names;
mod public;
mod remote;
mod restrictions;
mod secrets;
mod shell;
mod sink;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use germline_api::GermlineToolSpec;
use serde_json::{Value, json};

use self::command::ServerCommand;
use self::docker::DockerRun;
use self::launcher::{Downloads, LauncherWord};
use self::names::has;
use self::public::consists_of;
pub use self::public::looks_random;
use self::secrets::Extracted;

const PROXIES: &str = "all_proxy http_proxy https_proxy no_proxy npm_config_proxy npm_config_https_proxy";
const DEFAULT_PYTHON: &str = "3.13";

pub struct Imported {
    pub spec: Value,
    /// The keys of its Secret, each with its value if the file has one that can be used.
    pub secrets: Vec<(String, Option<String>)>,
    /// What the user must still do.
    pub notes: Vec<String>,
    pub launcher: Option<Launcher>,
}

/// A program that downloads the server from a package registry.
#[derive(Debug)]
pub struct Launcher {
    pub program: String,
    /// The registry that the file names.
    pub registry: Option<String>,
    /// The arguments that name packages.
    pub packages: Vec<String>,
}

impl Imported {
    /// Lets the germline reach these origins while it starts.
    pub fn download_from(&mut self, origins: BTreeSet<String>) {
        for origin in origins {
            let (list, entry) = (&mut self.spec["startup"]["endpoints"], json!({"url": origin}));
            let others = list.as_array().into_iter().flatten().filter(|other| **other != entry).cloned();
            *list = others.chain([entry.clone()]).collect();
        }
    }
}

/// The name of a GermlineTool for a server with this title, which is none of those `taken`.
pub fn unique_name(title: &str, taken: &mut BTreeSet<String>) -> String {
    // Some clients use the command or the URL as the title.
    let title = if looks_random(title) || title.contains(['=', ':', '?']) || title.contains(" -") { "" } else { title };
    let words: Vec<_> = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let stem: String = words.join("-").to_ascii_lowercase().chars().take(56).collect();
    let stem = Some(stem.trim_end_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("server");
    let mut names = std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}-{number}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}

/// `server` is the entry of `file` with this `title`, and `name` is that of its GermlineTool and its Secret.
pub fn convert(file: &Value, title: &str, server: &Value, name: &str) -> Result<Imported> {
    let mut notes = Vec::new();
    let restrictions = restrictions::read(file, title, server.as_object().context("it is not an object")?, &mut notes)?;
    if let Some(url) = ["url", "serverUrl", "httpUrl"]
        .iter()
        .find_map(|key| server[key].as_str())
        .filter(|_| server["command"].is_null())
    {
        let (mut spec, mut found) = (restrictions, Extracted::default());
        spec["remote"] = remote::spec(name, url, server, &mut found, &mut notes)?;
        let secrets = found.secrets.into_iter().map(|secret| (secret.key, secret.value)).collect();
        serde_json::from_value::<GermlineToolSpec>(spec.clone())?.policy("")?;
        return Ok(Imported { spec, secrets, notes, launcher: None });
    }
    let mut command = ServerCommand::read(server)?;
    let in_docker = has("docker podman", &command.program());
    let mut container = if in_docker { docker::read(&mut command, &mut notes)? } else { DockerRun::default() };
    if !in_docker {
        launcher::use_npx_or_uvx(&mut command);
    }
    let is_program_given = !in_docker || container.has_entrypoint;
    // After an image, the first word is a program only if it is a well-known one.
    let has_program = is_program_given || has("bash env node npx python python3 sh uv uvx", &command.program());
    if in_docker && has_program {
        command.unwrap()?;
    }
    let program = if has_program { command.program() } else { String::new() };
    ensure!(program != "germline", "it is a bridge to Germline, and no server");
    let ServerCommand { mut words, mut env, folder } = command;
    if let Some(folder) = folder.as_ref().filter(|_| in_docker) {
        container.change_folder(folder, &mut notes);
    }
    let path = has_program.then(|| words.remove(0)).map(|path| if in_docker { path } else { program.clone() });
    let is_one_program = |path: &String| !path.is_empty() && consists_of(path, "/._+-") && !looks_random(path);
    ensure!(path.iter().all(is_one_program), "its command must be one program, with the rest in args");

    if env.extract_if(.., |(name, _)| has(PROXIES, &name.to_ascii_lowercase())).count() > 0 {
        notes.push("Its proxy variables were left out; the chart's egress.proxy sets a proxy for all servers.".into());
    }
    env.retain(|(name, _)| in_docker || !has("HOME PATH", name));
    if !server["envFile"].is_null() {
        notes.push("Add the variables of its envFile, which may restrict the server.".into());
    }
    let mut downloads = Downloads::default();
    let registries = downloads.variables(&program, &mut env)?;
    let mut words = downloads.words(&program, words)?;
    words.splice(..0, path.clone().filter(|_| !is_program_given).map(LauncherWord::Public));
    if downloads.had_login {
        notes.push("The login in a download's URL was left out, since the germline gets no credential.".into());
    }

    let mut found = Extracted { taken: env.iter().map(|(name, _)| name.clone()).collect(), ..Extracted::default() };
    let args = found.arguments(words, &mut env);
    let mut variables = found.variables(&env);
    variables.extend(registries.into_iter().map(|(name, value)| json!({"name": name, "value": value})));
    let is_path = |word: &str| word.starts_with(['/', '~', '.']) || word.contains("$$") || word.contains(":\\");
    let mut values = args.iter().map(String::as_str).chain(variables.iter().flat_map(|one| one["value"].as_str()));
    let is_credential = |word: &str| found.secrets.iter().any(|secret| secret.file.as_deref() == Some(word));
    let has_path = values.any(|word| is_path(word) && !is_credential(word));
    if !in_docker && (has_path || folder.is_some() || !server["cwd"].is_null()) {
        notes.push("Paths of your machine do not exist in the cluster; declare them as files or volumes.".into());
    }
    if container.is_offline {
        (found.endpoints, downloads.origins) = Default::default();
        notes.push("It ran with --network none, so no host that it names is an endpoint.".into());
    }

    let mut spec =
        json!({"image": if in_docker { container.image.clone() } else { image(&program, &downloads, &mut notes) }});
    let sinks = Vec::from_iter(sink::sink(name, &mut found, &mut notes)?);
    let command = Vec::from_iter(path.filter(|_| is_program_given));
    let lists =
        [("command", json!(command)), ("args", json!(args)), ("env", json!(variables)), ("sinks", json!(sinks))];
    lists.into_iter().filter(|(_, list)| *list != json!([])).for_each(|(field, list)| spec[field] = list);
    for (field, value) in [&restrictions, &container.fields].into_iter().flat_map(Value::as_object).flatten() {
        spec[field] = value.clone();
    }
    let credentials = spec["sinks"][0]["credentials"].as_array().cloned().unwrap_or_default();
    let has_plain = credentials.iter().any(|credential| credential["delivery"] == "Plain");
    let is_relay = downloads.is_relay() && !spec["sinks"].is_null();
    if has_plain || is_relay || credentials.iter().any(|credential| credential["inject"]["postgres"].is_object()) {
        // The server may need the real value, its database or its remote server to start.
        spec["startup"]["sink"] = spec["sinks"][0]["name"].clone();
    }
    if !has_plain {
        // A copy that holds a real secret keeps the default, which is a pod to itself.
        spec["isolation"] = "Process".into();
    }
    let mut seen = BTreeSet::new();
    notes.retain(|note| seen.insert(note.clone()));
    let mut imported = Imported {
        spec,
        secrets: found.secrets.into_iter().map(|secret| (secret.key, secret.value)).collect(),
        notes,
        launcher: (has("npx uvx", &program) && !container.is_offline).then_some(Launcher {
            program,
            registry: downloads.registry,
            packages: downloads.packages,
        }),
    };
    imported.download_from(downloads.origins);
    // These errors quote only the spec.
    serde_json::from_value::<GermlineToolSpec>(imported.spec.clone())?.policy("")?;
    Ok(imported)
}

/// An image that has `npx` or `uvx`. `None` for any other program.
pub fn launcher_image(program: &str, needs_git: bool, python: Option<&str>) -> Option<String> {
    let slim = if needs_git { "" } else { "-slim" };
    match program {
        "npx" => Some(format!("node:24{slim}")),
        "uvx" => Some(format!("astral/uv:python{}-trixie{slim}", python.unwrap_or(DEFAULT_PYTHON))),
        _ => None,
    }
}

fn image(program: &str, downloads: &Downloads, notes: &mut Vec<String>) -> String {
    let python = downloads.python.as_deref().map(|wanted| wanted.trim_start_matches("python"));
    let is_published = |version: &&str| version.strip_prefix("3.").is_some_and(|minor| has("9 10 11 12 13 14", minor));
    if program == "uvx" && python.is_some_and(|version| !is_published(&version)) {
        notes.push(format!(
            "The image has only Python {DEFAULT_PYTHON}; check that against the version that uvx asks for."
        ));
    }
    launcher_image(program, downloads.needs_git, python.filter(is_published)).unwrap_or_else(|| {
        notes.push(format!("Replace the image with one that has {program} and the server."));
        "replace-me.invalid/image".into()
    })
}
