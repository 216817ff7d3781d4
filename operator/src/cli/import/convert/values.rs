//! Rewrites one value for the spec. Its public parts stay, and each other part becomes a reference to a Secret.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::names::{SettingName, has};
use super::public::{consists_of, is_api_segment, is_host, is_lower_words, is_name, is_public, key_file_ending};
use super::secrets::{Extracted, NamedEndpoint, SecretKind, SecretOwner, ValueLocation};

/// A value that lies deeper within others is hidden whole.
const MAX_DEPTH: u8 = 4;
/// The ports of the protocols that Germline passes on unread.
pub const PORTS: [(&str, u16); 11] = [
    ("postgres", 5432),
    ("postgresql", 5432),
    ("pg", 5432),
    ("mysql", 3306),
    ("mariadb", 3306),
    ("redis", 6379),
    ("rediss", 6379),
    ("mongodb", 27017),
    ("sqlserver", 1433),
    ("mssql", 1433),
    ("amqp", 5672),
];

/// As a spec's text, in which `$` has a meaning.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8().map_or(text.into(), Into::into)
}

/// The parts of a URL as they are written. A parser would reorder, encode and forgive them.
struct UrlParts<'a> {
    scheme: &'a str,
    login: Option<&'a str>,
    /// With the port, if it has one.
    authority: &'a str,
    host: &'a str,
    port: Option<u16>,
    path: &'a str,
    query: Option<&'a str>,
}

impl<'a> UrlParts<'a> {
    /// `None` if the host cannot be told for certain, as when a password has a slash in it.
    fn of(text: &'a str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let (front, back) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (login, authority) = front.rsplit_once('@').map_or((None, front), |(login, host)| (Some(login), host));
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().ok().filter(|port| *port > 0)?)),
            None => (authority, None),
        };
        let (path, query) = back.split_once('?').map_or((back, None), |(path, query)| (path, Some(query)));
        let is_clear = is_lower_words(scheme.trim_start_matches("jdbc:"), "+") && is_host(host);
        (is_clear && !back.contains('@') && !rest.contains('#')).then_some(Self {
            scheme,
            login,
            authority,
            host,
            port,
            path,
            query,
        })
    }

    fn is_web(&self) -> bool {
        has("http https ws wss", self.scheme)
    }

    fn origin(&self) -> Option<String> {
        if self.is_web() {
            let url = url::Url::parse(&format!("{}://{}", self.scheme.replace("ws", "http"), self.authority));
            return Some(url.ok()?.origin().ascii_serialization());
        }
        if self.scheme == "mongodb+srv" && self.port.is_none() && self.host.split('.').count() > 2 {
            return Some(format!("mongodb+srv://{}", self.host.to_ascii_lowercase()));
        }
        // With `+srv` the real hosts are in DNS.
        let protocol =
            self.scheme.trim_start_matches("jdbc:").split('+').next().filter(|_| !self.scheme.ends_with("+srv"))?;
        let port = self.port.or(PORTS.iter().find(|(own, _)| *own == protocol).map(|(_, port)| *port))?;
        Some(format!("tcp://{}:{port}", self.host.to_ascii_lowercase()))
    }
}

impl Extracted {
    pub fn value(&mut self, place: &ValueLocation, value: &str) -> String {
        if is_public(&place.name, value) {
            return literal(value);
        } else if let Some(ending) = key_file_ending(value).filter(|_| place.name.is_secret()) {
            return self.hide_file(place, ending);
        }
        let framed = value.split_once(' ').filter(|(scheme, token)| {
            has("bearer token", &scheme.to_ascii_lowercase()) && !token.trim().is_empty() && !token.trim().contains(' ')
        });
        if let Some((scheme, token)) = framed {
            return format!("{scheme} {}", self.hide(place, SecretKind::Token, token.trim()));
        }
        self.depth += 1;
        let parts = if place.name.ends_in_secret() || self.depth > MAX_DEPTH { None } else { self.parts(place, value) };
        self.depth -= 1;
        parts.unwrap_or_else(|| self.hide(place, SecretKind::of(place, value), value))
    }

    /// For a value that has a structure.
    fn parts(&mut self, place: &ValueLocation, value: &str) -> Option<String> {
        let is_header = place.name.ends_in("header headers");
        if let Ok(mut object @ Value::Object(_)) = serde_json::from_str(value) {
            let is_clear = (is_header || !place.name.is_secret()) && has_clear_keys(&object, is_header);
            return is_clear.then(|| {
                self.json(place, &mut object, is_header);
                object.to_string()
            });
        }
        if let Some(parts) = UrlParts::of(value).filter(|_| !is_header) {
            return Some(self.url(place, &parts));
        }
        if let Some(file) = ["file://", "sqlite:///"].iter().find_map(|scheme| value.strip_prefix(scheme)) {
            return is_public(&SettingName::default(), file).then(|| literal(value));
        }
        self.has_other_hosts |= value.contains("://") || value.contains("@tcp(") || value.matches('=').count() > 2;
        let (name, rest) = value.split_at(value.find([':', '='])?);
        let (separator, inner) = rest.split_at(rest.len() - rest[1..].trim_start().len());
        // One of several pairs, or the padding of base64.
        let is_one_pair = !inner.is_empty()
            && !inner.starts_with('=')
            && (!inner.contains([';', '&', ',', '\n']) || inner.contains("://"));
        if !is_name(name) || !is_one_pair || (place.name.is_secret() && !is_header) {
            return None;
        }
        let (words, is_pair) = (SettingName::new(name), separator.starts_with('='));
        let inner_place = match is_header || (!is_pair && name.eq_ignore_ascii_case("authorization")) {
            true if consists_of(name, "-_") && (words.is_known() || words.has_any("x")) => {
                place.part(name, Some("header"))
            }
            false if is_pair && words.is_known() && !inner.contains(' ') => ValueLocation::named(name),
            _ => return None,
        };
        Some(format!("{name}{separator}{}", self.value(&inner_place, inner)))
    }

    fn json(&mut self, place: &ValueLocation, value: &mut Value, is_header: bool) {
        match value {
            Value::String(text) => *text = self.value(place, text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(place, item, false)),
            Value::Object(fields) => {
                for (key, value) in fields {
                    let inner = if is_header { place.part(key, Some("header")) } else { within(place, key) };
                    self.json(&inner, value, inner.name.ends_in("headers"));
                }
            }
            _ => {}
        }
    }

    fn url(&mut self, outer: &ValueLocation, url: &UrlParts<'_>) -> String {
        let origin = url.origin().filter(|_| !outer.name.is_proxy_or_registry());
        self.has_other_hosts |= origin.is_none();
        self.endpoints.extend(origin.clone().map(|origin| NamedEndpoint {
            origin,
            host: url.host.to_ascii_lowercase(),
            service: outer.name.service(),
        }));
        let owner = ValueLocation {
            owner: origin.map_or(SecretOwner::Unknown, SecretOwner::Origin),
            ..ValueLocation::default()
        };
        let place = |part: &str| owner.part(&format!("{} {part}", outer.name.words().join(" ")), None);

        let mut text = format!("{}://", url.scheme);
        if let Some(login) = url.login {
            // A token often stands in the user's place, with a dummy for the password.
            let is_user = |(user, password): &(&str, &str)| {
                is_lower_words(user, "-_.") && password.len() > 1 && !has("x-oauth-basic api_token", password)
            };
            text += &match login.split_once(':').filter(is_user) {
                Some((user, password)) if url.is_web() => {
                    format!("{user}:{}", self.hide(&place("password"), SecretKind::Password, &decoded(password)))
                }
                Some((user, password))
                    if has("postgres postgresql", url.scheme) && owner.owner != SecretOwner::Unknown =>
                {
                    let is_clear =
                        url.query.is_some_and(|query| query.split('&').any(|pair| pair == "sslmode=disable"));
                    let login = ValueLocation { inject: Some(("postgres", user.into())), ..place("password") };
                    format!("{user}:{}", self.hide(&login, SecretKind::Postgres { tls: !is_clear }, &decoded(password)))
                }
                Some((user, password)) => {
                    format!("{user}:{}", self.hide(&place("password"), SecretKind::Setting, password))
                }
                None if url.is_web() && !login.contains(':') => {
                    self.hide(&place("token"), SecretKind::Password, &decoded(login))
                }
                None => self.hide(&place("login"), SecretKind::Setting, login),
            };
            text.push('@');
        }
        text += url.authority;

        let segments: Vec<_> = url.path.split('/').collect();
        let is_database = !url.is_web() && segments.len() == 2 && is_lower_words(segments[1], "-_");
        let is_unknown = |segment: &&str| !is_database && !is_api_segment(segment);
        text += &match segments.iter().position(is_unknown).zip(segments.iter().rposition(is_unknown)) {
            Some((first, last)) => {
                let hidden = self.hide(&place("url path"), SecretKind::Setting, &segments[first..=last].join("/"));
                [&segments[..first], &[&*hidden], &segments[last + 1..]].concat().join("/")
            }
            None => url.path.into(),
        };
        let Some(query) = url.query else { return text };
        let is_parameter = |(name, value): &(&str, &str)| is_name(name) && !value.is_empty() && !value.starts_with('=');
        let pairs: Option<Vec<_>> = query.split('&').map(|pair| pair.split_once('=').filter(is_parameter)).collect();
        let Some(pairs) = pairs else {
            return format!("{text}?{}", self.hide(&place("query"), SecretKind::Setting, query));
        };
        let mut pair = |(name, value): (&str, &str)| {
            let place = owner.part(name, Some("query"));
            let value = match SecretKind::of(&place, value) {
                _ if is_public(&place.name, value) => literal(value),
                SecretKind::Token if url.is_web() => self.hide(&place, SecretKind::Token, &decoded(value)),
                _ => self.hide(&place, SecretKind::Setting, value),
            };
            format!("{name}={value}")
        };
        format!("{text}?{}", pairs.into_iter().map(&mut pair).collect::<Vec<_>>().join("&"))
    }
}

/// The place of a field of JSON. In `{"jira": {"url": …, "token": …}}`, both are named for `jira`.
fn within(outer: &ValueLocation, key: &str) -> ValueLocation {
    ValueLocation::named(&format!("{} {key}", outer.name.service().join(" ")))
}

/// Whether all the keys are names, and all the values can be kept or replaced one by one.
fn has_clear_keys(object: &Value, is_header: bool) -> bool {
    fn is_clear(name: &SettingName, value: &Value) -> bool {
        match value {
            // A Secret's value is put in as it is, so it must need no escape.
            Value::String(text) => !text.contains(|c: char| c == '"' || c == '\\' || c.is_control()),
            Value::Number(number) => is_public(name, &number.to_string()),
            Value::Array(items) => items.iter().all(|item| is_clear(name, item)),
            Value::Object(_) => !name.is_secret() && has_clear_keys(value, name.ends_in("headers")),
            Value::Null | Value::Bool(_) => true,
        }
    }
    object.as_object().into_iter().flatten().all(|(key, value)| {
        let name = SettingName::new(key);
        let is_known =
            name.is_known() || (is_header && name.has_any("x")) || (value.is_object() && is_lower_words(key, "-_"));
        is_name(key) && is_known && (!is_header || consists_of(key, "-_")) && is_clear(&name, value)
    })
}
