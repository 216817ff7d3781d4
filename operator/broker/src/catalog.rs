//! A germline's catalog.

use std::collections::{BTreeMap, BTreeSet};

use germline_flow::Tool;
use germline_protocol::call::Subject;
use germline_protocol::catalog::{Catalog, CatalogList, MAX_NAME};
use serde_json::{Value, json};

pub const MAX_BYTES: usize = 8 << 20;
const MAX_TOOLS: usize = 1024;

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

pub fn check(offer: &Catalog) -> Result<(), String> {
    for (list, what) in [(CatalogList::Tools, "tool"), (CatalogList::Prompts, "prompt")] {
        let mut names = BTreeSet::new();
        for entry in offer.list(list) {
            let name = list.key(entry);
            if !(1..=MAX_NAME).contains(&name.len()) {
                return Err(format!("has a {what} whose name is not 1 to {MAX_NAME} bytes long"));
            } else if list == CatalogList::Tools && !entry["inputSchema"].is_object() {
                return Err(format!("has no inputSchema for the tool {name:?}"));
            } else if !names.insert(name) {
                return Err(format!("has two {what}s named {name:?}"));
            } else if names.len() > MAX_TOOLS {
                return Err(format!("has more than {MAX_TOOLS} {what}s"));
            }
        }
    }
    if [CatalogList::Resources, CatalogList::Templates].into_iter().any(|list| offer.find(list, "").is_some()) {
        return Err("has a resource with no URI".into());
    }
    // The catalog travels inside other messages, and one that a gateway cannot read would cut it off from this node.
    let wrapped = json!([[[[offer]]]]).to_string();
    if wrapped.len() > MAX_BYTES {
        return Err(format!("is larger than {} MiB", MAX_BYTES >> 20));
    }
    germline_protocol::json::parse(&wrapped).map(drop).map_err(|_| "is nested more than 120 deep".into())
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
