//! Finds the program that a client's command starts, inside wrappers such as `env`, `sh -c` and `cmd /c`.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::names::has;
use super::public::{consists_of, looks_random};
use super::shell;

const SHELLS: &str = "ash bash dash sh zsh";
const MAX_WORDS: usize = 1024;

/// A variable has no value if the client takes it from its own environment.
pub type Variables = Vec<(String, Option<String>)>;

#[derive(Default)]
pub struct ServerCommand {
    /// The program as the file spells it, and then its arguments.
    pub words: Vec<String>,
    pub env: Variables,
    /// Where a shell line changes to before it starts the program.
    pub folder: Option<String>,
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

impl ServerCommand {
    pub fn read(server: &Value) -> Result<Self> {
        let command = server["command"].as_str().map(str::trim).filter(|command| !command.is_empty());
        let command = command.context("it has no command")?;
        ensure!(server["args"].is_null() || server["args"].is_array(), "its args are not a list");
        ensure!(server["env"].is_null() || server["env"].is_object(), "its env is not an object");
        let mut this = Self::default();
        this.words = if is_one_path(command) { vec![command.into()] } else { line(command, &mut this.folder)? };
        this.words.extend(server["args"].as_array().into_iter().flatten().map(text));
        for (name, value) in server["env"].as_object().into_iter().flatten() {
            this.set(name, (!value.is_null()).then(|| text(value)))?;
        }
        this.unwrap()?;
        Ok(this)
    }

    pub fn set(&mut self, name: &str, value: Option<String>) -> Result<()> {
        ensure!(is_variable(name), "a variable's name is not letters, digits and _.-, or looks like a secret");
        self.env.retain(|(other, _)| other != name);
        self.env.push((name.into(), value));
        ensure!(self.env.len() <= 127, "it has more than 127 variables");
        Ok(())
    }

    pub fn program(&self) -> String {
        self.words.first().map(|word| program(word)).unwrap_or_default()
    }

    /// Takes off `env`, `exec`, `NAME=value`, `sh -c` and `cmd /c`.
    pub fn unwrap(&mut self) -> Result<()> {
        for _ in 0..MAX_WORDS {
            ensure!(self.words.len() <= MAX_WORDS, "it has more than {MAX_WORDS} arguments");
            let (program, words) = (self.program(), std::mem::take(&mut self.words));
            let (first, rest) = words.split_first().context("its command starts no program")?;
            self.words = if let Some((name, value)) = first.split_once('=') {
                self.set(name, Some(value.into()))?;
                rest.into()
            } else if has("cross-env env exec", &program) {
                ensure!(!rest.first().is_some_and(|word| word.starts_with('-')), "its {program} has a flag");
                rest.into()
            } else if let Some(at) = line_position(&program, rest) {
                match &rest[at..] {
                    [whole] if has(SHELLS, &program) => shell::words(whole, &mut self.folder)?,
                    [whole] => line(whole, &mut self.folder)?,
                    many if has(SHELLS, &program) || many.iter().any(|word| has("& && | || ; > <", word)) => {
                        bail!("its shell is given more than one command")
                    }
                    many => many.into(),
                }
            } else {
                self.words = words;
                return Ok(());
            };
        }
        bail!("its command has too many wrappers")
    }
}

/// Where, among its arguments, a shell finds the line that it runs.
fn line_position(program: &str, args: &[String]) -> Option<usize> {
    let is_flag: fn(&str) -> bool = match program {
        "cmd" => |word| word.eq_ignore_ascii_case("/c"),
        "powershell" | "pwsh" => |word| has("-c -command", &word.to_ascii_lowercase()),
        shell if has(SHELLS, shell) => |word| word.starts_with('-') && !word.starts_with("--") && word.contains('c'),
        _ => return None,
    };
    let mut flags = args.iter().take_while(|word| word.starts_with('-') || (word.starts_with('/') && word.len() == 2));
    flags.position(|word| is_flag(word)).map(|at| at + 1)
}

/// A command line of any system. On Windows a backslash separates folders.
fn line(text: &str, folder: &mut Option<String>) -> Result<Vec<String>> {
    shell::words(&if text.contains(":\\") { text.replace('\\', "\\\\") } else { text.into() }, folder)
}

/// A path may have spaces, but so has a whole line.
fn is_one_path(command: &str) -> bool {
    let is_program = has("bun bunx deno docker java node npx podman python python3 uv uvx", &program(command))
        || [".exe", ".cmd", ".bat"].iter().any(|ending| command.to_ascii_lowercase().ends_with(ending));
    let mut words = command.split_whitespace();
    let starts_as_path = words.next().is_some_and(|first| first.contains(['/', '\\']) && !first.contains('='));
    !command.contains(char::is_whitespace)
        || (starts_as_path
            && is_program
            && !words.any(|word| word.starts_with(['-', '/']) || word.contains([':', '='])))
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.len() <= 128
        && consists_of(name, "_.-")
        && !looks_random(name)
}

/// The name of a program, without its folder or Windows's ending.
fn program(path: &str) -> String {
    let name = path.trim().rsplit(['/', '\\']).next().unwrap_or_default();
    let stem = name.rsplit_once('.').filter(|(_, ending)| has("exe cmd bat", &ending.to_ascii_lowercase()));
    stem.map_or(name.into(), |(stem, _)| stem.to_ascii_lowercase())
}
