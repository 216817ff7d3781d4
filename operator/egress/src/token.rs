//! Holds back the OAuth tokens that a credential buys.

use std::io;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Map, Value};
use url::form_urlencoded;

use crate::credential::Vault;
use crate::proxy::Lost;

const TOKENS: [&str; 3] = ["access_token", "refresh_token", "id_token"];
/// How much of a reply is read in search of tokens, in bytes and in chunks.
const MAX_BYTES: usize = 64 << 10;
const MAX_CHUNKS: usize = 256;

pub(crate) type Chunks = BoxStream<'static, io::Result<Bytes>>;

/// Replaces the tokens in the reply to a request that had a credential: a JSON object, or a form.
///
/// The reply to a `grant` must be one of those. Any other is delayed only until its first object has ended.
pub(crate) async fn hold_back(vault: &Vault, mut body: Chunks, is_form: bool, grant: bool) -> Result<Chunks, Lost> {
    let (mut start, mut held) = (Vec::new(), None);
    for _ in 0..MAX_CHUNKS {
        let chunk = body.try_next().await.map_err(|_| Lost::Connection)?;
        start.extend_from_slice(chunk.as_deref().unwrap_or_default());
        let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start);
        let mut objects =
            serde_json::Deserializer::from_slice(&text[..text.len().min(MAX_BYTES)]).into_iter::<Map<String, Value>>();
        let may_go_on = match objects.next() {
            Some(Ok(object)) => {
                held =
                    Some(in_object(vault, object, grant)?.map(|new| [&new, &text[objects.byte_offset()..]].concat()));
                false
            }
            Some(Err(error)) if !error.is_eof() && (is_form || grant) && chunk.is_none() => {
                held = in_form(vault, text)?.map(Some);
                false
            }
            Some(Err(error)) => error.is_eof() || is_form || grant,
            None => true,
        };
        if chunk.is_none() {
            body = futures::stream::empty().boxed();
        }
        if !may_go_on || chunk.is_none() || start.len() > MAX_BYTES {
            break;
        }
    }
    if grant && held.is_none() && !start.is_empty() {
        return Err(Lost::Token);
    }
    Ok(futures::stream::iter([Ok(held.flatten().unwrap_or(start).into())]).chain(body).boxed())
}

/// The object with placeholders, if it had a token. The reply to a `grant` must have one, at any depth, or an error.
fn in_object(vault: &Vault, object: Map<String, Value>, grant: bool) -> Result<Option<Vec<u8>>, Lost> {
    let mut object = Value::from(object);
    match replace(vault, &mut object, grant)? {
        false if grant && object["error"].is_null() => Err(Lost::Token),
        found => Ok(found.then(|| object.to_string().into())),
    }
}

fn replace(vault: &Vault, value: &mut Value, grant: bool) -> Result<bool, Lost> {
    let mut found = false;
    for (name, value) in value.as_object_mut().into_iter().flatten() {
        let is_token =
            TOKENS.iter().any(|own| own == name || (grant && own.replace('_', "").eq_ignore_ascii_case(name)));
        match value.as_str().filter(|token| is_token && !token.is_empty()) {
            Some(token) => (*value, found) = (vault.hold(token, public(name, token)).ok_or(Lost::Token)?.into(), true),
            None => found |= grant && replace(vault, value, grant)?,
        }
    }
    for item in value.as_array_mut().into_iter().flatten() {
        found |= replace(vault, item, grant)?;
    }
    Ok(found)
}

/// Clients read the claims of an ID token, which proves nothing without its signature.
fn public<'a>(name: &str, token: &'a str) -> &'a str {
    let signature =
        token.rfind('.').filter(|at| name == "id_token" && at + 1 < token.len() && token.matches('.').count() == 2);
    signature.map_or("", |at| &token[..=at])
}

fn in_form(vault: &Vault, form: &[u8]) -> Result<Option<Vec<u8>>, Lost> {
    let (mut found, mut output) = (false, form_urlencoded::Serializer::new(String::new()));
    for (name, mut value) in form_urlencoded::parse(form) {
        if TOKENS.contains(&&*name) && !value.is_empty() {
            (value, found) = (vault.hold(&value, public(&name, &value)).ok_or(Lost::Token)?.into(), true);
        }
        found |= name == "error";
        output.append_pair(&name, &value);
    }
    Ok(found.then(|| output.finish().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn pass(reply: &str, grant: bool) -> Result<String, Lost> {
        let (vault, chunks) =
            (Vault::default(), reply.as_bytes().chunks(7).map(|chunk| Ok(Bytes::copy_from_slice(chunk))));
        let body = hold_back(&vault, futures::stream::iter(chunks.collect::<Vec<_>>()).boxed(), false, grant).await?;
        let text = String::from_utf8(body.try_collect::<Vec<_>>().await.unwrap().concat()).unwrap();
        Ok(vault
            .tokens()
            .iter()
            .fold(text, |text, (real, placeholder)| text.replace(placeholder, &format!("<{}>", real.escape_ascii()))))
    }

    #[tokio::test]
    async fn tokens_are_held_in_json_and_forms_and_other_replies_pass_as_they_are() {
        assert_eq!(
            pass(r#"{"access_token": "a\/b", "x": 1} tail"#, false).await.unwrap(),
            r#"{"access_token":"<a/b>","x":1} tail"#
        );
        assert_eq!(pass("access_token=a%2Fb&scope=x", true).await.unwrap(), "access_token=<a/b>&scope=x");
        assert_eq!(
            pass(r#"{"data": [{"accessToken": "a"}]}"#, true).await.unwrap(),
            r#"{"data":[{"accessToken":"<a>"}]}"#
        );
        assert!(public("id_token", "a.b.signature") == "a.b." && public("access_token", "a.b.c").is_empty());
        for other in [r#"{ "page":  {"access_token": "a"} }"#, "[1, 2]", "plain text", "{cut", ""] {
            assert_eq!(pass(other, false).await.unwrap(), other);
        }
    }

    #[tokio::test]
    async fn the_reply_to_a_grant_is_refused_if_it_cannot_be_read() {
        let padded = format!(r#"{{"scope": "{}", "access_token": "real"}}"#, "x".repeat(MAX_BYTES));
        for reply in [&padded, "<OAuth><access_token>real</access_token></OAuth>", r#"{"ticket": "real"}"#] {
            assert_eq!(pass(reply, true).await, Err(Lost::Token));
        }
    }
}
