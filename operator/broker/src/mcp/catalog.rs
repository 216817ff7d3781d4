//! Checks that the catalog which a server listed is well formed and within the limits.

use std::collections::BTreeSet;

use germline_protocol::catalog::{Catalog, CatalogList, MAX_NAME};
use serde_json::json;

pub const MAX_BYTES: usize = 8 << 20;
const MAX_TOOLS: usize = 1024;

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
