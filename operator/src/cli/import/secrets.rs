//! Tells what may be a secret from what plainly is not. When in doubt, a value is a secret.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use url::Url;

/// Parts of the names of variables and flags that hold secrets.
const SECRET: [&str; 14] = [
    "auth", "bearer", "cookie", "cred", "header", "key", "pass", "pat", "private", "pw", "secret", "session", "token",
    "webhook",
];
/// Last words of the names of variables that hold none.
const PUBLIC: [&str; 25] = [
    "database",
    "db",
    "dir",
    "directory",
    "domain",
    "email",
    "env",
    "file",
    "format",
    "host",
    "hostname",
    "lang",
    "level",
    "locale",
    "mode",
    "model",
    "name",
    "path",
    "port",
    "region",
    "timeout",
    "timezone",
    "transport",
    "tz",
    "user",
];
const PORTS: [(&str, u16); 9] = [
    ("postgres", 5432),
    ("postgresql", 5432),
    ("mysql", 3306),
    ("mariadb", 3306),
    ("redis", 6379),
    ("rediss", 6379),
    ("mongodb", 27017),
    ("sqlserver", 1433),
    ("amqp", 5672),
];

/// Each variable that holds a secret, with its value if the file has one.
pub type Found = Vec<(String, Option<String>)>;

#[derive(Default)]
pub struct Sorter {
    pub found: Found,
    /// The endpoints that the values name.
    pub urls: BTreeSet<String>,
    taken: BTreeSet<String>,
}

fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace("path", "").replace("pattern", "");
    SECRET.iter().any(|part| name.contains(part))
}

/// Whether it has a run of characters that no word, name or version has.
fn looks_random(text: &str) -> bool {
    let is_odd = |run: &str| run.len() >= 24 || (run.len() >= 12 && run.bytes().any(|c| c.is_ascii_digit()));
    let is_key = |word: &str| word.len() >= 20 && word.bytes().filter(u8::is_ascii_digit).count() >= 6;
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_odd) || text.split(['/', '@', '.', '=', ':']).any(is_key)
}

/// A reference to the client's own environment or prompts, as in `${env:TOKEN}`.
fn is_reference(value: &str) -> bool {
    value.starts_with("${") && value.ends_with('}')
}

/// As a spec's text, in which `$` has a meaning.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

impl Sorter {
    pub fn new<'a>(variables: impl Iterator<Item = &'a String>) -> Self {
        Self { taken: variables.cloned().collect(), ..Self::default() }
    }

    /// Takes a secret out, and gives the reference that stands for it.
    fn hide(&mut self, hint: &str, value: &str) -> String {
        let stem = hint
            .trim_start_matches(|c: char| !c.is_ascii_alphabetic())
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let stem = if stem.is_empty() || looks_random(&stem) { "ARGUMENT".into() } else { stem.to_ascii_uppercase() };
        let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
        let name = names.find(|name| self.taken.insert(name.clone())).unwrap_or_default();
        self.found.push((name.clone(), (!is_reference(value)).then(|| value.into())));
        format!("$({name})")
    }

    /// The spec's text for a URL, if all that is secret in it is its password. Either way its origin is noted.
    fn url(&mut self, hint: &str, text: &str) -> Option<Option<String>> {
        let mut url = Url::parse(text).ok().filter(Url::has_host)?;
        let port = url.port().or(PORTS.iter().find(|(scheme, _)| *scheme == url.scheme()).map(|(_, port)| *port));
        let is_web = matches!(url.scheme(), "http" | "https" | "ws" | "wss");
        // A password with a slash in it makes the user's name pass for the host.
        if looks_random(url.host_str()?) || url[url::Position::BeforePath..].contains('@') {
            return Some(None);
        }
        self.urls.extend(if is_web {
            Some(url.origin().ascii_serialization())
        } else {
            port.map(|port| format!("tcp://{}:{port}", url.host_str().unwrap_or_default()))
        });
        let has_secret_query = url.query_pairs().any(|(name, _)| is_web || names_a_secret(&name));
        let is_lone_user = !url.username().is_empty() && (is_web || url.password().is_none());
        if has_secret_query
            || is_lone_user
            || url.fragment().is_some()
            || looks_random(&url[url::Position::BeforePath..])
            || looks_random(url.username())
        {
            return Some(None);
        }
        let Some(password) = url.password().map(String::from) else { return Some(Some(literal(text))) };
        url.set_password(Some("PASSWORD")).ok()?;
        Some(Some(literal(url.as_str()).replacen(
            ":PASSWORD@",
            &format!(":{}@", self.hide(&format!("{hint}_password"), &password)),
            1,
        )))
    }

    /// The public variables.
    pub fn env(&mut self, variables: Vec<(String, Option<String>)>) -> Vec<Value> {
        let mut public = Vec::new();
        for (name, value) in variables {
            let value = value.filter(|value| !is_reference(value));
            let last = name.rsplit(['_', '.', '-']).next().unwrap_or_default().to_ascii_lowercase();
            let text = value.as_deref().and_then(|value| match self.url(&name, value) {
                _ if ["", "true", "false", "0", "1"].contains(&&*value.to_ascii_lowercase()) => Some(value.into()),
                _ if names_a_secret(&name) => None,
                Some(url) => url,
                None => (PUBLIC.contains(&&*last)
                    && !looks_random(value)
                    && !value.contains(['=', '{'])
                    && !value.contains("://"))
                .then(|| literal(value)),
            });
            match text {
                Some(text) => public.push(json!({"name": name, "value": text})),
                None if self.found.iter().any(|(other, _)| *other == name) => {}
                None => self.found.push((name, value)),
            }
        }
        public
    }

    pub fn args(&mut self, words: Vec<String>) -> Vec<String> {
        let (mut flag, mut output) = (String::new(), Vec::new());
        for word in words {
            let is_flag = |name: &str| {
                name.starts_with('-')
                    && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c))
                    && !looks_random(name)
            };
            let (before, hint, value) = match word.split_once('=') {
                Some((name, value)) if is_flag(name) => (format!("{name}="), name.to_owned(), value),
                _ if is_flag(&word) && (word.starts_with("--") || !names_a_secret(&flag)) => {
                    flag.clone_from(&word);
                    output.push(word);
                    continue;
                }
                _ => (String::new(), flag.clone(), &*word),
            };
            // `-p` and `-k` are passwords and keys as often as not.
            let is_secret = names_a_secret(&hint)
                || (matches!(&*hint, "-p" | "-k" | "-t" | "-H")
                    && value.parse::<u16>().is_err()
                    && !value.starts_with('@'));
            let has_a_label =
                value.rsplit_once([':', '=']).is_some_and(|(label, _)| names_a_secret(label) || label.contains("://"));
            let text = match self.url(&hint, value) {
                _ if is_secret || is_reference(value) => None,
                Some(url) => url,
                None => (!looks_random(value) && !has_a_label).then(|| literal(value)),
            };
            output.push(before + &text.unwrap_or_else(|| self.hide(&hint, value)));
            flag.clear();
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_leave_arguments_and_all_else_stays() {
        let given = "-y @scope/server-name@2026.8.31 --port 80 --api-key hunter2 --token=abc sk_live_51Hx9aQ2bC3dE4 \
                     postgres://me:p%40ss@db.example/shop Authorization:Bearer https://a.example/?sig=x cost$";
        let mut sorter = Sorter::default();
        assert_eq!(
            sorter.args(given.split_whitespace().map(Into::into).collect()).join(" "),
            "-y @scope/server-name@2026.8.31 --port 80 --api-key $(API_KEY) --token=$(TOKEN) $(ARGUMENT) \
             postgres://me:$(PASSWORD)@db.example/shop $(ARGUMENT_2) $(ARGUMENT_3) cost$$"
        );
        assert_eq!(sorter.found[3], ("PASSWORD".into(), Some("p%40ss".into())));
        assert_eq!(Vec::from_iter(sorter.urls), ["https://a.example", "tcp://db.example:5432"]);
    }

    #[test]
    fn a_variable_is_public_only_if_it_plainly_is() {
        let given = [
            ("LOG_LEVEL", "debug"),
            ("API_URL", "https://a.example/v1"),
            ("DEBUG", "true"),
            ("WHATEVER", "hunter2"),
            ("DB_URL", "mysql://me:a/b@db.example"),
            ("PIN", "1234"),
            ("TOKEN", "${input:token}"),
        ];
        let mut sorter = Sorter::default();
        let public = sorter.env(given.map(|(name, value)| (name.into(), Some(value.into()))).into());
        assert_eq!(
            public.iter().map(|variable| &variable["name"]).collect::<Vec<_>>(),
            ["LOG_LEVEL", "API_URL", "DEBUG"]
        );
        assert_eq!(
            sorter.found.iter().map(|(_, value)| value.is_some()).collect::<Vec<_>>(),
            [true, true, true, false]
        );
    }
}
