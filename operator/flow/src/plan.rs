//! Works out which copies a call needs, and which of them answers the caller.

use std::collections::BTreeSet;

use crate::{Arguments, Policy, PolicyRefusal, Sink, Source, Tool, View};

pub struct Plan {
    /// One for each sink that serves the tool, in the spec's order, and last the one with no sink, if there is one.
    pub views: Vec<View>,
    /// The index of the view that has every source, and whose copy answers the caller.
    pub answering: usize,
    /// The call's sources. Arguments that the schema does not declare are left out, because their names are user data.
    pub sources: BTreeSet<Source>,
}

impl Policy {
    pub fn sinks_of(&self, tool: &Tool) -> Vec<&Sink> {
        self.sinks.iter().filter(|sink| sink.serves(tool)).collect()
    }

    /// The pools from which a call needs a copy, and the index of the one that answers. A pool has its sink's name, or
    /// the empty string if it has no sink. Unlike [`Self::plan`], this does not copy the arguments.
    pub fn needs(&self, tool: &Tool, arguments: &Arguments) -> Result<(Vec<&str>, usize), PolicyRefusal> {
        self.check_tool(tool)?;
        let sinks = self.sinks_of(tool);
        let answering = self.answering(tool, &sinks, arguments);
        let pools = sinks.iter().map(|sink| sink.name.as_str()).chain(answering.is_none().then_some(""));
        Ok((pools.collect(), answering.unwrap_or(sinks.len())))
    }

    pub fn plan(&self, tool: &Tool, arguments: &Arguments) -> Result<Plan, PolicyRefusal> {
        self.check_tool(tool)?;
        let sinks = self.sinks_of(tool);
        let answering = self.answering(tool, &sinks, arguments);
        let certain = answering.filter(|index| sinks[*index].receives.all_arguments && !sinks[*index].one_way);
        let lingers = |index, sink: &Sink| certain != Some(index) || sink.takes_writes() || sink.has_writable_volume();
        let view = |(index, sink): (usize, &&Sink)| View::new(self, tool, arguments, Some(sink), lingers(index, sink));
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
            let sinks = self.sinks_of(tool);
            pools.extend(sinks.iter().map(|sink| Some(sink.name.as_str())));
            // A caller can always add an argument that no list names.
            if self.always_answering(tool, &sinks).is_none() {
                pools.insert(None);
            }
        }
        pools
    }

    /// The sink that answers whatever the arguments are.
    pub(crate) fn always_answering<'a>(&self, tool: &Tool, sinks: &[&'a Sink]) -> Option<&'a Sink> {
        self.answering(tool, sinks, &Arguments::new())
            .map(|index| sinks[index])
            .filter(|sink| sink.receives.all_arguments)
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
        complete
            .min_by_key(|(_, sink)| (!sink.receives.all_arguments, sink.unreplayable().is_none(), sink.one_way))
            .map(|(index, _)| index)
    }

    fn sources<'a>(&self, sinks: &[&Sink], arguments: impl Iterator<Item = &'a str>) -> BTreeSet<Source> {
        (arguments.map(|name| Source::Argument(name.into())))
            .chain(self.files.iter().map(|file| file.source()))
            .chain((!self.input.is_empty()).then_some(Source::Input))
            .chain(sinks.iter().filter(|sink| !sink.one_way).map(|sink| sink.source()))
            .collect()
    }
}
