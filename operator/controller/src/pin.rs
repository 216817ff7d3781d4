//! Says how a catalog differs from the approved one.

use std::collections::BTreeSet;
use std::sync::Arc;

use germline_protocol::catalog::{Catalog, CatalogList};
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::{DesiredState, ServerId};
use germline_rpc::client::BrokerClient;
use kube::ResourceExt;
use serde_json::Value;

use crate::fleet::Fleet;
use crate::germline::Germline;

const MAX_CHANGES: usize = 12;
/// How many characters of a value are shown, and how many of those come before the first that differs.
const SHOWN: usize = 160;
const LEAD: usize = 40;

/// The last difference, with the digests of its two catalogs, since those can be large.
#[derive(Default)]
pub struct Differences(Option<((String, Option<String>), String)>);

impl Differences {
    /// The fault of a germline whose catalog is not the one that its spec pins.
    pub async fn fault(
        &mut self,
        server: &ServerId,
        fleet: &Fleet<'_>,
        brokers: &[Arc<BrokerClient>],
    ) -> Option<Fault> {
        let current = fleet
            .germlines
            .iter()
            .filter(|germline| germline.revision == fleet.revision && germline.duty != DesiredState::Retire);
        let (changed, (found, pin)) = { current }.find_map(|germline| Some((germline, germline.broken_pin()?)))?;
        let digest = |germline: &Germline<'_>| germline.seed()?.catalog_digest.clone();
        let approved = fleet.germlines.iter().find(|germline| digest(germline).as_ref() == Some(&pin));
        let approved = approved.or_else(|| {
            fleet.serving().find(|germline| germline.is_ready() && digest(germline).as_deref() != Some(found))
        });

        let between = (found.to_owned(), approved.and_then(digest));
        if self.0.as_ref().is_none_or(|(known, _)| *known != between) {
            let catalog = async |germline: Option<&Germline<'_>>| {
                let Some(germline) = germline else { return Some(Catalog::default()) };
                let broker = brokers.iter().find(|broker| Some(&*broker.node) == germline.node)?;
                broker.catalog(server, &germline.pod.uid()?).await
            };
            let both = catalog(approved).await.zip(catalog(Some(changed)).await);
            self.0 = both.map(|(old, new)| (between, difference(&old, &new)));
        }
        let against = if approved.is_some() { "Against the one that runs" } else { "No other runs to compare it with" };
        let difference =
            self.0.as_ref().map(|(_, difference)| format!(". {against}: {difference}")).unwrap_or_default();
        Some(Fault::new(
            Reason::CatalogChanged,
            format!("spec.catalogDigest is {pin}, but the catalog's digest is {found}{difference}"),
        ))
    }
}

/// A server chose these words, so each is quoted, with its invisible characters spelt out.
fn difference(approved: &Catalog, found: &Catalog) -> String {
    let mut changes = Vec::new();
    for (list, kind) in CatalogList::ALL.into_iter().zip(["tool", "prompt", "resource", "template"]) {
        let keys: BTreeSet<_> =
            approved.list(list).iter().chain(found.list(list)).map(|entry| list.key(entry)).collect();
        for key in keys {
            let name = format!("the {kind} {}", excerpt(key, 0));
            match (approved.find(list, key), found.find(list, key)) {
                (Some(old), Some(new)) => compare(&name, "", old, new, &mut changes),
                (None, Some(new)) if new["description"].is_null() => changes.push(format!("{name} is new")),
                (None, Some(new)) => changes.push(format!("{name} is new: {}", show(&new["description"], 0))),
                _ => changes.push(format!("{name} is gone")),
            }
            if changes.len() > MAX_CHANGES {
                break;
            }
        }
    }
    let instructions = |offer: &Catalog| Value::from(offer.instructions.clone());
    compare("the server", "/instructions", &instructions(approved), &instructions(found), &mut changes);
    let more = (changes.len() > MAX_CHANGES).then(|| "and more".into());
    changes.into_iter().take(MAX_CHANGES).chain(more).collect::<Vec<_>>().join("; ")
}

/// `path` is a JSON pointer into the entry.
fn compare(name: &str, path: &str, old: &Value, new: &Value, changes: &mut Vec<String>) {
    match (old, new) {
        _ if old == new || changes.len() > MAX_CHANGES => {}
        (Value::Object(before), Value::Object(after)) => {
            for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                compare(name, &format!("{path}/{key}"), &old[key], &new[key], changes);
            }
        }
        _ => {
            let same = text(old).chars().zip(text(new).chars()).take_while(|(a, b)| a == b).count();
            let (start, path) = (same.saturating_sub(LEAD), excerpt(&path[1..], 0));
            changes.push(format!("in {name}, {path} was {} and is {}", show(old, start), show(new, start)));
        }
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn show(value: &Value, start: usize) -> String {
    if value.is_null() { "not set".into() } else { excerpt(&text(value), start) }
}

fn excerpt(text: &str, start: usize) -> String {
    let dots = |is_cut| if is_cut { "…" } else { "" };
    let shown: String = text.chars().skip(start).take(SHOWN).collect();
    format!("{}{shown:?}{}", dots(start > 0), dots(text.chars().nth(start + SHOWN).is_some()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_is_shown_even_at_the_end_of_a_long_text_or_in_invisible_characters() {
        let offer = |tail: &str| Catalog {
            tools: vec![json!({"name": "t", "description": "x".repeat(5000) + tail})],
            ..Catalog::default()
        };
        let (lead, shown) = ("x".repeat(LEAD), difference(&offer(""), &offer("\u{200b}\nobey")));
        assert_eq!(shown, format!(r#"in the tool "t", "description" was …"{lead}" and is …"{lead}\u{{200b}}\nobey""#));
    }
}
