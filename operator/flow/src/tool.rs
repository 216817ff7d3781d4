//! A tool, prompt or resource from a server's catalog, with the arguments that its schema declares.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::schema::{self, Property, SchemaWalker};

/// A call's arguments, by name.
pub type Arguments = serde_json::Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CatalogKind {
    Tool,
    Prompt,
    Resource,
}

/// An entry of the catalog. Prompts and resources are planned as tools are, with their parameters as arguments.
#[derive(Clone, Debug)]
pub struct Tool {
    pub kind: CatalogKind,
    /// For a resource, its URI or template in the catalog. It is empty for one that the catalog does not have.
    pub name: String,
    /// The call completes one of the entry's arguments.
    pub completes: bool,
    schema: Value,
    properties: BTreeMap<String, Property>,
}

impl Tool {
    pub fn new(name: &str, schema: &Value) -> Self {
        let (properties, schema) = (schema::properties(schema), schema.clone());
        Self { kind: CatalogKind::Tool, name: name.into(), completes: false, properties, schema }
    }

    /// `arguments` is the list in the prompt's description.
    pub fn prompt(name: &str, arguments: &Value) -> Self {
        let named = || arguments.as_array().into_iter().flatten().filter_map(|one| Some((one["name"].as_str()?, one)));
        let properties: Arguments = named().map(|(name, _)| (name.into(), json!({"type": "string"}))).collect();
        let required: Vec<_> = named().filter(|(_, one)| one["required"] == true).map(|(name, _)| name).collect();
        Self { kind: CatalogKind::Prompt, ..Self::new(name, &json!({"properties": properties, "required": required})) }
    }

    /// A listed resource. Its URI is its name, so reading it takes no argument.
    pub fn resource(uri: &str) -> Self {
        Self { kind: CatalogKind::Resource, ..Self::new(uri, &Value::Null) }
    }

    /// The resources of a template. The caller chooses their URI, which is the argument `uri`.
    pub fn template(template: &str) -> Self {
        let schema = json!({"properties": {"uri": {"type": "string", "format": "uri"}}, "required": ["uri"]});
        Self { kind: CatalogKind::Resource, ..Self::new(template, &schema) }
    }

    pub fn completion(&self) -> Self {
        Self { kind: self.kind, completes: true, ..Self::new(&self.name, &Value::Null) }
    }

    /// The names that the schema declares.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.properties.keys().map(String::as_str)
    }

    /// A value for an argument, from the schema alone. Variant 0 is the stand-in; others differ where the schema lets
    /// them.
    pub fn example(&self, argument: &str, variant: u32) -> Value {
        let schemas = self.properties.get(argument).map_or(&[][..], |property| &property.schemas);
        SchemaWalker::new(&self.schema).example(schemas, variant)
    }

    /// The stand-ins for these declared arguments, from one budget.
    pub(crate) fn stand_ins<'a>(&self, names: impl Iterator<Item = &'a str>) -> Arguments {
        let mut walk = SchemaWalker::new(&self.schema);
        names.map(|name| (name.into(), walk.example(&self.properties[name].schemas, 0))).collect()
    }

    pub fn required(&self) -> impl Iterator<Item = &str> {
        self.properties.iter().filter(|(_, property)| property.required).map(|(name, _)| name.as_str())
    }
}

impl CatalogKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Prompt => "prompt",
            Self::Resource => "resource",
        }
    }
}
