//! Finds the fields of a body that have the names of OAuth tokens.
//!
//! The server chooses the format of a reply. So this reads JSON (even with duplicate keys, or inside a script), forms,
//! XML and `name: value` lines, and never fails.

use std::ops::Range;

use url::form_urlencoded;

use super::escape::{self, CharWidth};

const MAX_DEPTH: usize = 256;
/// The longest name or XML tag that is read.
const MAX_NAME: usize = 256;

/// What a field's name means in OAuth, ignoring letter case and punctuation.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FieldName {
    Access,
    Refresh,
    Id,
    /// Just `token`.
    Token,
    /// `token_type` or `expires_in`.
    TokenMetadata,
    GrantType,
    Error,
    Scope,
    Value,
    Other,
}

pub(crate) struct TokenField {
    pub name: FieldName,
    pub value: String,
    /// Where the value is written, in units of the text's [`CharWidth`].
    span: Range<usize>,
    object: usize,
}

/// The position and the other fields of the object that contains a token field.
#[derive(Clone, Copy, Default)]
pub(crate) struct ObjectShape {
    pub is_nested: bool,
    pub is_in_list: bool,
    pub has_token_metadata: bool,
    pub has_grant_type: bool,
    /// It has a field that OAuth does not define.
    pub has_others: bool,
}

pub(crate) struct TokenDocument<'a> {
    text: &'a [u8],
    width: CharWidth,
    objects: Vec<ObjectShape>,
    /// In the order of the text.
    pub tokens: Vec<TokenField>,
    pub has_error: bool,
    pub is_json: bool,
}

impl FieldName {
    fn of(name: &[u8]) -> Self {
        let decodings = escape::decodings(&name[..name.len().min(MAX_NAME)]);
        let letters = decodings[decodings.len() - 1].iter().filter(|c| c.is_ascii_alphanumeric());
        match &letters.map(u8::to_ascii_lowercase).collect::<Vec<_>>()[..] {
            b"accesstoken" => Self::Access,
            b"refreshtoken" => Self::Refresh,
            b"idtoken" => Self::Id,
            b"token" => Self::Token,
            b"tokentype" | b"expiresin" => Self::TokenMetadata,
            b"granttype" => Self::GrantType,
            b"error" | b"errors" | b"errcode" | b"errorcode" => Self::Error,
            b"scope" => Self::Scope,
            b"value" => Self::Value,
            _ => Self::Other,
        }
    }

    fn is_token(self) -> bool {
        matches!(self, Self::Access | Self::Refresh | Self::Id | Self::Token)
    }
}

/// An object or an array that has not ended yet.
#[derive(Clone, Copy)]
struct OpenContainer {
    object: usize,
    is_array: bool,
    /// The name of the field that holds it, and the name of its own latest field.
    own: FieldName,
    field: FieldName,
}

impl<'a> TokenDocument<'a> {
    pub fn read(text: &'a [u8]) -> Self {
        let width = CharWidth::of(text);
        let (narrow, objects) = (width.narrow(text), vec![ObjectShape::default()]);
        let mut this = Self { text, width, objects, tokens: Vec::new(), has_error: false, is_json: true };
        this.read_json(&narrow);
        if this.tokens.is_empty() && !matches!(narrow.iter().find(|c| c.is_ascii_graphic()), Some(b'{' | b'[')) {
            this.is_json = false;
            this.read_text(&narrow);
        }
        this
    }

    pub fn object(&self, field: &TokenField) -> ObjectShape {
        self.objects[field.object]
    }

    /// Replaces each token for which `new` returns a value. Every other byte stays.
    pub fn replace<E>(&self, mut new: impl FnMut(&TokenField) -> Result<Option<String>, E>) -> Result<Vec<u8>, E> {
        let (mut output, mut done) = (Vec::with_capacity(self.text.len()), 0);
        for field in &self.tokens {
            if let Some(value) = new(field)? {
                output.extend_from_slice(&self.text[done..field.span.start * self.width.bytes]);
                output.extend(self.width.widen(value.as_bytes()));
                done = field.span.end * self.width.bytes;
            }
        }
        output.extend_from_slice(&self.text[done..]);
        Ok(output)
    }

    /// Records a field's name. `value` is its value, or the rest of the text.
    fn name(&mut self, object: usize, name: FieldName, value: &[u8]) {
        let object = &mut self.objects[object];
        object.has_token_metadata |= name == FieldName::TokenMetadata;
        object.has_grant_type |= name == FieldName::GrantType;
        object.has_others |= name == FieldName::Other;
        let is_nothing =
            ["null", "false", "0", "\"\"", "[]"].iter().any(|nothing| value.starts_with(nothing.as_bytes()));
        self.has_error |= name == FieldName::Error && !value.is_empty() && !is_nothing;
    }

    fn read_json(&mut self, text: &[u8]) {
        let (mut open, mut at) = (Vec::<OpenContainer>::new(), 0);
        while at < text.len() && open.len() < MAX_DEPTH {
            let start = at + 1;
            at = start;
            match (text[start - 1], open.last().copied()) {
                (b'[', parent) => {
                    let (object, name) = parent.map_or((0, FieldName::Other), |parent| (parent.object, parent.field));
                    open.push(OpenContainer { object, is_array: true, own: name, field: name });
                }
                (b'{', parent) => {
                    let is_in_list = parent.is_some_and(|one| one.is_array || self.objects[one.object].is_in_list);
                    let own = parent.map_or(FieldName::Other, |parent| parent.field);
                    open.push(OpenContainer {
                        object: self.objects.len(),
                        is_array: false,
                        own,
                        field: FieldName::Other,
                    });
                    self.objects.push(ObjectShape {
                        is_nested: parent.is_some(),
                        is_in_list,
                        ..ObjectShape::default()
                    });
                }
                (b'}' | b']', _) => _ = open.pop(),
                (b'"', Some(parent)) => {
                    let Some(end) = end_of_string(text, start) else { return };
                    at = end + 1;
                    if let Some(value) = text[at..].trim_ascii_start().strip_prefix(b":") {
                        let field = match FieldName::of(&text[start..end]) {
                            FieldName::Value | FieldName::Token if parent.own.is_token() => parent.own,
                            name => name,
                        };
                        self.name(parent.object, field, value.trim_ascii_start());
                        open.pop();
                        open.push(OpenContainer { field, ..parent });
                    } else if parent.field.is_token() && end > start {
                        let value = serde_json::from_slice(&text[start - 1..at]);
                        let value = value.unwrap_or_else(|_| String::from_utf8_lossy(&text[start..end]).into());
                        self.tokens.push(TokenField {
                            name: parent.field,
                            value,
                            span: start..end,
                            object: parent.object,
                        });
                    }
                }
                _ => {}
            }
        }
    }

    fn read_text(&mut self, text: &[u8]) {
        let mut done = 0;
        while let Some(at) = memchr::memchr3(b'=', b':', b'>', &text[done..]).map(|at| done + at) {
            let before = &text[at.saturating_sub(MAX_NAME)..at];
            let (name, span) =
                if text[at] == b'>' { element(before, text, at + 1) } else { pair(before, text, at + 1) };
            done = span.end;
            let (name, raw) = (FieldName::of(name), &text[span.clone()]);
            if raw.is_empty() {
                continue;
            }
            self.name(0, name, raw);
            if name.is_token() {
                let value = match text[at] {
                    b'=' if span.start == at + 1 => {
                        form_urlencoded::parse(&[b"=", raw].concat()).map(|(_, value)| value).collect()
                    }
                    b':' => String::from_utf8_lossy(raw).into(),
                    _ => {
                        let plain = raw.contains(&b'&').then(|| escape::unescape(raw)).flatten();
                        String::from_utf8_lossy(plain.as_deref().unwrap_or(raw)).into()
                    }
                };
                // Here only repetition tells a list of records.
                self.objects[0].is_in_list |= self.tokens.first().is_some_and(|first| first.name == name);
                self.tokens.push(TokenField { name, value, span, object: 0 });
            }
        }
    }
}

fn end_of_string(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

/// The name that ends `before`, and the value at `start`: `name=value`, `name="value"` or `name: value`.
fn pair<'a>(before: &'a [u8], text: &[u8], start: usize) -> (&'a [u8], Range<usize>) {
    let mut words = before.rsplit(|c| !c.is_ascii_alphanumeric() && !b"_-%".contains(c));
    let name = words.by_ref().take(2).find(|word| !word.is_empty()).unwrap_or_default();
    let start = start + text[start..].iter().take(2).take_while(|c| b" \"'".contains(c)).count();
    let is_quoted = b"\"'".contains(&text[start - 1]);
    let goes_on = |c: &&u8| !c.is_ascii_whitespace() && !b"\"'<>".contains(c) && (is_quoted || **c != b'&');
    (name, start..start + text[start..].iter().take_while(goes_on).count())
}

/// The name of the start tag that ends `before`, and the element's text at `start`.
fn element<'a>(before: &'a [u8], text: &[u8], start: usize) -> (&'a [u8], Range<usize>) {
    let tag = before.rsplit(|c| *c == b'<').next().filter(|tag| !tag.starts_with(b"/"));
    let name = tag.and_then(|tag| tag.split(u8::is_ascii_whitespace).next()?.rsplit(|c| *c == b':').next());
    let rest = text[start..].trim_ascii_start();
    let (rest, end) = rest.strip_prefix(b"<![CDATA[").map_or((rest, b'<'), |rest| (rest, b']'));
    let (start, value) = (text.len() - rest.len(), rest.split(|c| *c == end).next().unwrap_or_default());
    (name.unwrap_or_default(), start..start + value.trim_ascii_end().len())
}
