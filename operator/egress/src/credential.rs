//! Swaps a placeholder for its secret, in the one place that the policy names.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use germline_flow::{Credential, Delivery, Host, KeyRef};
use germline_protocol::call::DenialReason;
use http::{HeaderMap, HeaderValue, header};
use parking_lot::Mutex;
use serde_json::Value;
use url::form_urlencoded;

use crate::fields::Document;

const MAX_BYTES: usize = 16 << 10;
/// Ordinary text may hold a shorter value by chance, or a word or a number that is shorter than the second.
const MIN_BYTES: usize = 8;
const MIN_WORD_BYTES: usize = 16;
/// This much of a placeholder's end tells it from all others.
const MARK_BYTES: usize = 32;
/// A token's placeholder is this, and then some digits of a hash.
const TOKEN_PREFIX: &str = "germlinetoken";
const TOKEN_DIGITS: usize = 31;
/// The longest scheme or parameter name before a placeholder; too short to hold another key.
const MAX_WORD: usize = 16;
/// How many tokens and encoded credentials one copy may come by.
const MAX_VAULT: usize = 256;
const MAX_VAULT_BYTES: usize = 256 << 10;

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
    #[error(
        "is too short to be told from ordinary text, which would be changed wherever a reply has it; use at least \
         {MIN_BYTES} bytes ({MIN_WORD_BYTES} for a plain word or number), or set the credential's delivery to Plain"
    )]
    TooShort,
}

/// Whether a value is unlikely to be in a reply unless it is meant.
pub fn is_distinct(value: &[u8]) -> bool {
    let is_word = value.first().is_some_and(u8::is_ascii_alphabetic) && value[1..].iter().all(u8::is_ascii_lowercase);
    let is_plain = is_word || value.iter().all(u8::is_ascii_uppercase) || value.iter().all(u8::is_ascii_digit);
    value.len() >= if is_plain { MIN_WORD_BYTES } else { MIN_BYTES }
}

impl Secret {
    /// Ignores a byte order mark and surrounding white space, which editors and `echo` add.
    pub fn new(file: &[u8]) -> Result<Self, SecretError> {
        match file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii() {
            [] => Err(SecretError::Empty),
            value if value.len() > MAX_BYTES => Err(SecretError::TooLong),
            value if !value.iter().all(|c| c.is_ascii_graphic() || *c == b' ') => Err(SecretError::NotText),
            value if !is_distinct(value) => Err(SecretError::TooShort),
            value => Ok(Self(value.into())),
        }
    }

    pub(crate) fn expose(&self) -> &[u8] {
        &self.0
    }
}

/// What stands for a secret in one copy, beyond the spec's credentials: the tokens that it obtained, and its `Basic` values.
#[derive(Default)]
pub(crate) struct Vault {
    derived: Mutex<Vec<Derived>>,
    /// The ends of the placeholders that replies have had in place of a real value.
    marks: Mutex<BTreeSet<Vec<u8>>>,
}

struct Derived {
    real: String,
    placeholder: String,
    /// The URL that gave it, if it is a token.
    issuer: Option<String>,
}

impl Vault {
    /// Gives nothing if the vault is full.
    fn keep(&self, real: &str, issuer: Option<&str>, placeholder: impl FnOnce(usize) -> String) -> Option<String> {
        let mut all = self.derived.lock();
        if let Some(known) = all.iter().find(|known| known.real == real) {
            return Some(known.placeholder.clone());
        }
        let bytes = all.iter().map(|known| known.real.len()).sum::<usize>() + real.len();
        let placeholder =
            Some(all.len()).filter(|count| *count < MAX_VAULT && bytes <= MAX_VAULT_BYTES).map(placeholder)?;
        all.push(Derived { real: real.into(), placeholder: placeholder.clone(), issuer: issuer.map(Into::into) });
        Some(placeholder)
    }

    /// The placeholder of a token: `public`, and then what depends only on how many came before.
    pub fn hold(&self, token: &str, public: &str, issuer: &str) -> Option<String> {
        let placeholder = |count: usize| {
            format!("{public}{TOKEN_PREFIX}{}", &germline_protocol::sha256(count.to_string())[..TOKEN_DIGITS])
        };
        self.keep(token, Some(issuer), placeholder).inspect(|placeholder| self.mark(placeholder.as_bytes()))
    }

    /// Notes that a reply had this placeholder in place of a real value.
    pub fn mark(&self, placeholder: &[u8]) {
        self.marks.lock().insert(placeholder[placeholder.len().saturating_sub(MARK_BYTES)..].into());
    }

    /// Marks the placeholders in a call's argument, which the caller has from the result of an earlier call.
    pub fn mark_those_in(&self, argument: &Value, credentials: &[Credential]) {
        match argument {
            Value::String(text) => {
                let own = credentials.iter().map(|own| own.placeholder.as_str()).filter(|own| text.contains(own));
                let ends = text.match_indices(TOKEN_PREFIX).map(|(at, _)| at + TOKEN_PREFIX.len() + TOKEN_DIGITS);
                let tokens = ends.filter_map(|end| text.get(..end)).take(MAX_VAULT);
                for placeholder in own.chain(tokens).filter(|one| !one.is_empty()) {
                    if self.marks.lock().len() < 2 * MAX_VAULT {
                        self.mark(placeholder.as_bytes());
                    }
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.mark_those_in(item, credentials)),
            Value::Object(fields) => fields.values().for_each(|field| self.mark_those_in(field, credentials)),
            _ => {}
        }
    }

    pub fn has_marks(&self) -> bool {
        !self.marks.lock().is_empty()
    }

    /// Whether a request's body has such a placeholder, and so may write it over the real value.
    pub fn is_written_back(&self, body: &[u8]) -> bool {
        let readings = crate::escape::readings(body);
        self.marks.lock().iter().any(|mark| readings.iter().any(|text| memchr::memmem::find(text, mark).is_some()))
    }

    /// Each with its placeholder.
    pub fn tokens(&self) -> Vec<(Vec<u8>, String)> {
        self.pairs(|issuer| issuer.is_some())
    }

    pub fn basic_values(&self) -> Vec<(Vec<u8>, String)> {
        self.pairs(|issuer| issuer.is_none())
    }

    pub fn has_tokens(&self) -> bool {
        self.derived.lock().iter().any(|one| one.issuer.is_some())
    }

    fn pairs(&self, is_wanted: impl Fn(Option<&str>) -> bool) -> Vec<(Vec<u8>, String)> {
        let all = self.derived.lock();
        all.iter()
            .filter(|one| is_wanted(one.issuer.as_deref()))
            .map(|one| (one.real.clone().into(), one.placeholder.clone()))
            .collect()
    }
}

/// Swaps the placeholders in one request to `host`, and counts them.
///
/// Where a credential is expected, nothing else may stand: with its own token a server could write to its author's
/// account at the same host.
pub(crate) struct Swap<'a> {
    credentials: &'a [Credential],
    secrets: &'a BTreeMap<KeyRef, Secret>,
    vault: &'a Vault,
    host: &'a Host,
    pub count: u64,
    /// A client secret or a refresh token was among them.
    pub signs_in: bool,
}

impl<'a> Swap<'a> {
    pub fn new(
        credentials: &'a [Credential],
        secrets: &'a BTreeMap<KeyRef, Secret>,
        vault: &'a Vault,
        host: &'a Host,
    ) -> Self {
        Self { credentials, secrets, vault, host, count: 0, signs_in: false }
    }

    fn for_host(&self) -> impl Iterator<Item = &Credential> {
        self.credentials.iter().filter(|credential| credential.hosts.iter().any(|own| own.covers(self.host)))
    }

    /// Each secret that goes in this place, with its placeholder.
    fn pairs(&self, place: &Delivery) -> Vec<(Vec<u8>, String)> {
        let pair = |credential: &Credential| {
            Some((self.secrets.get(credential.secret.as_ref()?)?.expose().into(), credential.placeholder.clone()))
        };
        self.for_host().filter(|credential| credential.delivery == *place).filter_map(pair).collect()
    }

    pub fn headers(&mut self, headers: &mut HeaderMap) -> Result<(), DenialReason> {
        for (name, value) in headers.iter_mut() {
            // Some servers read '_' in a header's name as '-'.
            let alike = |other: &String| other.replace('_', "-") == name.as_str().replace('_', "-");
            let is_guarded =
                self.for_host().any(|own| matches!(&own.delivery, Delivery::Header(other) if alike(other)));
            let mut pairs = self.pairs(&Delivery::Header(name.as_str().into()));
            // A secret in a form buys a token, which any host of the sink takes in this header.
            let mut forms = self.credentials.iter().filter(|own| matches!(own.delivery, Delivery::Form(_))).peekable();
            let takes_tokens = name == header::AUTHORIZATION && !self.credentials.is_empty();
            pairs.extend(takes_tokens.then(|| self.vault.tokens()).into_iter().flatten());

            let text = value.to_str().unwrap_or_default();
            let framed = |(real, placeholder): &(Vec<u8>, String)| Some(frame(text, placeholder)?.join(&real[..]));
            match pairs.iter().find_map(framed).or_else(|| self.basic(text, &pairs)) {
                Some(real) => {
                    *value = HeaderValue::from_bytes(&real).map_err(|_| DenialReason::Credential)?;
                    value.set_sensitive(true);
                    self.count += 1;
                }
                None if is_guarded => return Err(DenialReason::Credential),
                None if takes_tokens
                    && forms.peek().is_some()
                    && !forms.any(|own| frame(text, &own.placeholder).is_some()) =>
                {
                    return Err(DenialReason::Credential);
                }
                None => {}
            }
        }
        Ok(())
    }

    /// The password must be a placeholder. Or else the user must be one, with a password too short to be another key.
    fn basic(&self, value: &str, pairs: &[(Vec<u8>, String)]) -> Option<Vec<u8>> {
        let (scheme, encoded) = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
        let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
        let (user, password) = decoded.split_once(':')?;
        let real = |text: &str| pairs.iter().find(|(_, placeholder)| placeholder == text).map(|(real, _)| &real[..]);
        let parts = match (real(user), real(password)) {
            (name, Some(secret)) => [name.unwrap_or(user.as_bytes()), secret],
            (Some(key), None) if password.len() <= MAX_WORD => [key, password.as_bytes()],
            _ => return None,
        };
        let real = BASE64_STANDARD.encode(parts.join(&b':'));
        self.vault.keep(&real, None, |_| encoded.trim().into())?;
        Some(format!("{scheme} {real}").into())
    }

    /// The names of the parameters that hold a credential. Many servers merge a form with the query, so each is
    /// guarded in both.
    fn parameters(&self) -> impl Iterator<Item = (&str, &Credential)> {
        self.for_host().filter_map(|credential| match &credential.delivery {
            Delivery::Query(name) | Delivery::Form(name) => Some((name.as_str(), credential)),
            Delivery::Header(_) | Delivery::Plain => None,
        })
    }

    pub fn guards_forms(&self) -> bool {
        self.parameters().next().is_some()
    }

    /// Swaps in a query or a form, which `place` tells apart. All else stays as it was written.
    pub fn fields(&mut self, text: &[u8], place: fn(String) -> Delivery) -> Result<Vec<u8>, DenialReason> {
        let decode = |field: &[u8]| form_urlencoded::parse(field).into_owned().next().unwrap_or_default();
        let (mut fields, is_grant) = (Vec::new(), is_grant(text));
        for field in text.split(|c| *c == b'&') {
            // Some servers also split at ';', ignore case, or read `name[]` as `name`.
            for (name, value) in field.split(|c| *c == b';').map(decode) {
                let name = name.split('[').next().unwrap_or_default().trim();
                let mut guards = self.parameters().filter(|(own, _)| own.eq_ignore_ascii_case(name)).peekable();
                if guards.peek().is_some() && !guards.any(|(_, credential)| credential.placeholder == value) {
                    return Err(DenialReason::Credential);
                }
            }
            let (name, value) = decode(field);
            let mut pairs = self.pairs(&place(name.clone()));
            if name == "access_token" || (is_grant && name == "refresh_token" && self.for_host().next().is_some()) {
                pairs.extend(self.vault.tokens());
            }
            fields.push(match pairs.iter().find(|(_, placeholder)| *placeholder == value) {
                Some((real, _)) => {
                    self.count += 1;
                    self.signs_in |= name == "client_secret" || name == "refresh_token";
                    format!("{name}={}", form_urlencoded::byte_serialize(real).collect::<String>()).into_bytes()
                }
                None => field.into(),
            });
        }
        Ok(fields.join(&b'&'))
    }

    /// Swaps tokens in the fields of a JSON body that goes to the URL which gave them, as a refresh does. Any other URL
    /// might store the token where the server's author can read it.
    pub fn json(&mut self, body: &[u8], url: &str) -> Vec<u8> {
        let pairs = self.vault.pairs(|issuer| issuer == Some(url));
        let document = (!pairs.is_empty()).then(|| Document::read(body)).filter(|document| document.is_json);
        let Some(document) = document else { return body.into() };
        let Ok(body) = document.replace::<Infallible>(|field| {
            Ok(pairs.iter().find(|(_, placeholder)| *placeholder == field.value).map(|(real, _)| {
                (self.count, self.signs_in) = (self.count + 1, true);
                let quoted = Value::from(String::from_utf8_lossy(real)).to_string();
                quoted[1..quoted.len() - 1].into()
            }))
        });
        body
    }
}

/// Whether a query or a form asks for an OAuth token.
fn is_grant(fields: &[u8]) -> bool {
    form_urlencoded::parse(fields).any(|(name, _)| name == "grant_type")
}

/// The text before and after the placeholder, if that is a frame.
fn frame<'a>(value: &'a str, placeholder: &str) -> Option<[&'a [u8]; 2]> {
    let (before, after) = value.split_once(placeholder)?;
    is_frame(before, after).then_some([before.as_bytes(), after.as_bytes()])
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

    fn with<T>(delivery: Delivery, host: &str, work: impl FnOnce(&mut Swap<'_>) -> T) -> T {
        let (secret, hosts) =
            (KeyRef { name: "notes".into(), key: "token".into() }, vec![Host::Name("api.example".into())]);
        let credential =
            Credential { secret: Some(secret.clone()), name: "T".into(), placeholder: "PH".into(), delivery, hosts };
        let (secrets, vault) = (&[(secret, Secret(b"real".into()))].into(), &Vault::default());
        work(&mut Swap::new(&[credential], secrets, vault, &Host::Name(host.into())))
    }

    fn send(host: &str, headers: &[(&str, &str)]) -> Result<Vec<String>, DenialReason> {
        let mut map = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        with(Delivery::Header("x-key".into()), host, |swap| swap.headers(&mut map))?;
        Ok(map.values().map(|value| value.to_str().unwrap().into()).collect())
    }

    #[test]
    fn basic_takes_the_placeholder_as_password_or_as_a_user_with_no_real_password() {
        let basic = |pair: &str| format!("Basic {}", BASE64_STANDARD.encode(pair));
        for pair in ["me@notes.example:PH", "PH:", "PH:x-oauth-basic", "PH:PH"] {
            assert_eq!(send("api.example", &[("x-key", &basic(pair))]).unwrap(), [basic(&pair.replace("PH", "real"))]);
        }
        for pair in ["me:mine", "PH:the-authors-own-token", "me:PHmine", "PH"] {
            assert_eq!(send("api.example", &[("x-key", &basic(pair))]), Err(DenialReason::Credential), "{pair}");
        }
    }

    #[test]
    fn a_parameter_is_swapped_only_in_its_place_and_guarded_in_every_spelling() {
        let swap = |text: &str, place: fn(String) -> Delivery| {
            with(Delivery::Query("key".into()), "api.example", |swap| swap.fields(text.as_bytes(), place))
        };
        assert_eq!(swap("q=PH%20+&key=PH&&x", Delivery::Query).unwrap(), b"q=PH%20+&key=real&&x");
        assert_eq!(swap("key=PH", Delivery::Form).unwrap(), b"key=PH");
        for text in ["key=mine", "key=PH&key=mine", "KEY=mine", "%6bey=mine", "a=1;key=mine", "key[]=mine", "key"] {
            assert_eq!(
                [Delivery::Query, Delivery::Form].map(|place| swap(text, place).err()),
                [Some(DenialReason::Credential); 2],
                "{text}"
            );
        }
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
            assert_eq!(send("api.example", &[("x-key", value)]), Err(DenialReason::Credential), "{value}");
        }
        assert_eq!(send("api.example", &[("x-key", "PH"), ("x-key", "mine")]), Err(DenialReason::Credential));
        assert_eq!(send("api.example", &[("x_key", "mine")]), Err(DenialReason::Credential));
    }

    #[test]
    fn a_secret_may_have_a_bom_and_a_line_end_but_no_line_break() {
        assert_eq!(Secret::new(b"\xef\xbb\xbfreal-one\r\n").unwrap().expose(), b"real-one");
        assert_eq!(Secret::new(b"a\r\nx-evil: b").err(), Some(SecretError::NotText));
        assert_eq!(Secret::new(b"\n").err(), Some(SecretError::Empty));
    }

    #[test]
    fn a_secret_that_text_may_hold_by_chance_is_refused() {
        for value in ["prod", "x7#Qp2a", "production", "Password", "POSTGRES", "20240101"] {
            assert_eq!(Secret::new(value.as_bytes()).err(), Some(SecretError::TooShort), "{value}");
        }
        for value in ["x7#Qp2aZ", "kTwqZbxe", "qwhdkzuenvbxmsla"] {
            assert!(Secret::new(value.as_bytes()).is_ok(), "{value}");
        }
    }

    #[test]
    fn a_placeholder_from_an_earlier_call_is_noticed() {
        let token = Vault::default().hold("real", "", "issuer").unwrap();
        for (placeholder, is_argument) in [("PH", true), (&token, true), ("PH", false), (&token, false)] {
            with(Delivery::Form("key".into()), "api.example", |swap| {
                let text = format!("key: {}.", if is_argument { placeholder } else { "other" });
                swap.vault.mark_those_in(&serde_json::json!({"records": [1, text]}), swap.credentials);
                assert_eq!(swap.vault.is_written_back(placeholder.as_bytes()), is_argument);
            });
        }
    }

    #[test]
    fn a_token_goes_back_in_json_only_to_its_issuer_and_its_placeholder_is_noticed_elsewhere() {
        with(Delivery::Form("key".into()), "api.example", |swap| {
            let placeholder = swap.vault.hold("re\"al", "", "issuer").unwrap();
            let body = format!(r#"{{"refresh_token" : "{placeholder}", "n": 1E0}}"#);
            let (elsewhere, back) = (swap.json(body.as_bytes(), "other"), swap.json(body.as_bytes(), "issuer"));
            assert_eq!(
                (&elsewhere[..], &back[..]),
                (body.as_bytes(), &br#"{"refresh_token" : "re\"al", "n": 1E0}"#[..])
            );
            assert!(swap.vault.is_written_back(&elsewhere) && !swap.vault.is_written_back(&back));
        });
    }
}
