//! A server's catalog, indexed for planning calls, with the digest that `spec.catalogDigest` can pin.

use std::collections::BTreeMap;

use germline_flow::Tool;
use germline_protocol::call::Subject;
use germline_protocol::catalog::{Catalog, CatalogList};
use serde_json::Value;

pub struct IndexedCatalog {
    pub listed: Catalog,
    /// Every tool, prompt, resource and completion that a call can name.
    pub entries: BTreeMap<Subject, Tool>,
    pub digest: String,
}

impl IndexedCatalog {
    pub fn new(listed: Catalog) -> Self {
        let tools = listed.tools.iter().map(|tool| Tool::new(CatalogList::Tools.key(tool), &tool["inputSchema"]));
        let prompts =
            listed.prompts.iter().map(|prompt| Tool::prompt(CatalogList::Prompts.key(prompt), &prompt["arguments"]));
        let templates = listed.templates.iter().map(|template| Tool::template(CatalogList::Templates.key(template)));
        let resources = listed.resources.iter().map(|resource| Tool::resource(CatalogList::Resources.key(resource)));
        let others: Vec<_> = prompts.chain(templates).chain(resources).collect();
        let completions: Vec<_> = others.iter().filter(|_| listed.has("completions")).map(Tool::completion).collect();
        let unlisted = listed.has("resources").then(|| Tool::template(""));
        let entry =
            |tool: Tool| (Subject { kind: tool.kind, name: tool.name.clone(), completes: tool.completes }, tool);
        let entries = tools.chain(others).chain(completions).chain(unlisted).map(entry).collect();
        Self { entries, digest: digest(&listed), listed }
    }
}

/// Covers the entries and the instructions. The order of entries and of JSON keys does not change it.
fn digest(listed: &Catalog) -> String {
    let sorted = |list: CatalogList| {
        let mut entries = listed.list(list).to_vec();
        entries.sort_by(|a, b| list.key(a).cmp(list.key(b)));
        entries.iter_mut().for_each(Value::sort_all_objects);
        entries.iter_mut().for_each(germline_protocol::json::normalize);
        entries
    };
    format!("sha256:{}", germline_protocol::digest(&(CatalogList::ALL.map(sorted), &listed.instructions)))
}
