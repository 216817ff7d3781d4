//! Collects the secrets and hosts that were found in a server's settings.

use std::collections::BTreeSet;

use super::names::SettingName;
use super::public::{consists_of, looks_random};

/// How many credentials a sink may have.
pub const MAX_SECRETS: usize = 8;

/// Where a value stands.
#[derive(Clone, Default)]
pub struct ValueLocation {
    pub name: SettingName,
    /// The host that it is for.
    pub owner: SecretOwner,
    /// The field of a credential's `inject`, and its value.
    pub inject: Option<(&'static str, String)>,
}

#[derive(Clone, Default, PartialEq)]
pub enum SecretOwner {
    #[default]
    Unknown,
    /// That of the endpoint whose name has the same [`SettingName::service`].
    Service(Vec<String>),
    /// It stands in a URL with this origin.
    Origin(String),
}

impl ValueLocation {
    pub fn named(text: &str) -> Self {
        let name = SettingName::new(text);
        let is_unknown = name.words().is_empty() || name.is_proxy_or_registry();
        Self {
            owner: if is_unknown { SecretOwner::Unknown } else { SecretOwner::Service(name.service()) },
            name,
            inject: None,
        }
    }

    /// A part of this place's value, such as a header or a parameter.
    pub fn part(&self, name: &str, inject: Option<&'static str>) -> Self {
        Self {
            name: SettingName::new(name),
            owner: self.owner.clone(),
            inject: inject.map(|field| (field, name.into())),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum SecretKind {
    /// An API's token, for which a placeholder can stand.
    Token,
    /// The same, but it may be too short for that.
    Password,
    /// A password with which Germline logs in.
    Postgres { tls: bool },
    /// A secret that works only if the server has the real value.
    Signing,
    /// A setting that is not provably public, or a value that the server has to parse.
    Setting,
}

impl SecretKind {
    pub fn of(place: &ValueLocation, value: &str) -> Self {
        let name = &place.name;
        let is_one_token = consists_of(value, "-_.+/=~") && looks_random(value);
        let is_mixed = [char::is_lowercase, char::is_uppercase, char::is_numeric].iter().all(|is| value.contains(*is));
        let is_password = is_mixed && consists_of(value, "-_.+!#$%&*?@^") && !is_reference(value);
        let is_one_line = value.len() <= 16 << 10 && value.bytes().all(|c| (b' '..=b'~').contains(&c));
        let is_parsed = value.starts_with(['{', '[']) && !is_reference(value) || value.contains("://");
        let is_read = name.is_read_by_the_server();
        if !name.is_secret() && (is_read || !(is_one_token || is_password || refers_to_a_secret(value))) {
            Self::Setting
        } else if is_read || !is_one_line || is_parsed || (place.inject.is_none() && name.needs_the_real_value()) {
            Self::Signing
        } else if name.is_token() || place.inject.is_some() {
            Self::Token
        } else {
            Self::Password
        }
    }
}

pub struct ExtractedSecret {
    /// Its variable, and its key in the Secret.
    pub key: String,
    /// `None` if the file does not have it.
    pub value: Option<String>,
    pub place: ValueLocation,
    pub kind: SecretKind,
    /// Where the server reads it, if that is a file and not its variable.
    pub file: Option<String>,
}

pub struct NamedEndpoint {
    pub origin: String,
    pub host: String,
    /// The [`SettingName::service`] of the variable or flag that names it.
    pub service: Vec<String>,
}

#[derive(Default)]
pub struct Extracted {
    pub secrets: Vec<ExtractedSecret>,
    pub endpoints: Vec<NamedEndpoint>,
    /// A host was not made an endpoint: it is a proxy or a registry, may hold a secret, or has no known port.
    pub has_other_hosts: bool,
    /// How many values the one at hand lies within.
    pub depth: u8,
    /// The names of all variables.
    pub taken: BTreeSet<String>,
}

impl Extracted {
    /// Takes a value out, and gives the reference that stands for it.
    pub fn hide(&mut self, place: &ValueLocation, kind: SecretKind, value: &str) -> String {
        if self.secrets.len() > MAX_SECRETS {
            // The server will be refused.
            return String::new();
        }
        let stem = place.name.words().join("_").to_ascii_uppercase();
        let stem = if stem.starts_with(char::is_alphabetic) && (2..100).contains(&stem.len()) {
            stem
        } else {
            "ARGUMENT".into()
        };
        // A credential must not replace a variable that every process has.
        let is_free = |key: &String| !["HOME", "PATH", "USER"].contains(&&**key) && self.taken.insert(key.clone());
        let mut keys = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
        let key = keys.find(is_free).unwrap_or_default();
        let value = Some(value.to_owned()).filter(|value| !is_reference(value));
        self.secrets.push(ExtractedSecret { key: key.clone(), value, place: place.clone(), kind, file: None });
        format!("$({key})")
    }

    /// Replaces the path of a file on the client's machine with that of a credential, whose value the user must add.
    pub fn hide_file(&mut self, place: &ValueLocation, ending: &str) -> String {
        let place = place.part(&format!("{} file", place.name.words().join(" ")), None);
        self.hide(&place, SecretKind::Signing, "");
        let Some(secret) = self.secrets.last_mut() else { return String::new() };
        secret.value = None;
        secret.file.insert(format!("/etc/credentials/{}.{ending}", secret.key.to_ascii_lowercase())).clone()
    }
}

/// Whether the client or a shell fills in a part of it, as with `${input:token}`, `$TOKEN` and `%TOKEN%`.
pub fn is_reference(value: &str) -> bool {
    let is_variable = |name: &str| {
        name.len() > 1
            && !name.starts_with(char::is_numeric)
            && consists_of(name, "_")
            && !name.contains(char::is_lowercase)
    };
    let is_one = |part: &str| {
        part.strip_prefix('$').or_else(|| part.strip_prefix('%')?.strip_suffix('%')).is_some_and(is_variable)
    };
    let is_braced =
        ["${", "{env:", "{file:"].iter().any(|open| value.split_once(open).is_some_and(|(_, rest)| rest.contains('}')));
    is_braced || value.starts_with("$env:") || value.split(['/', ':', '@', '=', ' ', '"', '&', ';']).any(is_one)
}

fn refers_to_a_secret(value: &str) -> bool {
    is_reference(value) && consists_of(value, "${}%:_-") && SettingName::new(value).ends_in_secret()
}
