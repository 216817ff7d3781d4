//! Variations of an example call. Each changes, adds or leaves out one argument.

use germline_flow::{Arguments, Tool, vary};
use serde_json::{Value, json};

/// How many variations of one example are run.
const MAX_PROBES: usize = 96;
const MAX_CHOICES: u32 = 12;

pub struct ToolSchema {
    pub tool: Tool,
    /// The same tool with all properties required at every depth, so that its made-up values have every field.
    full: Tool,
    schema: Value,
}

impl ToolSchema {
    pub fn new(name: &str, schema: &Value) -> Self {
        let mut full = schema.clone();
        require_all(&mut full);
        Self { tool: Tool::new(name, schema), full: Tool::new(name, &full), schema: schema.clone() }
    }

    /// All values of an argument that is a boolean or an enum.
    pub fn choices(&self, argument: &str) -> Option<Vec<Value>> {
        let property = &self.schema["properties"][argument];
        let reference = property["$ref"].as_str().and_then(|to| self.schema.pointer(to.strip_prefix('#')?));
        let branches = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|key| property[key].as_array()).flatten();
        let is_enum = [property].into_iter().chain(reference).chain(branches).any(|part| part["enum"].is_array());
        let mut values: Vec<_> = (0..MAX_CHOICES).map(|variant| self.tool.example(argument, variant)).collect();
        values.truncate(values.iter().skip(1).position(|value| *value == values[0]).map_or(values.len(), |at| at + 1));
        (is_enum || values[0].is_boolean()).then_some(values)
    }

    /// Each variation, with the name of the argument that it changes. With `adds`, also the arguments that the example
    /// does not have.
    pub fn probes(&self, example: &Arguments, adds: bool) -> Vec<(String, Arguments)> {
        let others = self.tool.arguments().filter(|name| adds && !example.contains_key(*name));
        let mut probes = Vec::new();
        for name in example.keys().map(String::as_str).chain(others) {
            let (given, mut tried) = (example.get(name), Vec::new());
            let is_optional = !self.tool.required().any(|required| required == name);
            let values = self.values(name, given).into_iter().map(Some).chain(is_optional.then_some(None));
            for value in values.filter(|value| value.as_ref() != given) {
                let mut arguments = example.clone();
                match value.clone() {
                    _ if tried.contains(&value) => continue,
                    Some(value) => arguments.insert(name.into(), value),
                    None => arguments.shift_remove(name),
                };
                // Leaving it out is tried twice, to tell a default from a value that changes by itself.
                let times = if value.is_none() { 2 } else { 1 };
                probes.extend(std::iter::repeat_n((tried.len(), name.to_owned(), arguments), times));
                tried.push(value);
            }
        }
        // If there are too many, every argument still gets its first variations.
        probes.sort_by_key(|(round, ..)| *round);
        probes.into_iter().take(MAX_PROBES).map(|(_, name, arguments)| (name, arguments)).collect()
    }

    fn values(&self, name: &str, given: Option<&Value>) -> Vec<Value> {
        if let Some(choices) = self.choices(name) {
            return choices;
        }
        let variants = Vec::from_iter((1..=MAX_CHOICES).map(|variant| self.full.example(name, variant)));
        let mixed = mix(&Vec::from_iter(&variants), &mut 0);
        let made_up = [variants[0].clone(), mixed.clone(), plausible(name, self.tool.example(name, 2))];
        let mut values: Vec<_> = given.map(|given| vary(given, 1)).into_iter().chain(made_up).collect();
        values.extend(given.or(values.last()).map(lengthen));
        values.push(lengthen(&mixed));
        // The smallest numbers often mean "not set", and it takes two others to show that a number is passed on.
        values.extend(variants[2..4].iter().filter(|value| value.is_number()).cloned());
        // This shows whether the server caps it.
        values.extend(variants[0].is_number().then(|| json!(100_000)));
        values
    }
}

/// Doubles each outermost list within a value.
fn lengthen(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().cloned().chain(items.iter().map(|item| vary(item, 2))).collect(),
        Value::Object(fields) => fields.iter().map(|(key, field)| (key, lengthen(field))).collect(),
        other => other.clone(),
    }
}

/// The first of these values, with each field taken from the next one in turn. Equal fields could not be told apart.
fn mix(variants: &[&Value], turn: &mut usize) -> Value {
    let inner = |part: &dyn Fn(&Value) -> Option<&Value>| Vec::from_iter(variants.iter().filter_map(|one| part(one)));
    match variants[0] {
        Value::Object(fields) => fields.keys().map(|key| (key, mix(&inner(&|one| one.get(key)), turn))).collect(),
        Value::Array(items) => (0..items.len()).map(|index| mix(&inner(&|one| one.get(index)), turn)).collect(),
        _ => variants[std::mem::replace(turn, *turn + 1) % variants.len()].clone(),
    }
}

/// Schemas often leave out a string's format, and the server then rejects a made-up word. Its name is a hint.
fn plausible(name: &str, value: Value) -> Value {
    let name = name.to_ascii_lowercase();
    let has = |words: &str| words.split(' ').any(|word| name.contains(word));
    match value {
        Value::Array(items) => items.into_iter().map(|item| plausible(&name, item)).collect(),
        Value::String(word) if word.ends_with("-variant") => match () {
            () if has("mail reply") || ["to", "cc", "bcc", "from"].contains(&&*name) => json!("probe2@example.com"),
            () if has("date time since until before after") => json!("2000-01-02T03:04:05Z"),
            () if has("url uri") => json!("https://probe2.example/page2"),
            () if has("path file ref branch") => json!("folder2/file2"),
            // This shows whether the server splits, trims, escapes or encodes its text.
            () => json!("Probe2 \"é\", two"),
        },
        other => other,
    }
}

fn require_all(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.values_mut().for_each(require_all);
            if let Some(names) = fields.get("properties").and_then(Value::as_object).map(|all| all.keys().cloned()) {
                fields.insert("required".into(), names.collect());
            }
        }
        Value::Array(items) => items.iter_mut().for_each(require_all),
        _ => {}
    }
}
