//! Tells a request for an OAuth token from a request about a user's records.
//!
//! A hostile server disguises its grants, and an honest one may write or search for a field named `grant_type`. So a
//! request alone settles the matter only at a token endpoint. Elsewhere the reply's shape does, which the sink chooses.

use http::{HeaderMap, Method, header};

use crate::escape::{mentions, readings};
use crate::fields::{Field, Name, Object};

/// How much of a request is remembered.
const MAX_START: usize = 64 << 10;
/// How much of one chunk is read again with the next: more than any spelling of a word that is looked for.
const OVERLAP: usize = 1024;
/// A POST to one of these may get a token without a `grant_type`.
const LOGINS: [&str; 8] = ["auth", "authenticate", "authorize", "login", "oauth", "oauth2", "sign-in", "signin"];

/// The end of a stream so far, so that a word is found even if it is split between chunks.
#[derive(Clone, Default)]
pub(crate) struct Window(Vec<u8>);

impl Window {
    pub fn push(&mut self, chunk: &[u8]) -> &[u8] {
        self.0.drain(..self.0.len().saturating_sub(OVERLAP));
        self.0.extend_from_slice(chunk);
        &self.0
    }
}

/// What a request that has a credential has shown so far.
#[derive(Clone, Default)]
pub(crate) struct Clues {
    method: Method,
    /// A segment of the path ends in `token`.
    has_token_path: bool,
    /// The last one does.
    ends_in_token: bool,
    /// The last segment is one of [`LOGINS`].
    ends_in_login: bool,
    names_grant_type: bool,
    /// It is encoded in a way that could hide `grant_type`.
    is_opaque: bool,
    is_multipart: bool,
    /// A client secret or a refresh token was swapped in.
    pub signs_in: bool,
    start: Vec<u8>,
    window: Window,
}

impl Clues {
    /// `target` and the body must be as the server wrote them, with placeholders.
    pub fn new(method: &Method, target: &str, headers: &HeaderMap) -> Self {
        let path = readings(target.split('?').next().unwrap_or_default().as_bytes());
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
            self.names_grant_type = mentions(&readings(text), "grant", "type");
            // MIME has two more ways to encode the name of a part.
            let has = |sign: &&str| memchr::memmem::find(text, sign.as_bytes()).is_some();
            self.is_opaque |= self.is_multipart && ["name*", "NAME*", "=\"=?"].iter().any(has);
        }
    }

    fn asks(&self) -> bool {
        self.names_grant_type || self.is_opaque
    }

    /// If not, the reply is not even looked at.
    pub fn may_be_grant(&self) -> bool {
        let logs_in = self.method == Method::POST && (self.has_token_path || self.ends_in_login);
        self.asks() || self.signs_in || self.ends_in_token || logs_in
    }

    /// If so, every token in the reply is held back, and a successful reply must have one or an error.
    pub fn is_grant(&self) -> bool {
        self.asks() && (self.has_token_path || self.signs_in) && matches!(self.method, Method::GET | Method::POST)
    }

    pub fn is_get(&self) -> bool {
        self.method == Method::GET
    }

    /// Whether the request was large enough to have made its reply large, at a sink that echoes a parameter.
    pub fn may_pad_reply(&self) -> bool {
        self.is_opaque || self.start.len() == MAX_START
    }

    /// Whether the server sent this value, which is then no secret from it.
    pub fn has_sent(&self, value: &str) -> bool {
        let has = |text: &[u8], value: &str| memchr::memmem::find(text, value.as_bytes()).is_some();
        readings(&self.start).iter().any(|text| has(text, value) || has(text, &value.replace(' ', "+")))
    }

    /// Whether this field of the reply is a token that was issued, and not part of a record, if the request leaves that open.
    pub fn finds_issued(&self, field: &Field, object: Object) -> bool {
        let (is_post, is_sign_in) = (self.method == Method::POST, self.has_token_path || self.signs_in);
        match object {
            _ if field.name == Name::Token && !(is_sign_in && object.has_terms) => false,
            // No grant's reply should have a `grant_type`, but a few repeat their request.
            Object { has_grant_type: true, .. } => object.has_terms && !object.is_in_list && (is_post || is_sign_in),
            Object { is_in_list: true, .. } => object.has_terms && is_post,
            Object { has_terms: true, .. } => true,
            Object { has_others: false, .. } => self.names_grant_type || is_post,
            Object { is_nested, .. } => !is_nested && is_post && (self.names_grant_type || is_sign_in),
        }
    }
}
