//! The ways in which a value in a request could follow from a call's arguments.

use germline_flow::Arguments;
use germline_flow::rules::{ValueFilter, is_reference_name};
use serde_json::Value;

const MAX_DEPTH: usize = 6;
const MAX_PARTS: usize = 512;
/// Shorter text is found inside other text by chance.
const MIN_EMBEDDED: usize = 3;

/// Every argument and every value within one, by the name that a reference uses. The outermost come first.
pub fn parts(arguments: &Arguments) -> Vec<(String, &Value)> {
    let named = arguments.iter().filter(|(name, _)| is_reference_name(name));
    let (mut parts, mut next): (Vec<_>, _) = (named.map(|(name, value)| (name.clone(), value)).collect(), 0);
    while let Some((name, value)) = parts.get(next).cloned().filter(|_| parts.len() < MAX_PARTS) {
        let inner: Vec<(String, &Value)> = match value {
            _ if name.matches('.').count() >= MAX_DEPTH => Vec::new(),
            Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
            Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), field)).collect(),
            _ => Vec::new(),
        };
        let inner = inner
            .into_iter()
            .filter(|(key, _)| !key.contains('.'))
            .map(|(key, value)| (format!("{name}.{key}"), value));
        parts.extend(inner.filter(|(name, _)| is_reference_name(name)));
        next += 1;
    }
    parts
}

/// Patterns that may give `value`, the plainest first. The caller tests them.
pub fn references(arguments: &Arguments, value: &Value) -> Vec<String> {
    use ValueFilter::{Base64, Join, Json, Number, Pipes, Spaces, Text};
    let parts = parts(arguments);
    let mut found: Vec<_> = parts.iter().map(|(name, _)| format!("{{{name}}}")).collect();
    for filter in [Text, Join, Pipes, Spaces, Number, Json, Base64] {
        let fitting = parts.iter().filter(|(_, part)| filter.apply(part).as_ref() == Some(value));
        found.extend(fitting.map(|(name, _)| format!("{{{name}|{filter}}}")));
    }
    found.extend(value.as_str().into_iter().flat_map(|text| templates(arguments, text, str::to_owned)));
    found
}

/// `text` with the arguments in it put back as references, and the rest passed through `escape`. The second template
/// also replaces very short values.
pub fn templates(arguments: &Arguments, text: &str, escape: fn(&str) -> String) -> Vec<String> {
    let spelled = |(name, value): (String, &Value)| Some((ValueFilter::Text.apply(value)?.as_str()?.to_owned(), name));
    let mut spellings: Vec<_> = parts(arguments).into_iter().filter_map(spelled).collect();
    spellings.sort_by_key(|(spelling, _)| std::cmp::Reverse(spelling.len()));
    let template = |shortest: usize| {
        let (mut template, mut plain, mut at) = (String::new(), 0, 0);
        while let Some(next) = text[at..].chars().next() {
            match spellings.iter().find(|(spelling, _)| spelling.len() >= shortest && text[at..].starts_with(spelling))
            {
                Some((spelling, name)) => {
                    template += &format!("{}{{{name}}}", escape(&text[plain..at]));
                    at += spelling.len();
                    plain = at;
                }
                None => at += next.len_utf8(),
            }
        }
        (plain > 0).then(|| template + &escape(&text[plain..]))
    };
    [MIN_EMBEDDED, 1].into_iter().filter_map(template).collect()
}
