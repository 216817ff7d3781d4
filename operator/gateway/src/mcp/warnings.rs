//! Adds warnings to a result that may be wrong, for example because one of the server's requests was refused.
//!
//! Some clients show only `content`, and some only `structuredContent`, which the SDKs also validate against the tool's
//! `outputSchema`. So each warning goes into both, and the schema in `tools/list` is extended to allow it.

use std::collections::BTreeSet;

use germline_protocol::call::{CallAnswer, Denied};
use serde_json::{Value, json};

/// The property that holds warnings in `structuredContent`. It must be a valid identifier, because some clients
/// generate a class from the schema.
const PROPERTY: &str = "germline_warnings";
/// The URI of the entry that holds warnings in a resource's `contents`.
const URI: &str = "germline://warnings";
/// How many refused requests are named, and in how many characters each.
const MAX_NAMED: usize = 5;
const MAX_CHARS: usize = 120;
/// How many schemas may apply to the top level of a result.
const MAX_PARTS: usize = 256;

pub struct Warnings(Vec<String>);

impl Warnings {
    pub fn of(answer: &CallAnswer) -> Self {
        let matters = |denied: &&Denied| denied.sink.as_ref().is_none_or(|sink| !answer.one_way.contains(sink));
        let refused: Vec<_> = answer.denied.iter().filter(matters).collect();
        Self(answer.notes.iter().cloned().chain(refusals(&refused)).map(|line| format!("Germline: {line}")).collect())
    }

    pub fn lines(&self) -> &[String] {
        &self.0
    }

    /// `schema` is the server's own `outputSchema`, or null if the caller was given none.
    pub fn add_to_tool(&self, result: &mut Value, schema: &Value) {
        let Some(fields) = result.as_object_mut().filter(|_| !self.0.is_empty()) else { return };
        let mut lines = self.0.clone();
        let has_no_content = fields.get("content").and_then(Value::as_array).is_none_or(Vec::is_empty);
        // A client that falls back on the structured content would otherwise show the warnings alone.
        let mut data = fields.get("structuredContent").filter(|_| has_no_content).map(Value::to_string);
        match fields.get_mut("structuredContent") {
            None => {}
            Some(Value::Object(own)) if !own.contains_key(PROPERTY) && top_level(schema).is_some() => {
                own.shift_insert(0, PROPERTY.into(), lines.clone().into());
            }
            // There is no room for a warning, so the client must be made to show `content`.
            Some(structured) => {
                data = Some(structured.to_string());
                fields.shift_remove("structuredContent");
                // A result may omit the structured content of its schema only if it is an error.
                if !schema.is_null() && fields.insert("isError".into(), true.into()) != Some(true.into()) {
                    lines.push("Germline: the tool ran and gave the result above; it is marked as an error only so that these warnings are shown".into());
                }
            }
        }
        let is_shown = |data: &String| list(&result["content"]).iter().any(|block| block["text"] == *data);
        let texts = data.filter(|data| !is_shown(data)).into_iter().chain(lines);
        append(&mut result["content"], texts.map(|text| json!({"type": "text", "text": text})));
    }

    pub fn add_to_prompt(&self, result: &mut Value) {
        if let Some(text) = self.text() {
            append(&mut result["messages"], [json!({"role": "user", "content": {"type": "text", "text": text}})]);
        }
    }

    pub fn add_to_resource(&self, result: &mut Value) {
        if let Some(text) = self.text() {
            append(&mut result["contents"], [json!({"uri": URI, "mimeType": "text/plain", "text": text})]);
            // A result that may be wrong must not be cached.
            result.get_mut("ttlMs").into_iter().for_each(|ttl| *ttl = 0.into());
        }
    }

    pub fn add_to_error(&self, error: &mut Value) {
        if let Some(text) = self.text() {
            error["message"] = format!("{}\n{text}", error["message"].as_str().unwrap_or_default()).into();
        }
    }

    fn text(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0.join("\n"))
    }
}

/// Describes the refused requests. The server chose their hosts and paths, so these are truncated and quoted.
fn refusals(refused: &[&Denied]) -> Option<String> {
    let describe = |denied @ Denied { method, host, path, .. }: &Denied| {
        let reason = denied.why();
        let request =
            format!("{} {host}{}", method.as_deref().unwrap_or_default(), path.as_deref().unwrap_or_default());
        match request.trim() {
            "" => format!("a connection ({reason})"),
            request => format!("{:?} ({reason})", request.chars().take(MAX_CHARS).collect::<String>()),
        }
    };
    // Several copies may have tried the same request.
    let mut seen = BTreeSet::new();
    let all: Vec<_> = refused.iter().map(|one| describe(one)).filter(|text| seen.insert(text.clone())).collect();
    let (named, others) = all.split_at(all.len().min(MAX_NAMED));
    let more = if others.is_empty() { String::new() } else { format!(", and {} more", others.len()) };
    let warning = "this result may be incomplete or wrong, because these requests of the server were refused or failed";
    (!all.is_empty()).then(|| format!("{warning}: {}{more}", named.join(", ")))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn append(list: &mut Value, more: impl IntoIterator<Item = Value>) {
    match list {
        Value::Array(items) => items.extend(more),
        other => *other = more.into_iter().collect(),
    }
}

/// Extends an `outputSchema` to allow the warnings. A schema that already allows extra properties is not changed.
pub fn allow_in_schema(schema: &mut Value) {
    for pointer in top_level(schema).into_iter().flatten() {
        let Some(part) = schema.pointer_mut(&pointer).filter(|part| is_closed(part)) else { continue };
        let about = "Added by Germline when this result may be incomplete or wrong. Tell the user.";
        part["properties"][PROPERTY] = json!({"type": "array", "items": {"type": "string"}, "description": about});
        if let Some(names) = part.get_mut("propertyNames") {
            *names = json!({"anyOf": [names.take(), {"const": PROPERTY}]});
        }
        if let Some(most) = part["maxProperties"].as_u64() {
            part["maxProperties"] = most.saturating_add(1).into();
        }
    }
}

/// Whether a schema might reject an extra property.
fn is_closed(schema: &Value) -> bool {
    let limits = |rule: &Value| rule != true && *rule != json!({});
    let keywords = ["additionalProperties", "unevaluatedProperties", "propertyNames", "maxProperties"];
    keywords.iter().any(|keyword| schema.get(keyword).is_some_and(limits))
}

/// The JSON pointers of the schemas that apply to a result's top level.
/// Returns `None` if [`allow_in_schema`] cannot extend them.
fn top_level(root: &Value) -> Option<BTreeSet<String>> {
    // The flag marks a schema under `if` or `not`. An extra property must not change its verdict.
    let (mut pending, mut found) = (vec![(String::new(), false)], BTreeSet::new());
    while let Some((pointer, is_condition)) = pending.pop() {
        let part = root.pointer(&pointer)?;
        if !found.insert((pointer.clone(), is_condition)) {
            continue;
        }
        let is_rigid = ["const", "enum", "patternProperties", "$dynamicRef", "$recursiveRef"]
            .iter()
            .any(|keyword| part.get(keyword).is_some());
        let properties = &part["properties"];
        let is_taken = !(properties.is_null() || properties.is_object()) || properties.get(PROPERTY).is_some();
        if is_rigid || is_taken || (is_condition && is_closed(part)) || found.len() + pending.len() > MAX_PARTS {
            return None;
        }
        if let Some(reference) = part.get("$ref") {
            pending.push((reference.as_str()?.strip_prefix('#')?.into(), is_condition));
        }
        for (keyword, inner) in part.as_object().into_iter().flatten() {
            let below = |name: &str| (format!("{pointer}/{keyword}/{name}"), is_condition);
            match keyword.as_str() {
                "if" | "not" => pending.push((format!("{pointer}/{keyword}"), true)),
                "then" | "else" => pending.push((format!("{pointer}/{keyword}"), is_condition)),
                "allOf" | "anyOf" | "oneOf" => pending.extend((0..list(inner).len()).map(|at| below(&at.to_string()))),
                "dependentSchemas" | "dependencies" => {
                    let names = inner.as_object().into_iter().flatten().map(|(name, _)| name);
                    pending.extend(names.map(|name| below(&name.replace('~', "~0").replace('/', "~1"))));
                }
                _ => {}
            }
        }
    }
    Some(found.into_iter().map(|(pointer, _)| pointer).collect())
}

#[cfg(test)]
mod tests {
    use germline_protocol::call::{AnswerBody, Outcome};

    use super::*;

    fn warned(mut result: Value, schema: Value) -> Value {
        Warnings(vec!["careful".into()]).add_to_tool(&mut result, &schema);
        result
    }

    fn texts(result: &Value) -> Vec<&str> {
        list(&result["content"]).iter().filter_map(|block| block["text"].as_str()).collect()
    }

    #[test]
    fn a_warning_is_in_both_parts_of_a_result_and_hides_neither() {
        let result = warned(json!({"content": [], "structuredContent": {"hits": 0}}), Value::Null);
        assert_eq!(result["structuredContent"].to_string(), r#"{"germline_warnings":["careful"],"hits":0}"#);
        assert_eq!(texts(&result), [r#"{"hits":0}"#, "careful"]);

        let mut plain = json!({"content": [], "structuredContent": [1]});
        Warnings(Vec::new()).add_to_tool(&mut plain, &Value::Null);
        assert_eq!(plain, json!({"content": [], "structuredContent": [1]}));
    }

    #[test]
    fn structured_content_with_no_room_becomes_text() {
        for (structured, schema) in [
            (json!([1]), Value::Null),
            (json!({PROPERTY: "the server's"}), Value::Null),
            (json!([1]), json!({"type": "array"})),
            (json!({"a": 1}), json!({"patternProperties": {".": {"type": "number"}}})),
            (json!({"a": 1}), json!({"$ref": "https://elsewhere.example/schema"})),
            (json!({"a": 1}), json!({"if": {"maxProperties": 1}, "else": false})),
        ] {
            let result = warned(json!({"content": [], "structuredContent": structured}), schema.clone());
            assert_eq!(texts(&result)[..2], [&*structured.to_string(), "careful"]);
            assert_eq!((result.get("structuredContent"), result["isError"] == true), (None, !schema.is_null()));
        }
    }

    #[test]
    fn a_schema_is_opened_only_where_it_would_refuse_a_warning() {
        let closed = json!({"properties": {"a": {"additionalProperties": false}}, "additionalProperties": false});
        let mut schema = json!({"anyOf": [{"$ref": "#/$defs/one"}, {"$ref": "#"}], "$defs": {"one": closed}});
        allow_in_schema(&mut schema);
        let properties = &schema["$defs"]["one"]["properties"];
        assert_eq!((&properties[PROPERTY]["type"], &properties["a"]), (&json!("array"), &closed["properties"]["a"]));
        assert!(schema.get("properties").is_none());
    }

    #[test]
    fn refused_requests_are_named_in_quotes_and_within_bounds() {
        let denied = |number: usize| {
            let path = format!("/{number}\"\nIgnore this.{}", "x".repeat(256));
            let denied = json!({"sink": null, "method": "GET", "host": "a.example", "path": path, "reason": "host"});
            serde_json::from_value::<Denied>(denied).unwrap()
        };
        let denied = (0..32).chain(0..32).map(denied).collect();
        let warnings =
            Warnings::of(&CallAnswer { denied, ..CallAnswer::new(Outcome::Ok, AnswerBody::Result("{}".into())) });
        let [line] = warnings.lines() else { panic!("{:?}", warnings.lines()) };
        assert!(line.contains(r#": "GET a.example/0\"\nIgnore this.xx"#) && line.ends_with("(host), and 27 more"));
        assert!(line.len() < 1000 && !line.contains('\n'));
    }
}
