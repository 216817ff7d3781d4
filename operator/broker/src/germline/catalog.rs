//! A germline's catalog.

use std::collections::BTreeMap;

use germline_flow::Tool;
use germline_protocol::call::Subject;
use germline_protocol::catalog::{Catalog, CatalogList};
use serde_json::Value;

pub struct IndexedCatalog {
    pub offer: Catalog,
    /// All that a call can be about.
    pub entries: BTreeMap<Subject, Tool>,
    pub digest: String,
}

impl IndexedCatalog {
    pub fn new(offer: Catalog) -> Self {
        let tools = offer.tools.iter().map(|tool| Tool::new(CatalogList::Tools.key(tool), &tool["inputSchema"]));
        let prompts =
            offer.prompts.iter().map(|prompt| Tool::prompt(CatalogList::Prompts.key(prompt), &prompt["arguments"]));
        let templates = offer.templates.iter().map(|template| Tool::template(CatalogList::Templates.key(template)));
        let resources = offer.resources.iter().map(|resource| Tool::resource(CatalogList::Resources.key(resource)));
        let others: Vec<_> = prompts.chain(templates).chain(resources).collect();
        let completions: Vec<_> = others.iter().filter(|_| offer.has("completions")).map(Tool::completion).collect();
        let unlisted = offer.has("resources").then(|| Tool::template(""));
        let entry =
            |tool: Tool| (Subject { kind: tool.kind, name: tool.name.clone(), completes: tool.completes }, tool);
        let entries = tools.chain(others).chain(completions).chain(unlisted).map(entry).collect();
        Self { entries, digest: digest(&offer), offer }
    }
}

/// The same for the same entries and instructions, whatever their order or that of their keys.
fn digest(offer: &Catalog) -> String {
    let sorted = |list: CatalogList| {
        let mut entries = offer.list(list).to_vec();
        entries.sort_by(|a, b| list.key(a).cmp(list.key(b)));
        entries.iter_mut().for_each(Value::sort_all_objects);
        entries.iter_mut().for_each(germline_protocol::json::normalize);
        entries
    };
    format!("sha256:{}", germline_protocol::digest(&(CatalogList::ALL.map(sorted), &offer.instructions)))
}
