//! Converts a server's arguments and environment variables, moving each secret into a credential.

use serde_json::{Value, json};

use super::command::Variables;
use super::launcher::LauncherWord;
use super::names::{SettingName, has};
use super::public::{is_host, is_lower_words, is_name, is_public};
use super::secrets::{Extracted, ExtractedSecret, NamedEndpoint, SecretKind, ValueLocation};
use super::values::{PORTS, literal};

/// Single letters after which a password stands as often as not.
const SHORT_SECRETS: &str = "-a -k -p -P -w";
/// Flags of one dash that are a word, as in Go and Java.
const ONE_DASH: &str = "-cp -jar -jvm";

/// Whether the whole word is the name of a flag. `-psecret` is `-p` with a value.
fn is_flag(word: &str) -> bool {
    let Some(rest) = word.strip_prefix('-') else { return false };
    match rest.strip_prefix('-') {
        Some(name) => name.is_empty() || (is_name(name) && name.starts_with(char::is_lowercase)),
        None if rest.len() == 1 => rest.starts_with(char::is_alphabetic),
        None => {
            let is_known = |word: &String| SettingName::new(word).is_known() || has("log read", word);
            has(ONE_DASH, word)
                || (is_lower_words(rest, "-") && is_name(rest) && SettingName::new(rest).words().iter().all(is_known))
        }
    }
}

impl Extracted {
    /// A variable that only fills in a header is taken out of `env`, so that its secret has one credential.
    pub fn arguments(&mut self, words: Vec<LauncherWord>, env: &mut Variables) -> Vec<String> {
        let (mut flag, mut output, mut named) = (String::new(), Vec::new(), Vec::new());
        for word in words {
            let before = std::mem::take(&mut flag);
            let word = match word {
                LauncherWord::Public(word) => {
                    output.push(literal(&word));
                    continue;
                }
                LauncherWord::Unknown(word) => word,
            };
            // A password may start with a dash.
            let name = SettingName::new(&before);
            let is_value = name.ends_in("apikey key pass passwd password pwd secret token")
                && !name.has_any("no disable use")
                || (has(SHORT_SECRETS, &before) && word.len() > 2 && !word.starts_with("--"));
            let property =
                word.strip_prefix("-D").and_then(|rest| rest.split_once('=')).filter(|(name, _)| is_name(name));
            let (frame, name, value) = match (word.split_once('='), property) {
                _ if is_value => ("", &*before, &*word),
                _ if is_flag(&word) => {
                    flag.clone_from(&word);
                    output.push(word);
                    continue;
                }
                (Some((name, value)), _) if is_flag(name) => (&word[..=name.len()], name, value),
                (_, Some((name, value))) => (&word[..name.len() + 3], name, value),
                _ if word.get(..2).is_some_and(|start| has(SHORT_SECRETS, start) || has("-H -u", start)) => {
                    (&word[..2], &word[..2], &word[2..])
                }
                _ => ("", &*before, &*word),
            };
            named.push((name.to_owned(), Some(value.to_owned())));
            output.push(format!("{frame}{}", self.argument(name, value, env)));
        }
        self.host_and_port(&named);
        output
    }

    fn argument(&mut self, flag: &str, value: &str, env: &mut Variables) -> String {
        // A single letter says nothing of the value, or of its host.
        let place = ValueLocation::named(if flag == "-H" {
            "header"
        } else if flag.len() == 2 {
            ""
        } else {
            flag
        });
        if has(SHORT_SECRETS, flag) {
            return self.hide(&place, SecretKind::of(&place, value), value);
        } else if !place.name.ends_in("header headers") {
            return self.value(&place, value);
        }
        let mut value = value.to_owned();
        env.retain(|(name, own)| {
            let reference = format!("${{{name}}}");
            let Some(own) = own.as_ref().filter(|_| value.contains(&reference)) else { return true };
            // The variable may be a secret whatever the header is called.
            if !value.split([':', '=']).next().is_some_and(|header| SettingName::new(header).ends_in_secret()) {
                return true;
            }
            value = value.replacen(&reference, own, 1);
            false
        });
        self.value(&place, &value)
    }

    /// The entries of the spec's `env`.
    pub fn variables(&mut self, variables: &Variables) -> Vec<Value> {
        self.host_and_port(variables);
        let mut entries = Vec::new();
        for (name, value) in variables {
            let place = ValueLocation::named(name);
            let Some(value) = value else {
                let kind = SecretKind::of(&place, "");
                self.secrets.push(ExtractedSecret { key: name.clone(), value: None, place, kind, file: None });
                continue;
            };
            let text = self.value(&place, value);
            match self.secrets.last_mut().filter(|secret| text == format!("$({})", secret.key)) {
                // All of it is hidden, so the credential can be the variable.
                Some(secret) => secret.key.clone_from(name),
                None => entries.push(json!({"name": name, "value": text})),
            }
        }
        entries
    }

    /// Finds a database that is named in parts, as by `REDIS_HOST` and `REDIS_PORT`.
    fn host_and_port(&mut self, values: &Variables) {
        let values: Vec<_> =
            values.iter().filter_map(|(name, value)| Some((SettingName::new(name), value.as_ref()?))).collect();
        for (name, host) in &values {
            if !name.ends_in("host hostname") || name.is_proxy_or_registry() || !is_host(host) || !is_public(name, host)
            {
                continue;
            }
            let service = name.service();
            let given = values.iter().find(|(other, _)| other.ends_in("port") && other.service() == service);
            let given = given.and_then(|(_, port)| port.parse::<u16>().ok().filter(|port| *port > 0));
            let usual = PORTS.iter().find(|(protocol, port)| name.has_any(protocol) || given == Some(*port));
            if let Some(port) =
                given.filter(|_| usual.is_some() || name.needs_the_real_value()).or(usual.map(|(_, port)| *port))
            {
                let host = host.to_ascii_lowercase();
                self.endpoints.push(NamedEndpoint { origin: format!("tcp://{host}:{port}"), host, service });
            }
        }
    }
}
