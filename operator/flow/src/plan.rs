//! From a policy, a tool and a call to the call's copies.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::schema::{self, Property, Walk};
use crate::{Arguments, Policy, Refusal, Sink, Source, View};

/// A tool of the catalog.
#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    schema: Value,
    properties: BTreeMap<String, Property>,
}

pub struct Plan {
    /// One for each sink that serves the tool, in the spec's order, and last the one with no sink, if there is one.
    pub views: Vec<View>,
    /// The index of the view that has every source, and whose copy answers the caller.
    pub answering: usize,
    /// The call's sources. Of its arguments only those that the schema names, since a caller chose the others' names.
    pub sources: BTreeSet<Source>,
}

impl Tool {
    pub fn new(name: &str, schema: &Value) -> Self {
        Self { name: name.into(), properties: schema::properties(schema), schema: schema.clone() }
    }

    /// The names that the schema declares.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.properties.keys().map(String::as_str)
    }

    /// A value for an argument, from the schema alone. Variant 0 is the stand-in; others differ where the schema lets
    /// them.
    pub fn example(&self, argument: &str, variant: u32) -> Value {
        let schemas = self.properties.get(argument).map_or(&[][..], |property| &property.schemas);
        Walk::new(&self.schema).example(schemas, variant)
    }

    /// The stand-ins for these declared arguments, from one budget.
    pub(crate) fn stand_ins<'a>(&self, names: impl Iterator<Item = &'a str>) -> Arguments {
        let mut walk = Walk::new(&self.schema);
        names.map(|name| (name.into(), walk.example(&self.properties[name].schemas, 0))).collect()
    }

    pub(crate) fn required(&self) -> impl Iterator<Item = &str> {
        self.properties.iter().filter(|(_, property)| property.required).map(|(name, _)| name.as_str())
    }
}

impl Policy {
    pub fn sinks_of(&self, tool: &str) -> Vec<&Sink> {
        self.sinks.iter().filter(|sink| sink.tools.allows(tool)).collect()
    }

    /// The pools of a call's copies, by sink or as the empty string, and which of them answers. This is the shape of
    /// its plan, at a cost that does not grow with the arguments.
    pub fn needs(&self, tool: &Tool, arguments: &Arguments) -> Result<(Vec<&str>, usize), Refusal> {
        self.check_tool(tool)?;
        let sinks = self.sinks_of(&tool.name);
        let answering = self.answering(tool, &sinks, arguments);
        let pools = sinks.iter().map(|sink| sink.name.as_str()).chain(answering.is_none().then_some(""));
        Ok((pools.collect(), answering.unwrap_or(sinks.len())))
    }

    pub fn plan(&self, tool: &Tool, arguments: &Arguments) -> Result<Plan, Refusal> {
        self.check_tool(tool)?;
        let sinks = self.sinks_of(&tool.name);
        let answering = self.answering(tool, &sinks, arguments);
        let certain = answering.filter(|index| sinks[*index].receives.all_arguments && !sinks[*index].one_way);
        let view =
            |(index, sink): (usize, &&Sink)| View::new(self, tool, arguments, Some(sink), certain != Some(index));
        let mut views: Vec<_> = sinks.iter().enumerate().map(view).collect();
        if answering.is_none() {
            views.push(View::new(self, tool, arguments, None, false));
        }
        let supplied = tool.arguments().filter(|name| arguments.contains_key(*name));
        Ok(Plan { views, answering: answering.unwrap_or(sinks.len()), sources: self.sources(&sinks, supplied) })
    }

    /// The sinks for which calls to these tools can need copies; `None` stands for copies with no sink.
    pub fn pools(&self, catalog: &[Tool]) -> BTreeSet<Option<&str>> {
        let mut pools = BTreeSet::new();
        for tool in catalog.iter().filter(|tool| self.check_tool(tool).is_ok()) {
            let sinks = self.sinks_of(&tool.name);
            pools.extend(sinks.iter().map(|sink| Some(sink.name.as_str())));
            // A caller can always add an argument that no list names.
            if !self.answering(tool, &sinks, &Arguments::new()).is_some_and(|index| sinks[index].receives.all_arguments)
            {
                pools.insert(None);
            }
        }
        pools
    }

    /// The sink that has every source. One that takes any argument comes first, so that whether it answers does not
    /// depend on the call.
    fn answering(&self, tool: &Tool, sinks: &[&Sink], arguments: &Arguments) -> Option<usize> {
        let sources = self.sources(sinks, tool.arguments());
        let has_arguments = |sink: &Sink| {
            sink.receives.all_arguments
                || arguments.keys().all(|name| sink.receives.has(&Source::Argument(name.clone())))
        };
        let complete = sinks
            .iter()
            .enumerate()
            .filter(|(_, sink)| sources.iter().all(|source| sink.receives.has(source)) && has_arguments(sink));
        complete.min_by_key(|(_, sink)| (!sink.receives.all_arguments, sink.one_way)).map(|(index, _)| index)
    }

    fn sources<'a>(&self, sinks: &[&Sink], arguments: impl Iterator<Item = &'a str>) -> BTreeSet<Source> {
        (arguments.map(|name| Source::Argument(name.into())))
            .chain(self.files.iter().map(|file| file.source()))
            .chain(sinks.iter().filter(|sink| !sink.one_way).map(|sink| sink.source()))
            .collect()
    }
}
