//! Text with references to a call's arguments, such as `Re: {subject}` or `{file.content|base64}`.
//!
//! A template is filled in and then compared. An argument's own text is therefore never read as a pattern.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use germline_text::json::canonical;
use serde_json::Value;

use crate::tool::Arguments;

/// The values that references stand for.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub arguments: &'a Arguments,
    /// Inside `$each`: the list's name, which stands for one item, and the scope around it.
    pub item: Option<(&'a str, &'a Value, &'a Scope<'a>)>,
}

/// Converts an argument in a way that servers commonly do.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum ValueFilter {
    /// A number or a boolean as a string, or a list's items with `,` between them.
    Text,
    /// A list's items with `, ` between them.
    Join,
    /// With `|` between them.
    Pipes,
    /// With a space between them.
    Spaces,
    /// A string of digits as a number.
    Number,
    Json,
    Base64,
    /// In a path, the argument may fill several segments.
    Path,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// An argument's name, and after dots the fields or indexes within it.
    pub name: String,
    pub filter: Option<ValueFilter>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Reference(Reference),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template(pub Vec<Piece>);

/// Whether `{text}` is a reference. Other braces are plain text, as in JSON or GraphQL.
pub fn is_reference_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || "_$@".contains(c))
        && text.chars().all(|c| c.is_alphanumeric() || "_$@-.[]".contains(c))
}

impl<'a> Scope<'a> {
    pub fn of(arguments: &'a Arguments) -> Self {
        Self { arguments, item: None }
    }

    /// `None` if the call left it out.
    pub fn get(&self, name: &str) -> Option<&'a Value> {
        let descend = |value: &'a Value, steps: &str| {
            steps.split('.').try_fold(value, |value, step| match value {
                Value::Array(items) => items.get(step.parse::<usize>().ok()?),
                other => other.get(step),
            })
        };
        let Some((list, item, outer)) = self.item else {
            let within = || name.split_once('.').and_then(|(first, steps)| descend(self.arguments.get(first)?, steps));
            return self.arguments.get(name).or_else(within);
        };
        match name.strip_prefix(list) {
            Some("") => Some(item),
            Some(rest) if rest.starts_with('.') => descend(item, &rest[1..]),
            _ => outer.get(name),
        }
    }
}

/// How a value is written in a URL, a header or a longer string. `None` for null and for objects.
pub fn text_of<'a>(value: &'a Value, separator: &str) -> Option<Cow<'a, str>> {
    Some(match value {
        Value::String(text) => text.into(),
        Value::Number(number) => canonical(number).into(),
        Value::Bool(flag) => flag.to_string().into(),
        Value::Array(items) => {
            items.iter().map(|item| text_of(item, separator)).collect::<Option<Vec<_>>>()?.join(separator).into()
        }
        Value::Null | Value::Object(_) => return None,
    })
}

impl ValueFilter {
    /// `None` if it does not apply to such a value.
    pub fn apply(self, value: &Value) -> Option<Value> {
        Some(match self {
            Self::Text | Self::Path => text_of(value, ",")?.into(),
            Self::Join => text_of(value, ", ")?.into(),
            Self::Pipes => text_of(value, "|")?.into(),
            Self::Spaces => text_of(value, " ")?.into(),
            Self::Number => Value::Number(text_of(value, ",")?.parse().ok()?),
            Self::Json => value.to_string().into(),
            Self::Base64 => BASE64_STANDARD.encode(value.as_str()?).into(),
        })
    }
}

impl Reference {
    pub fn value<'a>(&self, scope: Scope<'a>) -> Option<Cow<'a, Value>> {
        match (scope.get(&self.name)?, self.filter) {
            (value @ Value::Null, _) | (value, None) => Some(Cow::Borrowed(value)),
            (value, Some(filter)) => filter.apply(value).map(Cow::Owned),
        }
    }
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut pieces, mut plain, mut rest) = (Vec::new(), String::new(), text);
        while let Some((before, after)) = rest.split_once('{') {
            plain.push_str(before);
            let end = after.find(['{', '}']).filter(|end| after[*end..].starts_with('}'));
            let inner = end.map_or("", |end| &after[..end]);
            let (name, filter) = inner.split_once('|').map_or((inner, None), |(name, filter)| (name, Some(filter)));
            if !is_reference_name(name) {
                plain.push('{');
                rest = after;
                continue;
            }
            let unknown = |_| {
                format!(
                    "{{{inner}}} has an unknown filter; use text, join, pipes, spaces, number, json, base64 or path"
                )
            };
            let filter = filter.map(str::parse).transpose().map_err(unknown)?;
            pieces.extend((!plain.is_empty()).then(|| Piece::Text(std::mem::take(&mut plain))));
            pieces.push(Piece::Reference(Reference { name: name.into(), filter }));
            rest = &after[inner.len() + 1..];
        }
        plain.push_str(rest);
        pieces.extend((!plain.is_empty()).then_some(Piece::Text(plain)));
        Ok(Self(pieces))
    }

    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.0.iter().filter_map(|piece| if let Piece::Reference(reference) = piece { Some(reference) } else { None })
    }

    /// Whether the call left out an argument that it needs.
    pub fn lacks_argument(&self, scope: Scope<'_>) -> bool {
        self.references().any(|reference| scope.get(&reference.name).is_none_or(Value::is_null))
    }

    /// `None` if an argument is missing, or cannot be written as text.
    pub fn fill(&self, scope: Scope<'_>) -> Option<String> {
        self.0.iter().try_fold(String::new(), |text, piece| match piece {
            Piece::Text(plain) => Some(text + plain),
            Piece::Reference(reference) => Some(text + &text_of(&*reference.value(scope)?, ",")?),
        })
    }
}
