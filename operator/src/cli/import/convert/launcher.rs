//! Separates the packages and registries of launchers such as `npx` and `uvx` from the server's own arguments.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use url::Url;

use super::command::{ServerCommand, Variables};
use super::names::{SettingName, has};
use super::public::{consists_of, is_host, is_lower_words, is_name, is_words, looks_random};

const SWITCHES: &str = "-y -q -s -n -v -U -- --yes --no --quiet --silent --verbose --bun --offline --prefer-offline \
                        --prefer-online --no-install --ignore-scripts --ignore-existing --legacy-peer-deps --isolated \
                        --refresh --reinstall --upgrade --no-cache --no-config --no-progress --native-tls";
/// Flags whose value is a package or a version.
const PACKAGES: &str = "-p -w --package --from --with --python --prerelease --refresh-package --loglevel";
const REGISTRY: &str = "-i --registry --index-url --default-index";
const MORE_REGISTRIES: &str = "-f --index --extra-index-url --find-links";

/// Packages that only relay to a remote server.
const RELAYS: &str = "mcp-proxy mcp-remote supergateway";

/// Replaces a launcher that does the same as `npx` or `uvx`, for which there are images.
pub fn use_npx_or_uvx(command: &mut ServerCommand) {
    let (program, args) = (command.program(), Vec::from_iter(command.words.iter().skip(1).map(String::as_str)));
    let words = match (&*program, &args[..]) {
        _ if args.contains(&"--bun") => return,
        ("bunx" | "pnpx", rest) | ("bun", ["x", rest @ ..]) | ("pnpm" | "yarn", ["dlx", rest @ ..]) => {
            [&["npx"], rest].concat()
        }
        ("pipx", ["run", "--spec", rest @ ..]) => [&["uvx", "--from"], rest].concat(),
        ("pipx", ["run", rest @ ..]) | ("uv", ["tool", "run", rest @ ..]) => [&["uvx"], rest].concat(),
        _ => return,
    };
    command.words = words.into_iter().map(Into::into).collect();
}

pub enum LauncherWord {
    /// The launcher needs it before there is any sink, so it cannot come from a Secret.
    Public(String),
    Unknown(String),
}

/// What the germline downloads from while it starts.
#[derive(Default)]
pub struct Downloads {
    /// The registry that the file names in place of the usual one.
    pub registry: Option<String>,
    /// The origins of other registries, and of packages that are given by URL.
    pub origins: BTreeSet<String>,
    /// The arguments that name packages.
    pub packages: Vec<String>,
    pub needs_git: bool,
    /// The Python that `uvx` is asked to use.
    pub python: Option<String>,
    /// A URL had a user name or a password, which was taken out.
    pub had_login: bool,
}

impl Downloads {
    pub fn is_relay(&self) -> bool {
        self.packages.iter().any(|package| package.split(['@', '=']).next().is_some_and(|name| has(RELAYS, name)))
    }

    /// Takes out the variables that name registries, and gives back those that are still needed.
    pub fn variables(&mut self, program: &str, env: &mut Variables) -> Result<Vec<(String, String)>> {
        let (main, more) = match program {
            "npx" => ("NPM_CONFIG_REGISTRY", ""),
            "uvx" => ("UV_DEFAULT_INDEX UV_INDEX_URL", "UV_INDEX UV_EXTRA_INDEX_URL UV_FIND_LINKS"),
            _ => return Ok(Vec::new()),
        };
        // The image has only that Python, so the variable is not needed.
        self.python = env.extract_if(.., |(name, _)| name == "UV_PYTHON").last().and_then(|(_, value)| value);
        let mut kept = Vec::new();
        for (name, value) in env.extract_if(.., |(name, _)| has(&format!("{main} {more}"), &name.to_ascii_uppercase()))
        {
            let urls = value.iter().flat_map(|value| value.split_whitespace());
            if has(main, &name.to_ascii_uppercase()) {
                self.registry = urls.map(|url| self.clean(url)).last().transpose()?.map(Into::into);
            } else {
                kept.push((name, urls.map(|url| self.source(url)).collect::<Result<Vec<_>>>()?.join(" ")));
            }
        }
        Ok(kept)
    }

    pub fn words(&mut self, program: &str, args: Vec<String>) -> Result<Vec<LauncherWord>> {
        let (mut rest, mut words) = (args.into_iter().peekable(), Vec::new());
        let runs = |word: &String| match program {
            "npm" | "pnpm" | "yarn" | "pipx" | "poetry" => has("dlx exec run", word),
            _ => program.starts_with("python") && word == "-m",
        };
        if program == "uv" {
            words.extend(std::iter::from_fn(|| rest.next_if(|word| word != "run")).map(LauncherWord::Unknown));
        }
        match rest.next_if(|word| program == "uv" || runs(word)) {
            Some(verb) => words.push(LauncherWord::Public(verb)),
            None if has("bunx npx pnpx uvx", program) => {}
            None => return Ok(words.into_iter().chain(rest.map(LauncherWord::Unknown)).collect()),
        }
        // If a flag names the package, the first other word is a command in it.
        let mut has_package = false;
        while let Some(word) = rest.next() {
            if !word.starts_with('-') {
                let package = self.package(program, &word)?;
                self.packages.extend((!has_package).then(|| package.clone()));
                words.push(LauncherWord::Public(package));
                break;
            }
            let (flag, attached) = word.split_once('=').map_or((&*word, None), |(flag, value)| (flag, Some(value)));
            let is_scoped =
                flag.strip_prefix("--@").and_then(|rest| rest.strip_suffix(":registry")).is_some_and(is_name);
            let name = SettingName::new(flag);
            let mut value =
                || attached.map(String::from).or_else(|| rest.next()).context("a flag of its launcher has no value");
            if has(SWITCHES, &word) {
                words.push(LauncherWord::Public(word));
            } else if has(REGISTRY, flag) && has("npx uvx", program) {
                self.registry = Some(self.clean(&value()?)?.into());
            } else if has(REGISTRY, flag) || has(MORE_REGISTRIES, flag) || is_scoped {
                words.push(LauncherWord::Public(format!("{flag}={}", self.source(&value()?)?)));
            } else if has(PACKAGES, flag) {
                let package = self.package(program, &value()?)?;
                let is_main = has(if program == "npx" { "-p --package" } else { "--from" }, flag);
                has_package |= is_main;
                if program == "uvx" && has("-p --python", flag) {
                    self.python = Some(package.clone());
                }
                self.packages.extend((is_main || has("-w --with", flag)).then(|| package.clone()));
                words.extend([flag.into(), package].map(LauncherWord::Public));
            } else if attached.is_some() || name.is_secret() || name.is_path() || name.ends_in("project") {
                words.push(LauncherWord::Unknown(word.clone()));
                words.extend(rest.next_if(|_| attached.is_none()).map(LauncherWord::Unknown));
            } else {
                bail!("its {program} has a flag that is not understood; write it as --flag=value");
            }
        }
        Ok(words.into_iter().chain(rest.map(LauncherWord::Unknown)).collect())
    }

    fn package(&mut self, program: &str, text: &str) -> Result<String> {
        const UNCLEAR: &str = "the name of its package may hold a secret";
        if let Some((before, _)) = text.split_once("://") {
            // As in `name @ git+https://…`.
            let (name, url) = text.split_at(before.rfind(['@', ' ']).map_or(0, |at| at + 1));
            ensure!(is_words(name, "-_.[],@ "), UNCLEAR);
            let (git, url) = url.strip_prefix("git+").map_or(("", url), |url| ("git+", url));
            self.needs_git |= !git.is_empty() || url.contains(".git");
            return Ok(format!("{name}{git}{}", self.source(url)?));
        }
        let repository = text.strip_prefix("github:").or(Some(text).filter(|text| {
            program == "npx" && text.starts_with(char::is_alphanumeric) && text.contains('/') && !text.contains(':')
        }));
        if repository.is_some() {
            self.needs_git = true;
            self.origins.extend(["https://github.com", "https://codeload.github.com"].map(Into::into));
        }
        let bare = repository.unwrap_or(text).replace("npm:", "");
        ensure!(consists_of(&bare, "@/._-+^~<>=!,[]*# ") && !looks_random(&without_commits(&bare)), UNCLEAR);
        Ok(text.into())
    }

    fn source(&mut self, text: &str) -> Result<String> {
        let url = self.clean(text)?;
        self.origins.insert(url.origin().ascii_serialization());
        Ok(url.into())
    }

    /// The URL without its login, since the germline gets no credential.
    fn clean(&mut self, text: &str) -> Result<Url> {
        const UNCLEAR: &str =
            "it downloads from a URL that is not HTTP, or whose host, path or query may hold a secret";
        let mut url = Url::parse(text).ok().filter(|url| has("http https", url.scheme())).context(UNCLEAR)?;
        self.had_login |= !url.username().is_empty() || url.password().is_some();
        url.set_username("").and(url.set_password(None)).ok().context(UNCLEAR)?;
        let path = without_commits(&url[url::Position::BeforePath..]);
        let (path, fragment) = path.split_once('#').unwrap_or((&path, ""));
        let is_public = url.host_str().is_some_and(is_host)
            && is_words(path, "/-_.@+")
            && is_lower_words(fragment.trim_start_matches("subdirectory=").trim_start_matches("egg="), "/-_.");
        ensure!(is_public, UNCLEAR);
        Ok(url)
    }
}

/// Leaves out a commit's id after `@` or `#`.
fn without_commits(text: &str) -> String {
    let is_commit = |(index, part): &(usize, &str)| {
        let id = part.trim_end_matches(['@', '#']);
        *index > 0 && (7..=40).contains(&id.len()) && id.bytes().all(|c| c.is_ascii_hexdigit())
    };
    let parts = text.split_inclusive(['@', '#']).enumerate();
    parts.map(|part| if is_commit(&part) { part.1.trim_start_matches(char::is_alphanumeric) } else { part.1 }).collect()
}
