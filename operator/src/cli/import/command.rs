//! From a client's command line to an image and what runs in it.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// The flags of `docker run` that take no value, and those that take one.
const SWITCHES: &str =
    "-i -t -it -ti -d -q --rm --init --interactive --tty --detach --quiet --read-only --privileged --no-healthcheck";
const OPTIONS: &str = "-e -v -p -u -w -l -m -h --env --env-file --entrypoint --volume --mount --name --network --net --publish --user \
                       --workdir --label --memory --cpus --hostname --add-host --dns --platform --pull --cap-add --cap-drop \
                       --security-opt --tmpfs --shm-size";

pub struct Command {
    pub image: String,
    /// The image's own entrypoint if this is not set.
    pub program: Option<String>,
    pub args: Vec<String>,
    /// With no value if the client takes it from its own environment.
    pub env: Vec<(String, Option<String>)>,
    pub notes: Vec<String>,
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

impl Command {
    pub fn read(server: &Value) -> Result<Self> {
        let command =
            server["command"].as_str().filter(|command| !command.trim().is_empty()).context("it has no command")?;
        ensure!(server["args"].is_null() || server["args"].is_array(), "its args are not a list");
        ensure!(server["env"].is_null() || server["env"].is_object(), "its env is not an object");
        // A path may have spaces, but a command that starts with a bare name is a whole line.
        let is_path = command.split_whitespace().next().is_some_and(|first| first.contains(['/', '\\']))
            && ![" -", "@", "://"].iter().any(|part| command.contains(part));
        let mut words: Vec<String> =
            if is_path { vec![command.into()] } else { command.split_whitespace().map(Into::into).collect() };
        ensure!(!words[0].contains('='), "its command must be one program, with its variables in env");
        words.extend(server["args"].as_array().into_iter().flatten().map(text));
        if words.len() > 2 && program(&words[0]) == "cmd" && words[1].eq_ignore_ascii_case("/c") {
            words.drain(..2);
        }
        let (program, args) = (program(&words.remove(0)), words);
        let env = server["env"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.clone(), (!value.is_null()).then(|| text(value))));
        let mut this = Self { image: String::new(), program: None, args, env: env.collect(), notes: Vec::new() };
        if !server["envFile"].is_null() {
            this.notes.push("Add the variables of its envFile.".into());
        }
        this.image = match &*program {
            "docker" | "podman" => return this.docker_run(),
            "germline" => bail!("it is a bridge to Germline, and no server"),
            "npx" => "node:24-slim".into(),
            "uvx" => "astral/uv:python3.13-trixie-slim".into(),
            other => {
                let is_name = other.bytes().all(|c| c.is_ascii_alphanumeric() || b"._+-".contains(&c));
                ensure!(is_name, "its command must be one program, with the rest in args");
                this.notes.push(format!("Replace the image with one that has {other} and the server."));
                "replace-me.invalid/image".into()
            }
        };
        this.program = Some(program);
        this.checked()
    }

    fn docker_run(mut self) -> Result<Self> {
        let (mut words, outer) = (std::mem::take(&mut self.args).into_iter(), std::mem::take(&mut self.env));
        ensure!(words.next().as_deref() == Some("run"), "only `docker run` can be imported");
        self.image = loop {
            let word = words.next().context("its `docker run` names no image")?;
            let (flag, value) = match word.split_once('=') {
                _ if !word.starts_with('-') => break word,
                _ if SWITCHES.split(' ').any(|switch| switch == word) => continue,
                _ if word.len() > 2 && word.starts_with("-e") => ("-e", word[2..].trim_start_matches('=').to_owned()),
                Some((flag, value)) => (flag, value.to_owned()),
                None if OPTIONS.split(' ').any(|option| option == word) => (&*word, words.next().unwrap_or_default()),
                None => bail!("its `docker run` has a flag that is not understood; write it as --flag=value"),
            };
            match (flag, value.split_once('=')) {
                ("-e" | "--env", Some((name, value))) => self.env.push((name.into(), Some(value.into()))),
                ("-e" | "--env", None) => {
                    self.env.push(outer.iter().find(|(name, _)| *name == value).cloned().unwrap_or((value, None)))
                }
                ("--entrypoint", _) => self.program = Some(value),
                ("-v" | "--volume" | "--mount", _) => self.notes.push("Declare its mount as files or volumes.".into()),
                ("--env-file", _) => self.notes.push("Add the variables of its --env-file.".into()),
                _ => {}
            }
        };
        ensure!(!self.image.contains(['=', ' ']), "its `docker run` has a flag that is not understood");
        self.args = words.collect();
        self.checked()
    }

    fn checked(self) -> Result<Self> {
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                && name.len() <= 128
                && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"_.-".contains(&c))
        };
        if !self.env.iter().all(|(name, _)| is_name(name)) {
            bail!("a variable's name is not letters, digits and _.-");
        }
        Ok(self)
    }
}

/// The name of a program, without its folder or Windows's ending.
fn program(path: &str) -> String {
    let name = path.trim().rsplit(['/', '\\']).next().unwrap_or_default();
    let stem = name
        .rsplit_once('.')
        .filter(|(_, ending)| ["exe", "cmd", "bat"].iter().any(|known| ending.eq_ignore_ascii_case(known)));
    stem.map_or(name.into(), |(stem, _)| stem.to_ascii_lowercase())
}
