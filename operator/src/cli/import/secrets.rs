//! Tells what may be a secret from what plainly is not. When in doubt, a value is a secret.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use url::Url;

/// Parts of the names of variables and flags that hold secrets.
const SECRET: &str = "auth bearer cookie cred dsn header key pass pat private pw secret session token webhook";
/// Last words of the names of variables that hold none.
const PUBLIC: &str = "database db dir directory domain email env file format host hostname lang level locale mode model \
                      name partition path port pythonioencoding region timeout timezone toolsets transport tz user username \
                      channel_ids org_id project_id team_id tenant_id";
/// These are passwords and keys as often as not.
const SHORT_FLAGS: [&str; 6] = ["-a", "-p", "-P", "-k", "-t", "-H"];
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
    /// The secrets that go with a protocol which Germline does not read, so that no placeholder can stand for them.
    pub plain: BTreeSet<String>,
    taken: BTreeSet<String>,
}

fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace("path", "").replace("pattern", "");
    SECRET.split(' ').any(|part| name.contains(part))
}

/// Whether it has a run of characters that no word, name or version has.
pub fn looks_random(text: &str) -> bool {
    let is_odd = |run: &str| run.len() >= 24 || (run.len() >= 12 && run.bytes().any(|c| c.is_ascii_digit()));
    let is_key = |word: &str| word.len() >= 20 && word.bytes().filter(u8::is_ascii_digit).count() >= 6;
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_odd) || text.split(['/', '@', '.', '=', ':']).any(is_key)
}

/// A reference to the client's own environment or prompts, as in `${env:TOKEN}`.
fn is_reference(value: &str) -> bool {
    value.contains("${")
}

/// Whether it has the form `user:password@`, `user/password@` or `;password=`, or is a user's name with more after it.
fn has_a_login(name: &str, value: &str) -> bool {
    let is_package = value.starts_with('@') || value.starts_with("npm:");
    (!is_package && value.rsplit_once('@').is_some_and(|(login, _)| login.contains([':', '/'])))
        || has_a_secret_pair(value)
        || (value.contains(':') && (name == "-u" || name.to_ascii_lowercase().contains("user")))
}

fn has_a_secret_pair(text: &str) -> bool {
    text.split([';', '&', ',', ' ', '?']).any(|pair| pair.split_once('=').is_some_and(|(name, _)| names_a_secret(name)))
}

/// Go's programs spell their options with one dash.
fn is_long_option(word: &str) -> bool {
    let known = "addr address auth key pass password path port project timeout tls token toolsets transport";
    word.starts_with("-api-") || known.split(' ').any(|option| option == &word[1..])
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
        self.keep(&name, Some(value));
        format!("$({name})")
    }

    fn keep(&mut self, name: &str, value: Option<&str>) {
        let scheme = value.and_then(|value| value.split_once("://")).map(|(scheme, _)| scheme.to_ascii_lowercase());
        if scheme.is_some_and(|scheme| !scheme.contains("http") && !scheme.starts_with("ws")) {
            self.plain.insert(name.into());
        }
        self.found.push((name.into(), value.filter(|value| !is_reference(value)).map(Into::into)));
    }

    /// The spec's text for a value in which only a bearer token is secret, such as a header or Notion's JSON of them.
    fn bearer(&mut self, hint: &str, value: &str) -> Option<String> {
        let (before, rest) = value.split_once("Bearer ")?;
        let (token, after) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
        let is_known = |word: &str| {
            matches!(word, "" | "Authorization" | "Notion" | "Version")
                || (word.len() <= 4 && word.parse::<u16>().is_ok())
        };
        let is_bare =
            [before, after].iter().flat_map(|text| text.split(['{', '}', '"', ':', ',', ' ', '-'])).all(is_known);
        is_bare.then(|| format!("{before}Bearer {}{after}", self.hide(&format!("{hint}_token"), token)))
    }

    /// The spec's text for a URL, if all that is secret in it is its password. Either way its origin is noted.
    fn url(&mut self, hint: &str, text: &str) -> Option<Option<String>> {
        let mut url = Url::parse(text).ok().filter(Url::has_host)?;
        let port = url.port().or(PORTS.iter().find(|(scheme, _)| *scheme == url.scheme()).map(|(_, port)| *port));
        let is_web = matches!(url.scheme(), "http" | "https" | "ws" | "wss");
        // A password with a slash in it makes the user's name pass for the host.
        if looks_random(url.host_str()?)
            || url.host_str()?.contains([';', '=', ','])
            || url[url::Position::BeforePath..].contains('@')
        {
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
            || has_a_secret_pair(url.path())
            || is_reference(text)
            || (names_a_secret(hint) && (is_web || port.is_none()))
            || is_lone_user
            || url.fragment().is_some()
            || looks_random(&url[url::Position::BeforePath..])
            || looks_random(url.username())
        {
            return Some(None);
        }
        let Some(password) = url.password().map(String::from) else { return Some(Some(literal(text))) };
        url.set_password(Some("PASSWORD")).ok()?;
        let reference = self.hide(&format!("{hint}_password"), &password);
        self.plain.extend(self.found.last().filter(|_| !is_web).map(|(name, _)| name.clone()));
        Some(Some(literal(url.as_str()).replacen(":PASSWORD@", &format!(":{reference}@"), 1)))
    }

    /// The public variables.
    pub fn env(&mut self, variables: Vec<(String, Option<String>)>) -> Vec<Value> {
        let mut public = Vec::new();
        let value_of =
            |name: String| variables.iter().find(|(other, _)| *other == name).and_then(|(_, value)| value.clone());
        // As in REDIS_HOST, REDIS_PORT and REDIS_PWD.
        for stem in variables.iter().filter_map(|(name, _)| name.strip_suffix("HOST")).filter(|stem| !stem.is_empty()) {
            let known = PORTS.iter().find(|(scheme, _)| {
                stem.to_ascii_lowercase().starts_with(scheme) || (stem == "PG" && *scheme == "postgres")
            });
            if let (Some(host), Some((scheme, port))) = (value_of(format!("{stem}HOST")), known) {
                self.url(
                    "",
                    &format!("{scheme}://{host}:{}", value_of(format!("{stem}PORT")).unwrap_or(port.to_string())),
                );
                self.plain.extend(variables.iter().map(|(name, _)| name.clone()).filter(|name| name.starts_with(stem)));
            }
        }
        for (name, value) in variables {
            let lower = name.to_ascii_lowercase().replace(['.', '-'], "_");
            let text = value.as_deref().and_then(|value| match self.url(&name, value) {
                Some(url) => url,
                _ if value.contains("Bearer ") => self.bearer(&name, value),
                _ if ["", "true", "false", "0", "1"].contains(&&*value.to_ascii_lowercase()) => Some(value.into()),
                _ if names_a_secret(&name) => None,
                None => (PUBLIC
                    .split(' ')
                    .any(|word| lower == word || lower.strip_suffix(word).is_some_and(|rest| rest.ends_with('_')))
                    && !has_a_login(&name, value)
                    && !looks_random(value)
                    && !value.contains(['=', '{'])
                    && !value.contains("://"))
                .then(|| literal(value)),
            });
            match text {
                Some(text) => public.push(json!({"name": name, "value": text})),
                None if self.found.iter().any(|(other, _)| *other == name) => {}
                None => self.keep(&name, value.as_deref()),
            }
        }
        public
    }

    pub fn args(&mut self, words: Vec<String>, is_npx: bool) -> Vec<String> {
        let (mut flag, mut output) = (String::new(), Vec::new());
        for word in words {
            let is_flag = |name: &str| {
                name.starts_with('-')
                    && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c))
                    && !looks_random(name)
            };
            let (before, hint, value) = match word.split_once('=') {
                Some((name, value)) if is_flag(name) => (format!("{name}="), name.to_owned(), value),
                _ if word.len() > 2
                    && SHORT_FLAGS.iter().any(|flag| word.starts_with(flag))
                    && !is_long_option(&word) =>
                {
                    (word[..2].to_owned(), word[..2].to_owned(), &word[2..])
                }
                _ if is_flag(&word) && (word.starts_with("--") || !names_a_secret(&flag)) => {
                    flag.clone_from(&word);
                    output.push(word);
                    continue;
                }
                _ => (String::new(), flag.clone(), &*word),
            };
            let is_usual = value.parse::<u16>().is_ok()
                || matches!(value, "stdio" | "sse" | "http" | "streamable-http")
                // The package of `npx -p`.
                || (hint == "-p" && before.is_empty() && is_npx && output.iter().all(|word: &String| word.starts_with('-')));
            let is_short = SHORT_FLAGS.contains(&&*hint) && !is_usual;
            let is_secret = names_a_secret(&hint) || is_short;
            let has_a_label =
                value.rsplit_once([':', '=']).is_some_and(|(label, _)| names_a_secret(label) || label.contains("://"));
            let text = match self.url(&hint, value) {
                Some(_) if is_short => None,
                Some(url) => url,
                _ if value.contains("Bearer ") => self.bearer(&hint, value),
                _ if value.starts_with("${workspaceFolder}") => Some(literal(value)),
                _ if is_secret || is_reference(value) => None,
                None => (!looks_random(value) && !has_a_label && !has_a_login(&hint, value)).then(|| literal(value)),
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
            sorter.args(given.split_whitespace().map(Into::into).collect(), true).join(" "),
            "-y @scope/server-name@2026.8.31 --port 80 --api-key $(API_KEY) --token=$(TOKEN) $(ARGUMENT) \
             postgres://me:$(PASSWORD)@db.example/shop $(ARGUMENT_2) $(ARGUMENT_3) cost$$"
        );
        assert_eq!(sorter.found[3], ("PASSWORD".into(), Some("p%40ss".into())));
        assert_eq!(Vec::from_iter(sorter.urls), ["https://a.example", "tcp://db.example:5432"]);
    }

    #[test]
    fn no_form_of_login_is_printed() {
        let given = "--dsn root:XYZ@tcp(db.example:3306)/shop jdbc:oracle:thin:scott/XYZ@db sqlserver://db.example/;password=XYZ;user=sa \
                     sqlserver://db.example;password=XYZ -pXYZ -a XYZ -P XYZ -p XYZ -pXYZpassword -k https://a.example/XYZ --user admin:XYZ --header Bearer_XYZ";
        let mut sorter = Sorter::default();
        let args = sorter.args(given.split_whitespace().map(Into::into).collect(), true);
        let env = [
            ("MYSQL_DATABASE", "root:XYZ@tcp(db)/shop"),
            ("API_USER", "admin:XYZ"),
            ("APP_ID", "XYZ"),
            ("H", r#"{"Authorization":"Bearer a","X-Id":"XYZ"}"#),
        ];
        let env = sorter.env(env.map(|(name, value)| (name.into(), Some(value.into()))).into());
        let printed = format!("{args:?}{env:?}{:?}", sorter.urls);
        assert!(!printed.contains("XYZ"), "{printed}");
    }

    #[test]
    fn only_a_databases_secrets_are_plain_and_a_bearer_token_keeps_its_frame() {
        let given = [
            ("REDIS_HOST", "r.example"),
            ("REDIS_PWD", "a"),
            ("OTHER_KEY", "b"),
            ("H", r#"{"Authorization": "Bearer c"}"#),
        ];
        let mut sorter = Sorter::default();
        let public = sorter.env(given.map(|(name, value)| (name.into(), Some(value.into()))).into());
        assert_eq!(public[1]["value"], r#"{"Authorization": "Bearer $(H_TOKEN)"}"#);
        assert!(sorter.plain.contains("REDIS_PWD") && !sorter.plain.contains("OTHER_KEY"));
        assert!(sorter.urls.contains("tcp://r.example:6379"));
        let words = ["-y", "-p", "package", "server", "-t", "stdio"];
        assert_eq!(sorter.args(words.map(Into::into).into(), true), words);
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
