//! Describes how a catalog differs from the approved one, for a person who must decide whether to approve it.

use std::collections::BTreeSet;

use germline_protocol::catalog::{Catalog, CatalogList};
use serde_json::Value;

const MAX_CHANGES: usize = 12;
/// How many characters of a value are shown, and how many of them come before the first difference.
const SHOWN_CHARS: usize = 160;
const CONTEXT_CHARS: usize = 40;

/// The text comes from an untrusted server, so it is quoted and its invisible characters are escaped.
pub fn describe_changes(approved: &Catalog, found: &Catalog) -> String {
    let mut changes = Vec::new();
    for (list, kind) in CatalogList::ALL.into_iter().zip(["tool", "prompt", "resource", "template"]) {
        let keys: BTreeSet<_> =
            approved.list(list).iter().chain(found.list(list)).map(|entry| list.key(entry)).collect();
        for key in keys {
            let name = format!("the {kind} {}", excerpt(key, 0));
            match (approved.find(list, key), found.find(list, key)) {
                (Some(old), Some(new)) => compare(&name, "", old, new, &mut changes),
                (None, Some(new)) if new["description"].is_null() => changes.push(format!("{name} is new")),
                (None, Some(new)) => changes.push(format!("{name} is new: {}", show(&new["description"], 0))),
                _ => changes.push(format!("{name} is gone")),
            }
            if changes.len() > MAX_CHANGES {
                break;
            }
        }
    }
    let instructions = |catalog: &Catalog| Value::from(catalog.instructions.clone());
    compare("the server", "/instructions", &instructions(approved), &instructions(found), &mut changes);
    let more = (changes.len() > MAX_CHANGES).then(|| "and more".into());
    changes.into_iter().take(MAX_CHANGES).chain(more).collect::<Vec<_>>().join("; ")
}

/// `path` is a JSON pointer into the entry.
fn compare(name: &str, path: &str, old: &Value, new: &Value, changes: &mut Vec<String>) {
    match (old, new) {
        _ if old == new || changes.len() > MAX_CHANGES => {}
        (Value::Object(before), Value::Object(after)) => {
            for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                compare(name, &format!("{path}/{key}"), &old[key], &new[key], changes);
            }
        }
        _ => {
            let same = text(old).chars().zip(text(new).chars()).take_while(|(a, b)| a == b).count();
            let (start, path) = (same.saturating_sub(CONTEXT_CHARS), excerpt(&path[1..], 0));
            changes.push(format!("in {name}, {path} was {} and is {}", show(old, start), show(new, start)));
        }
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn show(value: &Value, start: usize) -> String {
    if value.is_null() { "not set".into() } else { excerpt(&text(value), start) }
}

fn excerpt(text: &str, start: usize) -> String {
    let dots = |is_cut| if is_cut { "…" } else { "" };
    let shown: String = text.chars().skip(start).take(SHOWN_CHARS).collect();
    format!("{}{shown:?}{}", dots(start > 0), dots(text.chars().nth(start + SHOWN_CHARS).is_some()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_is_shown_even_at_the_end_of_a_long_text_or_in_invisible_characters() {
        let catalog = |tail: &str| Catalog {
            tools: vec![json!({"name": "t", "description": "x".repeat(5000) + tail})],
            ..Catalog::default()
        };
        let (context, shown) = ("x".repeat(CONTEXT_CHARS), describe_changes(&catalog(""), &catalog("\u{200b}\nobey")));
        assert_eq!(
            shown,
            format!(r#"in the tool "t", "description" was …"{context}" and is …"{context}\u{{200b}}\nobey""#)
        );
    }
}
