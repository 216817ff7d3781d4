//! Converts a server that is a URL to `spec.remote`.

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::public::{consists_of, is_api_segment, is_host, is_lower_words, is_name, is_public, looks_random};
use super::secrets::{Extracted, MAX_SECRETS, SecretKind, ValueLocation};
use super::values::literal;

/// `name` is that of the Secret.
pub fn spec(name: &str, url: &str, server: &Value, found: &mut Extracted, notes: &mut Vec<String>) -> Result<Value> {
    let url = url::Url::parse(url.trim()).ok().filter(|url| url.scheme().starts_with("http"));
    let url = url.filter(|url| url.username().is_empty() && url.password().is_none());
    let url = url.context("its url must be http or https, with no login")?;
    ensure!(
        url.host_str().is_some_and(is_host),
        "the host in its url may hold a secret; write its spec.remote yourself"
    );
    let says_sse = ["type", "transport", "transportType"].iter().any(|key| server[key] == "sse");
    ensure!(
        !says_sse && !url.path().trim_end_matches('/').ends_with("/sse"),
        "it uses the old HTTP+SSE transport; use the server's Streamable HTTP URL, which often ends in /mcp"
    );
    let (mut text, mut pattern) = (url.origin().ascii_serialization(), String::new());
    for segment in url.path().split('/').skip(1) {
        let is_plain = is_api_segment(segment) || (is_lower_words(segment, "-_.") && !looks_random(segment));
        let place = ValueLocation {
            inject: Some(("path", format!("{pattern}/{{secret}}"))),
            ..ValueLocation::named("path token")
        };
        let hidden = (!is_plain)
            .then(|| found.hide(&place, SecretKind::Token, &percent_decode_str(segment).decode_utf8_lossy()));
        text = format!("{text}/{}", hidden.as_deref().unwrap_or(segment));
        pattern = format!("{pattern}/{}", if is_plain { segment } else { "*" });
    }
    for (index, (parameter, value)) in url.query_pairs().enumerate() {
        ensure!(is_name(&parameter) && !value.is_empty(), "its url has a query that is not names with values");
        let place = ValueLocation::default().part(&parameter, Some("query"));
        let value = match is_public(&place.name, &value) {
            true => url::form_urlencoded::byte_serialize(value.as_bytes()).collect(),
            false => found.hide(&place, SecretKind::Token, &value),
        };
        text = format!("{text}{}{parameter}={value}", if index == 0 { '?' } else { '&' });
    }
    let mut headers = Map::new();
    for (header, value) in ["headers", "http_headers"].iter().filter_map(|key| server[key].as_object()).flatten() {
        let value = value
            .as_str()
            .filter(|_| is_name(header) && consists_of(header, "-_"))
            .context("its headers must be names with text")?;
        let place = ValueLocation::default().part(header, Some("header"));
        let value = match value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            Some((scheme, token)) => format!("{scheme} {}", found.hide(&place, SecretKind::Token, token.trim())),
            None if is_public(&place.name, value) => literal(value),
            None => found.hide(&place, SecretKind::Token, value),
        };
        headers.insert(header.clone(), value.into());
    }
    ensure!(found.secrets.len() <= MAX_SECRETS, "more than {MAX_SECRETS} of its values may be secrets");

    notes.push("It is a remote server, so its code is not confined.".into());
    let mut remote = json!({"url": text});
    if !headers.is_empty() {
        remote["headers"] = headers.into();
    }
    let mut credentials = Vec::new();
    for secret in &mut found.secrets {
        let key = &secret.key;
        if secret.value.take_if(|value| !germline_egress::is_distinct(value.trim().as_bytes())).is_some() {
            notes.push(format!("The file's {key} is too short for a placeholder. If it is public, write it out."));
        }
        let inject = Value::from_iter(secret.place.inject.clone());
        credentials.push(json!({"secretKeyRef": {"name": name, "key": key}, "env": key, "inject": inject}));
    }
    match credentials.is_empty() {
        true => notes.push(
            "If it needs a token, add a credential with a secretKeyRef, and with fromCaller for people's own.".into(),
        ),
        false => remote["credentials"] = credentials.into(),
    }
    Ok(remote)
}
