//! Reads a tool's JSON Schema, and makes up values that fit it, such as stand-ins for withheld arguments.
//!
//! An untrusted server wrote the schema, so all work here has a limit.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

const MAX_DEPTH: usize = 24;
/// How many schemas are visited for the stand-ins of one copy. Large strings and constants count for more.
const MAX_STEPS: usize = 4096;
const MAX_LENGTH: u64 = 4096;
const MAX_ITEMS: u64 = 256;
/// A double holds every integer up to here.
const MAX_EXACT: f64 = 9e15;

#[derive(Clone, Debug, Default)]
pub struct Property {
    /// A value must fit them all.
    pub schemas: Vec<Value>,
    pub required: bool,
}

/// An object's properties: all that any branch of a union declares, required as in the branch that is chosen.
pub fn properties(root: &Value) -> BTreeMap<String, Property> {
    let mut properties = BTreeMap::<String, Property>::new();
    let mut walk = SchemaWalker::new(root);
    let (chosen, all) = (walk.flatten(&[root], false), walk.flatten(&[root], true));
    for name in all.iter().filter_map(|part| part["properties"].as_object()).flat_map(Map::keys) {
        properties.entry(name.clone()).or_default();
    }
    for name in required(&chosen) {
        properties.entry(name.into()).or_default().required = true;
    }
    for (name, property) in &mut properties {
        let schemas = Some(property_schemas(&chosen, name)).filter(|schemas| !schemas.is_empty());
        let schemas = schemas.unwrap_or_else(|| property_schemas(&all, name).into_iter().take(1).collect());
        property.schemas = schemas.into_iter().cloned().collect();
    }
    properties
}

pub struct SchemaWalker<'a> {
    root: &'a Value,
    steps: usize,
    /// The steps that were left when the present value was begun.
    begun: usize,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn first<'a>(parts: &[&'a Value], keyword: &str) -> Option<&'a Value> {
    parts.iter().find_map(|part| part.get(keyword))
}

fn numbers(parts: &[&Value], keyword: &str) -> impl Iterator<Item = f64> {
    parts.iter().filter_map(move |part| part[keyword].as_f64())
}

/// The tightest lower and upper bound of a count.
fn counts(parts: &[&Value], least: &str, most: &str, limit: u64) -> (usize, usize) {
    let least = numbers(parts, least).fold(0.0, f64::max).min(limit as f64);
    (least as usize, numbers(parts, most).fold(limit as f64, f64::min).max(least) as usize)
}

fn required<'a>(parts: &[&'a Value]) -> Vec<&'a str> {
    parts.iter().flat_map(|part| list(&part["required"])).filter_map(Value::as_str).collect()
}

fn property_schemas<'a>(parts: &[&'a Value], name: &str) -> Vec<&'a Value> {
    parts.iter().filter_map(|part| part["properties"].get(name)).collect()
}

impl<'a> SchemaWalker<'a> {
    pub fn new(root: &'a Value) -> Self {
        Self { root, steps: MAX_STEPS, begun: MAX_STEPS }
    }

    /// Once the walk's budget is spent, every value is null.
    pub fn example(&mut self, schemas: &'a [Value], variant: u32) -> Value {
        self.begun = self.steps;
        self.value(&schemas.iter().collect::<Vec<_>>(), variant, 0)
    }

    /// The schemas with what their `$ref` and `allOf` lead to, and with one branch of each union, or with all.
    fn flatten(&mut self, schemas: &[&'a Value], all_branches: bool) -> Vec<&'a Value> {
        let mut parts = schemas.to_vec();
        let mut next = 0;
        while let Some(part) = parts.get(next).copied()
            && self.steps > 0
        {
            (next, self.steps) = (next + 1, self.steps - 1);
            let target = part["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
            let target = target.and_then(|pointer| {
                self.root.pointer(&percent_encoding::percent_decode_str(pointer).decode_utf8_lossy())
            });
            let mut more: Vec<_> = target.into_iter().chain(list(&part["allOf"])).collect();
            for branches in [list(&part["anyOf"]), list(&part["oneOf"])] {
                // Null is the last resort, since servers tend to treat it as a mistake, but it ends a recursion.
                let wanted = |branch: &&Value| (branch["type"] == "null") == (self.begun - self.steps > 64);
                more.extend(if all_branches {
                    branches.iter().collect()
                } else {
                    Vec::from_iter(branches.iter().find(wanted).or(branches.first()))
                });
            }
            more.retain(|new| !parts.iter().any(|old| std::ptr::eq(*old, *new)));
            parts.extend(more.into_iter().take(64_usize.saturating_sub(parts.len())));
        }
        parts
    }

    fn value(&mut self, schemas: &[&'a Value], variant: u32, depth: usize) -> Value {
        self.steps = self.steps.saturating_sub(1);
        if depth > MAX_DEPTH || self.steps == 0 {
            return Value::Null;
        }
        let parts = self.flatten(schemas, false);
        let choices = first(&parts, "const").map(std::slice::from_ref).or(first(&parts, "enum").map(list));
        // A pattern is not solved, so the schema's own examples are the best guess at one.
        let examples = first(&parts, "examples").map(list).or(first(&parts, "default").map(std::slice::from_ref));
        let examples = examples.filter(|_| first(&parts, "pattern").is_some() && first(&parts, "format").is_none());
        if let Some(choices) = choices.or(examples).filter(|choices| !choices.is_empty()) {
            let choice = &choices[variant as usize % choices.len()];
            self.steps = self.steps.saturating_sub(choice.to_string().len() / 64);
            return choice.clone();
        }

        let declared = first(&parts, "type").and_then(|kind| {
            kind.as_str().or(list(kind).iter().filter_map(Value::as_str).min_by_key(|kind| *kind == "null"))
        });
        let hints = [
            ("properties", "object"),
            ("required", "object"),
            ("items", "array"),
            ("minimum", "number"),
            ("maximum", "number"),
        ];
        match declared.or(hints.into_iter().find_map(|(keyword, kind)| first(&parts, keyword).map(|_| kind))) {
            Some("null") => Value::Null,
            Some("boolean") => (variant % 2 == 1).into(),
            Some(kind @ ("integer" | "number")) => number(&parts, kind == "integer", variant),
            Some("array") => self.array(&parts, variant, depth),
            Some("object") => self.object(&parts, variant, depth),
            _ => {
                let text = string(&parts, variant);
                self.steps = self.steps.saturating_sub(text.len() / 64);
                text.into()
            }
        }
    }

    fn array(&mut self, parts: &[&'a Value], variant: u32, depth: usize) -> Value {
        let tuple = first(parts, "prefixItems").or(first(parts, "items")).map_or(&[][..], list);
        let (least, most) = counts(parts, "minItems", "maxItems", MAX_ITEMS);
        let length = tuple.len().max(usize::from(variant > 0)).clamp(least, most);
        let rest: Vec<_> =
            parts.iter().filter_map(|part| part.get("items")).filter(|items| items.is_object()).collect();
        // Items differ, in case they must be unique.
        let mut item = |index: usize| {
            self.value(&tuple.get(index).map_or(rest.clone(), |own| vec![own]), variant + index as u32, depth + 1)
        };
        (0..length).map(&mut item).collect()
    }

    fn object(&mut self, parts: &[&'a Value], variant: u32, depth: usize) -> Value {
        let declared = parts.iter().filter_map(|part| part["properties"].as_object()).flat_map(Map::keys).cloned();
        let optional = declared.chain((0..).map(|number| format!("key{number}")));
        let (needed, (least, _)) = (required(parts), counts(parts, "minProperties", "maxProperties", MAX_ITEMS));
        let mut object = Map::new();
        for (index, name) in needed.iter().map(|name| name.to_string()).chain(optional).enumerate() {
            if (index >= needed.len() && object.len() >= least) || self.steps == 0 {
                break;
            }
            self.steps = self.steps.saturating_sub(1 + name.len() / 64);
            let mut schemas = property_schemas(parts, &name);
            if schemas.is_empty() {
                schemas.extend(first(parts, "additionalProperties"));
            }
            object.insert(name, self.value(&schemas, variant, depth + 1));
        }
        object.into()
    }
}

/// The allowed number nearest to 1, or a neighbour of it.
fn number(parts: &[&Value], integer: bool, variant: u32) -> Value {
    if let Some(far) = far_number(parts, variant) {
        return far;
    }
    // Older drafts make `exclusiveMinimum` a flag on `minimum`.
    let bound = |inclusive: &str, exclusive: &str, pick: fn(f64, f64) -> f64, none: f64| {
        let flagged = parts.iter().filter(|part| part[exclusive] == true).filter_map(|part| part[inclusive].as_f64());
        (numbers(parts, inclusive).fold(none, pick), numbers(parts, exclusive).chain(flagged).fold(none, pick))
    };
    let (least, above) = bound("minimum", "exclusiveMinimum", f64::max, f64::NEG_INFINITY);
    let (most, below) = bound("maximum", "exclusiveMaximum", f64::min, f64::INFINITY);
    let multiple = numbers(parts, "multipleOf").find(|step| *step > 0.0);
    let (low, high, step) = (least.max(above), most.min(below), multiple.unwrap_or(1.0));
    let nearest = (1.0_f64.max(low).min(high) / step).round();
    let steps = (0..MAX_ITEMS)
        .flat_map(|distance| [nearest + distance as f64, nearest - 1.0 - distance as f64])
        .map(|count| count * step);
    let between = (!integer && multiple.is_none()).then_some((low + high) / 2.0);
    let fits = |value: &f64| {
        *value >= least && *value > above && *value <= most && *value < below && (!integer || value.fract() == 0.0)
    };
    let allowed: Vec<f64> = steps.chain(between).filter(fits).collect();
    match allowed.get(variant as usize % allowed.len().max(1)).copied().unwrap_or(1.0) {
        whole if whole.fract() == 0.0 && whole.abs() < MAX_EXACT => json!(whole as i64),
        other => json!(other),
    }
}

/// A number by the nearer bound, if all that are allowed are too far from zero for a double to count them.
fn far_number(parts: &[&Value], variant: u32) -> Option<Value> {
    let whole = |value: &Value| value.as_number()?.as_i128();
    let sides = [(1, ["minimum", "exclusiveMinimum"], "maximum"), (-1, ["maximum", "exclusiveMaximum"], "minimum")];
    sides.into_iter().find_map(|(sign, [inclusive, exclusive], opposite): (i8, _, _)| {
        let is_far = |bound: &&Value| {
            let double = bound.as_number().and_then(|bound| bound.as_str().parse::<f64>().ok());
            double.is_some_and(|double| double * f64::from(sign) >= MAX_EXACT)
        };
        let open = first(parts, exclusive);
        let bound = open.filter(is_far).or(first(parts, inclusive).filter(is_far))?;
        let is_open = open.is_some_and(|open| open == bound || open == true);
        // Mirrored, so that the numbers lie above the bound.
        let mirrored = |value: &Value| whole(value)?.checked_mul(sign.into());
        let counted = || {
            let step = first(parts, "multipleOf").and_then(whole).filter(|step| *step > 0).unwrap_or(1);
            let least = mirrored(bound)?.checked_add(i128::from(is_open))?.checked_add(step - 1)? / step * step;
            let varied = least.checked_add(step.checked_mul(variant.into())?)?;
            let fits = first(parts, opposite).and_then(mirrored).is_none_or(|most| varied <= most);
            Some(Value::from(if fits { varied } else { least } * i128::from(sign)))
        };
        counted().or_else(|| (!is_open).then(|| bound.clone()))
    })
}

fn string(parts: &[&Value], variant: u32) -> String {
    let (digit, word) = (1 + variant % 9, if variant == 0 { "withheld".into() } else { format!("{variant}-variant") });
    match first(parts, "format").and_then(Value::as_str).unwrap_or_default() {
        "date-time" => format!("2000-01-0{digit}T00:00:00Z"),
        "date" => format!("2000-01-0{digit}"),
        "time" => format!("0{digit}:00:00Z"),
        "duration" => format!("PT{digit}S"),
        "email" | "idn-email" => format!("{word}@example.com"),
        "hostname" | "idn-hostname" => format!("{word}.invalid"),
        "ipv4" => format!("192.0.2.{digit}"),
        "ipv6" => format!("2001:db8::{digit}"),
        "uri" | "url" | "iri" | "uri-reference" | "iri-reference" | "uri-template" => {
            format!("https://{word}.invalid/")
        }
        "uuid" | "uuid4" => format!("00000000-0000-4000-8000-{variant:012}"),
        "json-pointer" => format!("/{word}"),
        "byte" | "base64" => format!("AAA{digit}"),
        _ => {
            let (least, most) = counts(parts, "minLength", "maxLength", MAX_LENGTH);
            word.chars().chain(std::iter::repeat('x')).take(word.len().clamp(least, most)).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stand_in(schema: Value) -> Value {
        SchemaWalker::new(&schema).example(std::slice::from_ref(&schema), 0)
    }

    #[test]
    fn stand_ins_fit_what_real_schemas_use() {
        for (schema, expected) in [
            (json!({}), json!("withheld")),
            (json!({"type": "string", "minLength": 10}), json!("withheldxx")),
            (json!({"type": ["null", "string"], "maxLength": 4}), json!("with")),
            (json!({"type": "string", "format": "date-time"}), json!("2000-01-01T00:00:00Z")),
            (json!({"type": "string", "format": "uri", "minLength": 1}), json!("https://withheld.invalid/")),
            (json!({"type": "string", "pattern": "^[A-Z]+$", "examples": ["ABC"]}), json!("ABC")),
            (json!({"enum": ["open", "closed"]}), json!("open")),
            (json!({"type": "integer", "exclusiveMinimum": 10, "multipleOf": 5}), json!(15)),
            (json!({"type": "integer", "maximum": -3, "exclusiveMaximum": true}), json!(-4)),
            (json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}), json!(0.5)),
            (json!({"anyOf": [{"type": "null"}, {"type": "boolean"}]}), json!(false)),
            (
                json!({"type": "array", "items": {"type": "integer"}, "minItems": 3, "uniqueItems": true}),
                json!([1, 0, 2]),
            ),
            (json!({"type": "array", "prefixItems": [{"const": 7}, {"type": "null"}]}), json!([7, null])),
            (
                json!({"type": "object", "minProperties": 1, "additionalProperties": {"type": "integer"}}),
                json!({"key0": 1}),
            ),
            (
                json!({
                    "$defs": {"a/b": {"type": "object", "properties": {"id": {"format": "uuid"}, "more": {}}, "required": ["id"]}},
                    "allOf": [{"$ref": "#/$defs/a~1b"}, {"properties": {"inner": {"oneOf": [{"$ref": "#/$defs/a~1b"}]}}, "required": ["inner"]}],
                }),
                json!({"id": "00000000-0000-4000-8000-000000000000", "inner": {"id": "00000000-0000-4000-8000-000000000000"}}),
            ),
        ] {
            assert_eq!(stand_in(schema.clone()), expected, "{schema}");
        }
    }

    #[test]
    fn a_stand_in_keeps_to_bounds_that_a_double_cannot_hold() {
        for (schema, expected) in [
            (r#"{"type": "integer", "minimum": 100000000000000000001}"#, "100000000000000000001"),
            (r#"{"type": "integer", "exclusiveMaximum": -9007199254740993}"#, "-9007199254740994"),
            (r#"{"minimum": 100000000000000000001, "multipleOf": 7}"#, "100000000000000000005"),
            (r#"{"minimum": 1e400}"#, "1e+400"),
            (r#"{"minimum": -1e400, "maximum": 1e400}"#, "1"),
            (r#"{"const": 0.10000000000000000001}"#, "0.10000000000000000001"),
        ] {
            assert_eq!(stand_in(schema.parse().unwrap()).to_string(), expected, "{schema}");
        }
    }

    #[test]
    fn a_schema_that_recurses_or_explodes_gives_a_small_value() {
        let list = stand_in(
            json!({"required": ["next"], "properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}}),
        );
        assert!(list.to_string().len() < 1000);
        for schema in [
            json!({"$ref": "#"}),
            json!({"type": "array", "minItems": 1e12, "items": {"$ref": "#"}}),
            json!({"type": "array", "minItems": 256, "items": {"type": "array", "minItems": 256, "items": {"minLength": 1e9}}}),
            json!({"$ref": "https://elsewhere.example/schema"}),
        ] {
            assert!(stand_in(schema).to_string().len() < 1 << 20);
        }
    }

    #[test]
    fn many_arguments_share_one_budget() {
        let names: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
        let properties: Map<_, _> = names.iter().map(|name| (name.clone(), json!({"$ref": "#/big"}))).collect();
        let tool = crate::Tool::new("t", &json!({"properties": properties, "big": {"const": "x".repeat(1 << 20)}}));
        assert!(json!(tool.stand_ins(names.iter().map(String::as_str))).to_string().len() < 2 << 20);
    }

    #[test]
    fn properties_are_found_behind_references_and_in_every_branch() {
        let schema = json!({"$ref": "#/$defs/call", "$defs": {"call": {"properties": {"a": {}}, "oneOf": [
            {"properties": {"b": {}}, "required": ["b"]}, {"properties": {"c": {}}, "required": ["c"]},
        ]}}});
        let found: Vec<_> = properties(&schema).into_iter().map(|(name, property)| (name, property.required)).collect();
        assert_eq!(found, [("a".into(), false), ("b".into(), true), ("c".into(), false)]);
    }
}
