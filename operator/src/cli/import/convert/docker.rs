//! Converts a `docker run` command to an image, a command and resource limits.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::command::ServerCommand;
use super::names::{SettingName, has};
use super::public::{consists_of, is_digits, is_name, is_public};

/// The flags that take no value, and those that take one.
const SWITCHES: &str =
    "-i -t -it -ti -d -q --rm --init --interactive --tty --detach --quiet --read-only --privileged --no-healthcheck";
const OPTIONS: &str = "-e -v -p -u -w -l -m -h --env --env-file --entrypoint --volume --mount --name --network --net \
                       --publish --user --workdir --label --memory --cpus --hostname --add-host --dns --platform --pull \
                       --cap-add --cap-drop --security-opt --tmpfs --shm-size --pids-limit --ulimit --memory-swap";
/// Options that restrict nothing, or nothing that Germline allows.
const HARMLESS: &str = "-p -l -h --name --publish --label --hostname --platform --pull --cap-add --cap-drop";

#[derive(Default)]
pub struct DockerRun {
    pub image: String,
    /// Whether the command's first word replaces the image's ENTRYPOINT.
    pub has_entrypoint: bool,
    /// It may reach nothing.
    pub is_offline: bool,
    /// Fields of the spec.
    pub fields: Value,
}

/// Replaces `command` with what runs in the container.
pub fn read(command: &mut ServerCommand, notes: &mut Vec<String>) -> Result<DockerRun> {
    let (outer, mut container) = (std::mem::take(command), DockerRun::default());
    let mut words = outer.words.into_iter().skip(1).skip_while(|word| word == "container");
    ensure!(words.next().as_deref() == Some("run"), "only `docker run` can be imported");
    container.image = loop {
        let word = words.next().context("its `docker run` names no image")?;
        let (flag, value) = match word.split_once('=') {
            _ if !word.starts_with('-') => break word,
            _ if has(SWITCHES, &word) => continue,
            _ if word.len() > 2 && word.get(..2).is_some_and(|flag| has(OPTIONS, flag)) => {
                (&word[..2], word[2..].trim_start_matches('=').to_owned())
            }
            Some((flag, value)) if flag.strip_prefix("--").is_some_and(is_name) => (flag, value.to_owned()),
            None if has(OPTIONS, &word) => (&*word, words.next().unwrap_or_default()),
            _ => bail!("its `docker run` has a flag that is not understood; write it as --flag=value"),
        };
        match (flag, value.split_once('=')) {
            ("-e" | "--env", Some((name, value))) => command.set(name, Some(value.into()))?,
            ("-e" | "--env", None) => {
                let passed = outer.env.iter().find(|(name, _)| *name == value);
                command.set(&value, passed.and_then(|(_, value)| value.clone()))?
            }
            ("--entrypoint", _) => {
                (container.has_entrypoint, command.words) =
                    (!value.is_empty(), Vec::from_iter((!value.is_empty()).then_some(value)))
            }
            _ => container.option(flag, &value, notes)?,
        }
    };
    let (name, digest) = container.image.split_once("@sha256:").unwrap_or((&container.image, ""));
    let is_image = !name.is_empty() && consists_of(name, "-_./:") && digest.bytes().all(|c| c.is_ascii_hexdigit());
    ensure!(is_image, "its `docker run` names no image, or has a flag that is not understood");
    command.words.extend(words);
    Ok(container)
}

impl DockerRun {
    pub fn change_folder(&mut self, folder: &str, notes: &mut Vec<String>) {
        match folder.starts_with('/') && is_public(&SettingName::new("dir"), folder) {
            true => self.fields["workingDir"] = folder.into(),
            false => notes.push("Set workingDir to the absolute path of the folder that it runs in.".into()),
        }
    }

    fn option(&mut self, flag: &str, value: &str, notes: &mut Vec<String>) -> Result<()> {
        let unreadable = || format!("the {flag} of its `docker run` is not understood");
        match flag {
            "-v" | "--volume" | "--mount" => {
                let is_read_only = value.split([':', ',', '=']).any(|part| has("ro readonly", part));
                notes.push(match is_read_only {
                    true => "Declare its read-only mount under files, or as a volume with readOnly: true.".into(),
                    false => "Declare its mount as a sink's volume.".into(),
                });
            }
            "--env-file" => notes.push("Add the variables of its --env-file, which may restrict the server.".into()),
            "--network" | "--net" if value == "none" => self.is_offline = true,
            "--network" | "--net" if has("bridge default host", value) => {}
            "--network" | "--net" => {
                notes.push("Its Docker network may have reached less than the endpoints here; check them.".into())
            }
            "-m" | "--memory" => {
                let lower = value.to_ascii_lowercase();
                let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
                let units = [("", ""), ("k", "Ki"), ("m", "Mi"), ("g", "Gi")];
                let unit = units.iter().find(|(own, _)| *own == unit.trim_end_matches(['i', 'b']));
                let (_, unit) = unit.filter(|_| number.parse::<f64>().is_ok()).with_context(unreadable)?;
                self.fields["resources"]["limits"]["memory"] = format!("{number}{unit}").into();
            }
            "--cpus" => {
                ensure!(value.len() <= 8 && value.split('.').all(is_digits), unreadable());
                self.fields["resources"]["limits"]["cpu"] = value.into();
            }
            "-u" | "--user" => {
                let ids: Vec<_> = value.split(':').map(|id| id.parse::<i32>().ok().filter(|id| *id > 0)).collect();
                match ids[..] {
                    [Some(user)] => self.fields["securityContext"] = json!({"runAsUser": user}),
                    [Some(user), Some(group)] => {
                        self.fields["securityContext"] = json!({"runAsUser": user, "runAsGroup": group})
                    }
                    _ => notes.push("Its --user is root or a name; set securityContext if it needs one id.".into()),
                }
            }
            "-w" | "--workdir" => self.change_folder(value, notes),
            _ if has(HARMLESS, flag) => {}
            _ => notes.push(format!("The {flag} of its `docker run` has no equivalent, and does not apply here.")),
        }
        Ok(())
    }
}
