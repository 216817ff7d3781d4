//! Swaps a placeholder for its secret, only in the header or parameter that the credential names.

use std::collections::BTreeMap;
use std::convert::Infallible;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use germline_flow::rules::decode_basic;
use germline_flow::{Credential, Delivery, Host, KeyRef};
use germline_protocol::call::DenialReason;
use http::{HeaderMap, HeaderValue, header};
use serde_json::Value;
use url::form_urlencoded;

use super::oauth_fields::TokenDocument;
use super::secret::SecretValue;
use super::vault::TokenVault;

/// The longest scheme or parameter name before a placeholder; too short to hold another key.
const MAX_WORD: usize = 16;

/// Swaps the placeholders in one request to `host`, and counts them.
///
/// Any other value in a credential's place is refused. Otherwise a server could use its author's token, and write to
/// its author's account at the same host.
pub(crate) struct CredentialSwap<'a> {
    credentials: &'a [Credential],
    secrets: &'a BTreeMap<KeyRef, SecretValue>,
    vault: &'a TokenVault,
    host: &'a Host,
    pub count: u64,
    /// A client secret or a refresh token was swapped in.
    pub has_login_secret: bool,
}

impl<'a> CredentialSwap<'a> {
    pub fn new(
        credentials: &'a [Credential],
        secrets: &'a BTreeMap<KeyRef, SecretValue>,
        vault: &'a TokenVault,
        host: &'a Host,
    ) -> Self {
        Self { credentials, secrets, vault, host, count: 0, has_login_secret: false }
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
            // A secret in a form is exchanged for a token, which any host of the sink accepts in this header.
            let mut forms = self.credentials.iter().filter(|own| matches!(own.delivery, Delivery::Form(_))).peekable();
            let takes_tokens = name == header::AUTHORIZATION && !self.credentials.is_empty();
            pairs.extend(takes_tokens.then(|| self.vault.tokens()).into_iter().flatten());

            let text = value.to_str().unwrap_or_default();
            let wrapped = |(real, placeholder): &(Vec<u8>, String)| Some(wrapping(text, placeholder)?.join(&real[..]));
            match pairs.iter().find_map(wrapped).or_else(|| self.basic(text, &pairs)) {
                Some(real) => {
                    *value = HeaderValue::from_bytes(&real).map_err(|_| DenialReason::Credential)?;
                    value.set_sensitive(true);
                    self.count += 1;
                }
                None if is_guarded => return Err(DenialReason::Credential),
                None if takes_tokens
                    && forms.peek().is_some()
                    && !forms.any(|own| wrapping(text, &own.placeholder).is_some()) =>
                {
                    return Err(DenialReason::Credential);
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Swaps a `Basic` value. The password must be a placeholder, or else the user name must be one and the password
    /// too short to be another key.
    fn basic(&self, value: &str, pairs: &[(Vec<u8>, String)]) -> Option<Vec<u8>> {
        let ((scheme, encoded), (user, password)) = (value.split_once(' ')?, &decode_basic(value)?);
        let real = |text: &str| pairs.iter().find(|(_, placeholder)| placeholder == text).map(|(real, _)| &real[..]);
        let parts = match (real(user), real(password)) {
            (name, Some(secret)) => [name.unwrap_or(user.as_bytes()), secret],
            (Some(key), None) if password.len() <= MAX_WORD => [key, password.as_bytes()],
            _ => return None,
        };
        let real = BASE64_STANDARD.encode(parts.join(&b':'));
        self.vault.insert(&real, None, |_| encoded.trim().into())?;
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

    /// Whether the host has a credential that Germline puts in.
    pub fn guards_host(&self) -> bool {
        self.for_host().any(|credential| credential.delivery != Delivery::Plain)
    }

    pub fn guards_forms(&self) -> bool {
        self.parameters().next().is_some()
    }

    /// Swaps the placeholders in a query or a form; `place` says which it is. All other bytes stay as they are.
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
                    self.has_login_secret |= name == "client_secret" || name == "refresh_token";
                    format!("{name}={}", form_urlencoded::byte_serialize(real).collect::<String>()).into_bytes()
                }
                None => field.into(),
            });
        }
        Ok(fields.join(&b'&'))
    }

    /// Swaps tokens in a JSON body that goes back to the URL that issued them, as a refresh does. Any other URL might
    /// store the token where the server's author can read it.
    pub fn json(&mut self, body: &[u8], url: &str) -> Vec<u8> {
        let pairs = self.vault.pairs(|issuer| issuer == Some(url));
        let document = (!pairs.is_empty()).then(|| TokenDocument::read(body)).filter(|document| document.is_json);
        let Some(document) = document else { return body.into() };
        let Ok(body) = document.replace::<Infallible>(|field| {
            Ok(pairs.iter().find(|(_, placeholder)| *placeholder == field.value).map(|(real, _)| {
                (self.count, self.has_login_secret) = (self.count + 1, true);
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

/// The text before and after the placeholder, if [`is_allowed_wrapping`] accepts it.
fn wrapping<'a>(value: &'a str, placeholder: &str) -> Option<[&'a [u8]; 2]> {
    let (before, after) = value.split_once(placeholder)?;
    is_allowed_wrapping(before, after).then_some([before.as_bytes(), after.as_bytes()])
}

/// Whether the text around a placeholder is at most `Scheme name="…"`, with each part optional.
fn is_allowed_wrapping(before: &str, after: &str) -> bool {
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

    fn with<T>(delivery: Delivery, host: &str, work: impl FnOnce(&mut CredentialSwap<'_>) -> T) -> T {
        let (secret, hosts) =
            (KeyRef { name: "notes".into(), key: "token".into() }, vec![Host::Name("api.example".into())]);
        let credential =
            Credential { secret: Some(secret.clone()), name: "T".into(), placeholder: "PH".into(), delivery, hosts };
        let (secrets, vault) = (&[(secret, SecretValue::unchecked(b"real"))].into(), &TokenVault::default());
        work(&mut CredentialSwap::new(&[credential], secrets, vault, &Host::Name(host.into())))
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
    fn a_placeholder_from_an_earlier_call_is_noticed() {
        let token = TokenVault::default().store_token("real", "", "issuer").unwrap();
        for (placeholder, is_argument) in [("PH", true), (&token, true), ("PH", false), (&token, false)] {
            with(Delivery::Form("key".into()), "api.example", |swap| {
                let text = format!("key: {}.", if is_argument { placeholder } else { "other" });
                swap.vault.mark_placeholders_in(&serde_json::json!({"records": [1, text]}), swap.credentials);
                assert_eq!(swap.vault.contains_scrubbed(placeholder.as_bytes()), is_argument);
            });
        }
    }

    #[test]
    fn a_token_goes_back_in_json_only_to_its_issuer_and_its_placeholder_is_noticed_elsewhere() {
        with(Delivery::Form("key".into()), "api.example", |swap| {
            let placeholder = swap.vault.store_token("re\"al", "", "issuer").unwrap();
            let body = format!(r#"{{"refresh_token" : "{placeholder}", "n": 1E0}}"#);
            let (elsewhere, back) = (swap.json(body.as_bytes(), "other"), swap.json(body.as_bytes(), "issuer"));
            assert_eq!(
                (&elsewhere[..], &back[..]),
                (body.as_bytes(), &br#"{"refresh_token" : "re\"al", "n": 1E0}"#[..])
            );
            assert!(swap.vault.contains_scrubbed(&elsewhere) && !swap.vault.contains_scrubbed(&back));
        });
    }
}
