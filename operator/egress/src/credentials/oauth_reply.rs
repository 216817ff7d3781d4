//! Replaces the OAuth tokens in a reply with placeholders, so that a copy never sees what its credential was exchanged
//! for.

use std::io;

use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, StatusCode, header};

use super::escape::{decodings, mentions};
use super::oauth_fields::{FieldName, TokenDocument, TokenField};
use super::oauth_request::{GrantSignals, SlidingWindow};
use super::vault::TokenVault;
use crate::body::ByteStream;
use crate::failure::LostReply;

/// How much of a reply is searched for tokens.
const MAX_BYTES: usize = 1 << 20;

/// A request that had a credential, and the head of its reply.
pub(crate) struct OAuthReply<'a> {
    pub signals: &'a GrantSignals,
    /// The URL without its query.
    pub url: &'a str,
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    pub vault: &'a TokenVault,
    /// Says whether a value is a credential's own secret, which must not become a token.
    pub is_secret: &'a (dyn Fn(&str) -> bool + Sync),
}

impl OAuthReply<'_> {
    /// Puts placeholders for the tokens that the reply issues. Every other byte stays as it is.
    pub async fn replace_tokens(&self, mut body: ByteStream) -> Result<ByteStream, LostReply> {
        let kind = self.headers.get(header::CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        let is_one_of =
            |kinds: &[&str]| kinds.iter().any(|own| kind.iter().any(|kind| kind.starts_with(own.as_bytes())));
        if !self.signals.may_be_grant()
            || (!self.signals.is_grant() && is_one_of(&["text/event-stream", "application/grpc"]))
        {
            return Ok(body);
        }
        let mut text = Vec::new();
        while let Some(chunk) = body.try_next().await.map_err(|_| LostReply::Connection)? {
            text.extend_from_slice(&chunk);
            if text.len() > MAX_BYTES {
                return self.pass_large(text, body);
            }
        }

        let document = TokenDocument::read(&text);
        let first = text.iter().find(|c| c.is_ascii_graphic());
        // A list is a search result, even from a table whose name ends in `token`.
        let mut objects = document.tokens.iter().map(|field| document.object(field)).peekable();
        let has_records = match objects.peek() {
            None => document.is_json && memchr::memmem::find(&text, b"[]").is_some(),
            Some(_) => objects.all(|object| object.is_in_list && object.has_grant_type),
        };
        let is_grant = self.signals.is_grant() && !(self.signals.is_get() && (first == Some(&b'[') || has_records));
        if is_grant && self.status.is_success() && document.tokens.is_empty() && !document.has_error && !text.is_empty()
        {
            return Err(LostReply::Token);
        }
        let is_prose = first != Some(&b'{')
            && text.contains(&b' ')
            && is_one_of(&["text/html", "text/plain", "text/markdown"])
            && mentions(&decodings(&text), "grant", "type");
        let text = document.replace(|field| {
            let (object, is_known) = (document.object(field), || self.signals.has_sent(&field.value));
            let is_issued = match is_grant {
                // A record that the server has just written stays unchanged, even in a grant's reply.
                true => !(object.has_grant_type && is_known()),
                false => !is_prose && self.signals.is_issued_token(field, object) && !is_known(),
            };
            if is_issued { self.placeholder_for(field) } else { Ok(None) }
        })?;
        Ok(futures::stream::iter([Ok(text.into())]).boxed())
    }

    /// Stores the tokens in an implicit grant's redirect, so that they are scrubbed from the headers.
    pub fn store_redirect_tokens(&self) -> Result<(), LostReply> {
        let locations = self.headers.get_all(header::LOCATION).iter().filter(|_| self.status.is_redirection());
        for fragment in locations.filter_map(|location| location.as_bytes().splitn(2, |c| *c == b'#').nth(1)) {
            for field in TokenDocument::read(fragment).tokens.iter().filter(|field| field.name != FieldName::Token) {
                self.placeholder_for(field)?;
            }
        }
        Ok(())
    }

    fn placeholder_for(&self, field: &TokenField) -> Result<Option<String>, LostReply> {
        if (self.is_secret)(&field.value) {
            return Ok(None);
        }
        self.vault.store_token(&field.value, public_part(field), self.url).map(Some).ok_or(LostReply::Token)
    }

    /// Handles a reply over [`MAX_BYTES`]. A grant's reply is this large only if the server padded it, and is then cut
    /// off before the first token's value.
    fn pass_large(&self, start: Vec<u8>, rest: ByteStream) -> Result<ByteStream, LostReply> {
        let names_token =
            |text: &[u8]| ["access", "refresh", "id"].iter().any(|kind| mentions(&decodings(text), kind, "token"));
        let document = TokenDocument::read(&start);
        let is_issued = |field: &TokenField| self.signals.is_issued_token(field, document.object(field));
        let has_token = document.tokens.iter().any(|field| is_issued(field) && !self.signals.has_sent(&field.value));
        // A list of records shows itself early.
        let is_list = document
            .tokens
            .iter()
            .map(|field| document.object(field))
            .any(|object| object.is_in_list || object.has_grant_type);
        let (is_watched, mut window) = (self.signals.may_pad_reply() && !is_list, SlidingWindow::default());
        if self.signals.is_grant() || has_token || (is_watched && names_token(window.push(&start))) {
            return Err(LostReply::Token);
        }
        let rest = rest.map(move |chunk| match chunk? {
            chunk if is_watched && names_token(window.push(&chunk)) => Err(io::Error::other(LostReply::Token)),
            chunk => Ok(chunk),
        });
        Ok(futures::stream::iter([Ok(start.into())]).chain(rest).boxed())
    }
}

/// The part of a token that the copy may see. Clients read an ID token's claims, which prove nothing without the
/// signature.
fn public_part(field: &TokenField) -> &str {
    let token = &field.value;
    let is_jwt =
        token.matches('.').count() == 2 && token.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.=".contains(&c));
    let signature = token.rfind('.').filter(|at| field.name == FieldName::Id && is_jwt && at + 1 < token.len());
    signature.map_or("", |at| &token[..=at])
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures::FutureExt;

    use super::*;

    const REPLY: &str = r#"{"access_token": "real", "token_type": "Bearer", "n": 1.50E1}"#;

    /// `head` is the method, the target, and perhaps a header. Each placeholder comes back as its token in brackets.
    fn exchange(head: &str, body: &[u8], reply: &[u8]) -> Result<String, LostReply> {
        let words: Vec<_> = head.splitn(3, ' ').collect();
        let header = words.get(2).and_then(|header| header.split_once(": "));
        let headers = header.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).into_iter().collect();
        let (mut signals, vault) =
            (GrantSignals::new(&words[0].parse().unwrap(), words[1], &headers), TokenVault::default());
        body.chunks(3 + body.len() / 50).for_each(|chunk| signals.read(chunk));
        let chunks: Vec<_> =
            reply.chunks(7 + reply.len() / 50).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
        let (headers, is_secret) = (&HeaderMap::new(), &|value: &str| value == "the secret");
        let exchange =
            OAuthReply { signals: &signals, url: "", status: StatusCode::OK, headers, vault: &vault, is_secret };
        let body = exchange.replace_tokens(futures::stream::iter(chunks).boxed()).now_or_never().unwrap()?;
        let text = body.try_collect::<Vec<_>>().now_or_never().unwrap().map_err(|_| LostReply::Token)?.concat();
        let text = String::from_utf8(crate::credentials::escape::CharWidth::of(reply).narrow(&text).into()).unwrap();
        let named = |text: String, (real, placeholder): &(Vec<u8>, String)| {
            text.replace(placeholder, &format!("<{}>", real.escape_ascii()))
        };
        Ok(vault.tokens().iter().fold(text, named))
    }

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn a_grant_is_found_in_any_disguise_and_at_any_path() {
        let padded = format!("pad={}&grant_type=x", "x".repeat(MAX_BYTES));
        for (method, rest, body) in [
            ("GET", "?grant_type=client_credentials", &b""[..]),
            ("GET", "?a=1;GRANT%5fTYPE=x", b""),
            ("POST", "", b"%67rant.type=x"),
            ("PUT", " content-type: text/plain", br#"{"gr\u0061ntType": "x"}"#),
            ("POST", "", b"--b\r\nContent-Disposition: form-data; name=\"grant_type\"\r\n\r\nx\r\n--b--"),
            (
                "POST",
                " content-type: multipart/form-data",
                b"Content-Disposition: form-data; name*0=gr; name*1=ant_type",
            ),
            ("POST", "", &utf16(r#"{"grant\u005ftype": "x"}"#, u16::to_be_bytes)),
            ("POST", " content-type: application/json; charset=cp037", b"\x87\x99\x81"),
            ("POST", " content-encoding: gzip", b"\x1f\x8b"),
            ("POST", "", padded.as_bytes()),
        ] {
            for path in ["/oauth/token", "/", "/issue"] {
                let head = format!("{method} {path}{rest}");
                assert_eq!(exchange(&head, body, REPLY.as_bytes()).unwrap(), REPLY.replace("real", "<real>"), "{head}");
            }
        }
        for head in ["POST /login/oauth/access_token", "POST /v1/Login", "GET /%54oken/?scope=pull"] {
            assert_eq!(exchange(head, b"", REPLY.as_bytes()).unwrap(), REPLY.replace("real", "<real>"), "{head}");
        }
        // The control: this reply passes if nothing asked for a token.
        assert_eq!(exchange("POST /issue", b"a=b", REPLY.as_bytes()).unwrap(), REPLY);
    }

    #[test]
    fn a_grants_reply_changes_only_in_its_tokens_whatever_its_format() {
        for (reply, token) in [
            (r#"{ "Access_Token" : "§", "x": 100000000000000000001 } tail"#, r"a\/\u0062"),
            (r#"{"access_token": "§", "access_token": "", "refresh\u005ftoken": ["§"]}"#, "a/b"),
            (r#"{"data": [{"accessToken": "§", "expiresIn": 1}]}"#, "a/b"),
            (r#"{"access_token": {"value": "§", "expires_in": 1}}"#, "a/b"),
            (r#"/**/ callback({"access_token": "§"});"#, "a/b"),
            ("scope=a+b%20c&ACCESS_TOKEN=§&x", "a%2Fb"),
            (
                "<?xml version=\"1.0\"?>\n<o:r xmlns:o=\"urn:o\"><o:access_token a=\"b\">§</o:access_token></o:r>",
                "a&#x2F;b",
            ),
            ("<r><AccessToken><![CDATA[§]]></AccessToken><more refresh_token='§'/></r>", "a/b"),
            ("---\naccess_token: §\n", "a/b"),
        ] {
            let fill = |value: &str| reply.replace('§', value);
            let sent = fill(token);
            for sent in [sent.clone().into(), utf16(&sent, u16::to_le_bytes), utf16(&sent, u16::to_be_bytes)] {
                for head in ["POST /token", "POST /issue"] {
                    assert_eq!(exchange(head, b"grant_type=x", &sent).unwrap(), fill("<a/b>"), "{head}");
                }
            }
        }
    }

    #[test]
    fn an_id_token_keeps_its_claims_and_a_secret_does_not_become_a_token() {
        let tokens = TokenDocument::read(br#"{"id_token": "a.b.signature", "access_token": "a.b.c"}"#).tokens;
        assert_eq!(tokens.iter().map(public_part).collect::<Vec<_>>(), ["a.b.", ""]);
        let echo = r#"{"access_token": "the secret"}"#;
        assert_eq!(exchange("POST /token", b"grant_type=x", echo.as_bytes()).unwrap(), echo);
    }

    #[test]
    fn a_grants_reply_that_cannot_be_searched_is_withheld() {
        let padding = "x".repeat(2 * MAX_BYTES);
        let padded = format!(r#"{{"scope": "{padding}", "access_token": "real"}}"#);
        for reply in [&padded, "real", r#"{"error": null, "ticket": "real"}"#, r#"{"body": "access_token=real"}"#] {
            assert_eq!(exchange("POST /token", b"grant_type=x", reply.as_bytes()), Err(LostReply::Token));
        }
        let request = format!("grant_type=x&scope={padding}");
        assert_eq!(exchange("POST /issue", request.as_bytes(), padded.as_bytes()), Err(LostReply::Token));
        for error in [r#"{"error": "invalid_client"}"#, "error=invalid_client"] {
            assert_eq!(exchange("POST /token", b"grant_type=x", error.as_bytes()).unwrap(), error);
        }
    }

    #[test]
    fn records_pass_byte_for_byte() {
        let record = r#"{"id": 1E0, "grant_type": "client_credentials", "access_token": "a\/b", "id_token": "c"}"#;
        let (list, stored) = (format!(r#"{{"hits": [{record}]}}"#), REPLY.replace("\"n\"", "\"grant_type\""));
        let long = format!("[{}1]", format!("{record},").repeat(MAX_BYTES / 50));
        for (head, body, reply) in [
            ("GET /records/1", "", REPLY),
            ("GET /tokens/1", "", REPLY),
            ("POST /records/get", r#"{"id": 1}"#, REPLY),
            ("GET /records?grant_type=client_credentials", "", &list),
            ("GET /records?grant_type=client_credentials", "", &long),
            ("GET /records?grant_type=client_credentials", "", &stored),
            ("GET /records?grant_type=client_credentials", "", r#"{"id": 1, "access_token": "a"}"#),
            ("GET /records?grant_type=client_credentials", "", r#"{"hits": 0}"#),
            ("GET /records?grant_type=client_credentials", "", "id,access_token\n1,a\n"),
            ("GET /oauth_token?grant_type=eq.password", "", r#"[{"access_token": "a"}]"#),
            ("GET /api/access_token/?grant_type=client_credentials", "", r#"{"count": 0, "results": []}"#),
            ("GET /api/access_token/?grant_type=client_credentials", "", &list),
            ("POST /search", r#"{"grant_type": "client_credentials"}"#, r#"{"hits": [{"access_token": "a"}]}"#),
            ("POST /records", &stored, &stored),
            ("POST /oauth_token", &stored, &stored),
            ("POST /records", "grant_type=client_credentials&access_token=a%2Fb", r#"{"access_token": "a/b"}"#),
            ("POST /records", "grant_type=client_credentials", "Created"),
            ("POST /records/1", r#"{"grant_type": "client_credentials"}"#, record),
            ("PATCH /records/1", r#"{"grant_type": "client_credentials"}"#, &stored),
            ("PUT /token/1", record, r#"{"ok": true}"#),
        ] {
            assert!(exchange(head, body.as_bytes(), reply.as_bytes()).as_deref() == Ok(reply), "{head} {body}");
        }
    }
}
