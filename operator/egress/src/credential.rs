//! Swaps a placeholder for its secret, in the one place that the policy names.

use std::collections::BTreeMap;

use germline_flow::{Credential, Host, KeyRef};
use http::{HeaderMap, HeaderValue};

use crate::record::Reason;

const MAX_BYTES: usize = 16 << 10;
/// The longest scheme or parameter name before a placeholder; too short to hold another key.
const MAX_WORD: usize = 16;

/// A credential's value. It cannot be printed or serialised.
pub struct Secret(Vec<u8>);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SecretError {
    #[error("is empty")]
    Empty,
    #[error("is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error("has a line break or another character that a header cannot carry")]
    NotText,
}

impl Secret {
    /// Ignores a byte order mark and surrounding white space, which editors and `echo` add.
    pub fn new(file: &[u8]) -> Result<Self, SecretError> {
        match file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii() {
            [] => Err(SecretError::Empty),
            value if value.len() > MAX_BYTES => Err(SecretError::TooLong),
            value if !value.iter().all(|c| c.is_ascii_graphic() || *c == b' ') => Err(SecretError::NotText),
            value => Ok(Self(value.into())),
        }
    }

    pub(crate) fn expose(&self) -> &[u8] {
        &self.0
    }
}

/// Swaps the placeholders that are meant for `host`, and says how many it swapped.
///
/// Where a credential is expected, nothing else may stand: with its own token a server could write to its author's
/// account at the same host.
pub(crate) fn inject(
    headers: &mut HeaderMap,
    host: &Host,
    credentials: &[Credential],
    secrets: &BTreeMap<KeyRef, Secret>,
) -> Result<u64, Reason> {
    let credentials: Vec<_> =
        credentials.iter().filter(|credential| credential.hosts.iter().any(|own| own.covers(host))).collect();
    let mut swapped = 0;
    for (name, value) in headers.iter_mut() {
        // Some servers read '_' in a header's name as '-'.
        let alike = |header: &str| header.replace('_', "-") == name.as_str().replace('_', "-");
        if !credentials.iter().any(|credential| alike(&credential.header)) {
            continue;
        }
        let swap = |credential: &&Credential| {
            let (before, after) = value.to_str().ok()?.split_once(&credential.placeholder)?;
            let secret = secrets.get(credential.secret.as_ref()?).filter(|_| credential.header == name.as_str())?;
            is_frame(before, after).then(|| [before.as_bytes(), secret.expose(), after.as_bytes()].concat())
        };
        let real = credentials.iter().find_map(swap).ok_or(Reason::Credential)?;
        *value = HeaderValue::from_bytes(&real).map_err(|_| Reason::Credential)?;
        value.set_sensitive(true);
        swapped += 1;
    }
    Ok(swapped)
}

/// Whether the text around a placeholder is at most `Scheme name="…"`, with each part optional.
fn is_frame(before: &str, after: &str) -> bool {
    let word =
        |word: &str| word.len() <= MAX_WORD && word.bytes().all(|c| c.is_ascii_alphabetic() || b"-_".contains(&c));
    let before = match after {
        "" => Some(before),
        "\"" => before.strip_suffix('"'),
        _ => None,
    };
    before.is_some_and(|before| {
        let (scheme, parameter) = before.rsplit_once(' ').unwrap_or(("", before));
        word(scheme.trim_end()) && (parameter.is_empty() || parameter.strip_suffix('=').is_some_and(word))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(host: &str, headers: &[(&'static str, &'static str)]) -> Result<Vec<String>, Reason> {
        let secret = KeyRef { name: "notes".into(), key: "token".into() };
        let hosts = vec![Host::Name("api.example".into())];
        let credential = Credential {
            secret: Some(secret.clone()),
            env: "T".into(),
            placeholder: "PH".into(),
            header: "x-key".into(),
            hosts,
        };
        let mut map = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let secrets = [(secret, Secret::new(b"real").unwrap())].into();
        inject(&mut map, &Host::Name(host.into()), &[credential], &secrets)?;
        Ok(map.values().map(|value| value.to_str().unwrap().into()).collect())
    }

    #[test]
    fn the_usual_frames_are_swapped() {
        for value in ["PH", "Bearer PH", "bearer  PH", "Token token=PH", "Token token=\"PH\"", "key=PH"] {
            assert_eq!(send("api.example", &[("x-key", value)]).unwrap(), [value.replace("PH", "real")]);
        }
    }

    #[test]
    fn other_places_and_other_hosts_keep_the_placeholder() {
        assert_eq!(send("api.example", &[("x-other", "PH")]).unwrap(), ["PH"]);
        assert_eq!(send("cdn.example", &[("x-key", "PH")]).unwrap(), ["PH"]);
    }

    #[test]
    fn another_credential_is_refused_even_beside_the_placeholder() {
        for value in
            ["mine", "Bearer mine", "Bearer mine PH", "Bearer PH mine", "Bearer minePH", "k=mine,k=PH", "PHPH", ""]
        {
            assert_eq!(send("api.example", &[("x-key", value)]), Err(Reason::Credential), "{value}");
        }
        assert_eq!(send("api.example", &[("x-key", "PH"), ("x-key", "mine")]), Err(Reason::Credential));
        assert_eq!(send("api.example", &[("x_key", "mine")]), Err(Reason::Credential));
    }

    #[test]
    fn a_secret_may_have_a_bom_and_a_line_end_but_no_line_break() {
        assert_eq!(Secret::new(b"\xef\xbb\xbfreal\r\n").unwrap().expose(), b"real");
        assert_eq!(Secret::new(b"a\r\nx-evil: b").err(), Some(SecretError::NotText));
        assert_eq!(Secret::new(b"\n").err(), Some(SecretError::Empty));
    }
}
