//! Decides whether a request asks for an OAuth token (a grant), or is about a user's records.
//!
//! A hostile server disguises its grants, and an honest one may write or search for a field named `grant_type`. So the
//! request alone decides only at a token endpoint. Elsewhere the shape of the reply decides, since the sink chooses it.

use http::{HeaderMap, Method, header};

use super::escape::{decodings, mentions};
use super::oauth_fields::{FieldName, ObjectShape, TokenField};

/// How much of a request is remembered.
const MAX_START: usize = 64 << 10;
/// How much of a chunk is searched again with the next one. It exceeds the longest encoding of any search word.
const OVERLAP: usize = 1024;
/// A POST to one of these may get a token without a `grant_type`.
const LOGINS: [&str; 8] = ["auth", "authenticate", "authorize", "login", "oauth", "oauth2", "sign-in", "signin"];

/// Keeps the end of a stream, so that a word is found even if it is split between chunks.
#[derive(Clone, Default)]
pub(crate) struct SlidingWindow(Vec<u8>);

impl SlidingWindow {
    pub fn push(&mut self, chunk: &[u8]) -> &[u8] {
        self.0.drain(..self.0.len().saturating_sub(OVERLAP));
        self.0.extend_from_slice(chunk);
        &self.0
    }
}

/// The signs, so far, that an authenticated request is an OAuth grant.
#[derive(Clone, Default)]
pub(crate) struct GrantSignals {
    method: Method,
    /// A segment of the path ends in `token`.
    has_token_path: bool,
    /// The last segment ends in `token`.
    ends_in_token: bool,
    /// The last segment is one of [`LOGINS`].
    ends_in_login: bool,
    names_grant_type: bool,
    /// The body's encoding could hide `grant_type`.
    is_opaque: bool,
    is_multipart: bool,
    /// A client secret or a refresh token was swapped in.
    pub has_login_secret: bool,
    /// The first [`MAX_START`] bytes of the target and the body.
    start: Vec<u8>,
    window: SlidingWindow,
}

impl GrantSignals {
    /// `target` and the body must be as the server wrote them, with placeholders.
    pub fn new(method: &Method, target: &str, headers: &HeaderMap) -> Self {
        let path = decodings(target.split('?').next().unwrap_or_default().as_bytes());
        let path = String::from_utf8_lossy(&path[path.len() - 1]).to_lowercase();
        let is_token = |segment: &str| segment.split([';', '.']).any(|part| part.trim().ends_with("token"));
        let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).map(is_token).collect();

        let all =
            |name| headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
        let kind: String = all(header::CONTENT_TYPE).collect();
        let is_readable = |charset: &str| {
            let charset = charset.trim_start_matches([' ', '=', '"']);
            ["utf-8", "utf8", "utf-16", "utf-32", "us-ascii", "iso-8859-"]
                .iter()
                .any(|known| charset.starts_with(known))
        };
        let mut this = Self {
            method: method.clone(),
            has_token_path: segments.contains(&true),
            ends_in_token: segments.last() == Some(&true),
            ends_in_login: path.rsplit('/').find(|last| !last.is_empty()).is_some_and(|last| LOGINS.contains(&last)),
            is_opaque: all(header::CONTENT_ENCODING).any(|coding| coding != "identity")
                || !kind.split("charset").skip(1).all(is_readable),
            is_multipart: kind.contains("multipart/"),
            ..Self::default()
        };
        this.read(format!("{target}\n").as_bytes());
        this
    }

    pub fn read(&mut self, chunk: &[u8]) {
        self.start.extend_from_slice(&chunk[..chunk.len().min(MAX_START - self.start.len())]);
        if !self.names_grant_type {
            let text = self.window.push(chunk);
            self.names_grant_type = mentions(&decodings(text), "grant", "type");
            // MIME has two more ways to encode the name of a part.
            let has = |sign: &&str| memchr::memmem::find(text, sign.as_bytes()).is_some();
            self.is_opaque |= self.is_multipart && ["name*", "NAME*", "=\"=?"].iter().any(has);
        }
    }

    fn may_name_grant_type(&self) -> bool {
        self.names_grant_type || self.is_opaque
    }

    /// Whether the reply must be searched for tokens.
    pub fn may_be_grant(&self) -> bool {
        let logs_in = self.method == Method::POST && (self.has_token_path || self.ends_in_login);
        self.may_name_grant_type() || self.has_login_secret || self.ends_in_token || logs_in
    }

    /// Whether this is certainly a grant. Then every token in the reply is replaced, and a successful reply must
    /// contain a token or an error.
    pub fn is_grant(&self) -> bool {
        self.may_name_grant_type()
            && (self.has_token_path || self.has_login_secret)
            && matches!(self.method, Method::GET | Method::POST)
    }

    pub fn is_get(&self) -> bool {
        self.method == Method::GET
    }

    /// Whether the request is large enough to inflate the reply of a sink that echoes a parameter.
    pub fn may_pad_reply(&self) -> bool {
        self.is_opaque || self.start.len() == MAX_START
    }

    /// Whether the server sent this value itself, so that there is no point in hiding it.
    pub fn has_sent(&self, value: &str) -> bool {
        let has = |text: &[u8], value: &str| memchr::memmem::find(text, value.as_bytes()).is_some();
        decodings(&self.start).iter().any(|text| has(text, value) || has(text, &value.replace(' ', "+")))
    }

    /// For a request that may or may not be a grant: whether this field of the reply is a newly issued token, and not
    /// part of a record.
    pub fn is_issued_token(&self, field: &TokenField, object: ObjectShape) -> bool {
        let (is_post, is_sign_in) = (self.method == Method::POST, self.has_token_path || self.has_login_secret);
        match object {
            _ if field.name == FieldName::Token && !(is_sign_in && object.has_token_metadata) => false,
            // No grant's reply should have a `grant_type`, but a few repeat their request.
            ObjectShape { has_grant_type: true, .. } => {
                object.has_token_metadata && !object.is_in_list && (is_post || is_sign_in)
            }
            ObjectShape { is_in_list: true, .. } => object.has_token_metadata && is_post,
            ObjectShape { has_token_metadata: true, .. } => true,
            ObjectShape { has_others: false, .. } => self.names_grant_type || is_post,
            ObjectShape { is_nested, .. } => !is_nested && is_post && (self.names_grant_type || is_sign_in),
        }
    }
}
