//! Reads a query or a form strictly, and writes it again.

use std::collections::HashMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use serde_json::map::Entry;
use serde_json::{Map, Value};

use super::mismatch::Mismatch;

/// Everything but the characters that mean the same in every part of a URL.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const MAX_FIELDS: usize = 10_000;
/// How deep `a[b][c]` may nest.
const MAX_STEPS: usize = 32;

/// The decoded fields, in order. A field has no value if it had no `=`.
#[derive(Default)]
pub struct Form(Vec<(String, Option<String>)>);

/// Splits `a[b][]` into `a`, `b` and the empty name. A name with other brackets is not split.
pub fn steps(name: &str) -> Vec<&str> {
    let nested = name.strip_suffix(']').and_then(|name| name.split_once('['));
    let steps = nested.map(|(first, rest)| [first].into_iter().chain(rest.split("][")).collect::<Vec<_>>());
    let is_sound = |steps: &Vec<&str>| steps.len() <= MAX_STEPS && steps.iter().all(|step| !step.contains(['[', ']']));
    steps.filter(is_sound).unwrap_or_else(|| vec![name])
}

impl Form {
    pub fn parse(text: &[u8]) -> Result<Self, Mismatch> {
        let decode = |text: &[u8]| {
            let spaced: Vec<_> = text.iter().map(|c| if *c == b'+' { b' ' } else { *c }).collect();
            percent_decode(&spaced).decode_utf8().map(String::from).map_err(|_| Mismatch::new("", "is not UTF-8"))
        };
        let field = |(index, field): (usize, &[u8])| {
            if index == MAX_FIELDS {
                return Err(Mismatch::new("", format!("has more than {MAX_FIELDS} fields")));
            }
            let mut parts = field.splitn(2, |c| *c == b'=');
            Ok((decode(parts.next().unwrap_or_default())?, parts.next().map(decode).transpose()?))
        };
        let fields = text.split(|c| *c == b'&').filter(|field| !field.is_empty());
        fields.enumerate().map(field).collect::<Result<_, _>>().map(Self)
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_deref().unwrap_or_default()))
    }

    /// The fields that `is_wanted`, nested by their names. A name that is repeated, or ends in `[]`, gives a list.
    pub fn to_value(&self, is_wanted: impl Fn(&str, &str) -> bool) -> Result<Value, Mismatch> {
        let (mut root, mut spellings) = (Map::new(), HashMap::new());
        for (name, value) in self.fields().filter(|(name, value)| is_wanted(name, value)) {
            // Given both `tag` and `tag[]`, each parser would see other items.
            let is_mixed = *spellings.entry(name.strip_suffix("[]").unwrap_or(name)).or_insert(name) != name;
            let inserted = insert(&mut root, &steps(name), value).filter(|()| !is_mixed);
            inserted.ok_or_else(|| Mismatch::new(name, "is given in two ways"))?;
        }
        Ok(root.into())
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        for (index, (name, value)) in self.0.iter().enumerate() {
            text.push_str(if index == 0 { "" } else { "&" });
            text.extend(utf8_percent_encode(name, RESERVED));
            if let Some(value) = value {
                text.push('=');
                text.extend(utf8_percent_encode(value, RESERVED));
            }
        }
        text
    }
}

/// `None` if the place already holds another kind of value.
fn insert(fields: &mut Map<String, Value>, steps: &[&str], text: &str) -> Option<()> {
    match (fields.entry(steps[0]), &steps[1..]) {
        (Entry::Vacant(place), []) => _ = place.insert(text.into()),
        (Entry::Vacant(place), [""]) => _ = place.insert([text].into()),
        (Entry::Occupied(mut place), [] | [""]) => match place.get_mut() {
            Value::Array(items) => items.push(text.into()),
            first @ Value::String(_) => *first = [first.take(), text.into()].into(),
            _ => return None,
        },
        (place, rest) => insert(place.or_insert_with(|| Map::new().into()).as_object_mut()?, rest, text)?,
    }
    Some(())
}
