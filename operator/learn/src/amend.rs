//! Changes an existing rule as little as it can, so that it allows one more request.
//!
//! A learned rule in its place, or beside it, would undo what the user has pinned by hand.

use germline_api::RequestSpec;
use germline_flow::rules::{RuleCounts, RuleSet};
use germline_flow::{Arguments, Tool};
use serde_json::{Value, json};

use crate::request::{ObservedRequest, raw_request};

const MAX_CHANGES: usize = 256;

/// Takes from `learned` just the fields that `old` refuses, and describes each. `None` if `old` is for other requests.
pub fn amend(
    old: &RequestSpec,
    learned: &RequestSpec,
    (tool, arguments): (&Tool, &Arguments),
    request: &ObservedRequest,
) -> Option<(RequestSpec, Vec<String>)> {
    let host = request.origin.host.to_string();
    let is_credential = |name: &str, _: &str| {
        request.credentials.values().any(|place| [&place.query, &place.form].contains(&&Some(name.into())))
    };
    let (mut rule, mut changes) = (old.clone(), Vec::new());
    for _ in 0..MAX_CHANGES {
        let rules = RuleSet::new(Some(vec![rule.to_flow(0).ok()?])).for_tool(Some(tool));
        let raw = raw_request(&request.recorded, &host);
        let Err(breach) = rules.check(&raw, arguments, is_credential, &mut RuleCounts::default()) else {
            if changes.is_empty() && rule.max.is_some_and(|max| learned.max.is_none_or(|needed| needed > max)) {
                changes.push(change("max", Some(json!(rule.max)), learned.max.map(Value::from).as_ref()));
                rule.max = learned.max;
            }
            return Some((rule, changes));
        };
        let field = match breach.mismatch.field.split_once('.') {
            Some(("body", rest)) if rule.graphql.is_some() && rest.starts_with("variables") => {
                format!("graphql.{rest}")
            }
            Some(("body", _)) if rule.graphql.is_some() => return None,
            Some(("body" | "query" | "headers", _)) => breach.mismatch.field,
            _ => return None,
        };
        let mut amended = json!(rule);
        changes.push(graft(&mut amended, &json!(learned), "", &field)?);
        rule = serde_json::from_value(amended).ok()?;
    }
    None
}

/// Copies the innermost part that holds `field`. `None` if that changes nothing.
fn graft(old: &mut Value, new: &Value, outer: &str, field: &str) -> Option<String> {
    let holds = |key: &&String| field.strip_prefix(*key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    let key = new.as_object()?.keys().chain(old.as_object()?.keys()).filter(holds).max_by_key(|key| key.len())?.clone();
    let is_plain =
        |value: &Value| value.as_object().is_some_and(|fields| fields.keys().all(|key| !key.starts_with('$')));
    let (fields, name) = (old.as_object_mut()?, format!("{outer}{key}"));
    if let Some(rest) =
        field.get(key.len() + 1..).filter(|_| is_plain(&new[&key]) && fields.get(&key).is_none_or(is_plain))
    {
        return graft(fields.entry(&key).or_insert(json!({})), &new[&key], &format!("{name}."), rest);
    }
    let before = match new.get(&key) {
        Some(value) => fields.insert(key.clone(), value.clone()),
        None => fields.shift_remove(&key),
    };
    (before.as_ref() != new.get(&key)).then(|| change(&name, before, new.get(&key)))
}

fn change(field: &str, before: Option<Value>, after: Option<&Value>) -> String {
    let after = after.map_or("left out".into(), Value::to_string);
    match before {
        Some(before) => format!("{field} was {before}, and is now {after}"),
        None => format!("{field} was added as {after}"),
    }
}
