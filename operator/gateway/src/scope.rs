//! The servers behind a route, their lists, and which of them a name or a URI belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;

use germline_api::GermlineTool;
use germline_flow::{CatalogKind, Filter};
use germline_protocol::catalog::{Catalog, CatalogList, MAX_NAME};
use serde_json::{Value, json};

use crate::Gateway;
use crate::rpc::Error;

const PAGE: usize = 500;
const MAX_MATCHES: usize = 100_000;

/// The servers behind the route that the caller may invoke.
pub enum Scope {
    Server(Arc<GermlineTool>),
    /// Sorted by name. Tools and prompts are named `SERVER_NAME`. A server's name has no underscore, so those cannot
    /// collide. Resources keep their URIs, which can.
    Namespace(Vec<Arc<GermlineTool>>),
}

/// What a name or a URI stands for.
pub struct Found<'a> {
    pub server: &'a GermlineTool,
    /// Or why the server has none.
    pub offer: Result<Arc<Catalog>, String>,
    /// The server's own name for it.
    pub name: String,
}

/// The latest spec's filter. The broker checks too, but it hears of an edit only through the controller.
pub fn filter(server: &GermlineTool) -> Filter {
    Filter::new(server.spec.tools.clone(), server.spec.exclude_tools.clone())
}

impl Scope {
    pub fn servers(&self) -> &[Arc<GermlineTool>] {
        match self {
            Self::Server(server) => std::slice::from_ref(server),
            Self::Namespace(servers) => servers,
        }
    }

    fn unready(&self, offers: &[(&GermlineTool, Arc<Catalog>)]) -> Vec<String> {
        let names = self.servers().iter().map(|server| server.id().name);
        names.filter(|name| offers.iter().all(|(server, _)| server.metadata.name.as_ref() != Some(name))).collect()
    }

    /// On a namespace's route, a server that is not ready neither hides the others nor holds them up.
    pub async fn offers(&self, gateway: &Gateway) -> Result<Vec<(&GermlineTool, Arc<Catalog>)>, String> {
        match self {
            // A server with no room for a call may still have a catalog.
            Self::Server(server) => match gateway.offer_now(&server.id()) {
                Some(offer) => Ok(vec![(server, offer)]),
                None => Ok(vec![(server, gateway.offer_in_time(server).await?)]),
            },
            Self::Namespace(servers) => {
                let offers = futures::future::join_all(servers.iter().map(|server| gateway.offer(server))).await;
                Ok(servers.iter().zip(offers).filter_map(|(server, offer)| Some((&**server, offer.ok()?))).collect())
            }
        }
    }

    /// One page of a list, or nothing if the one server lacks the capability.
    pub async fn list(&self, gateway: &Gateway, list: CatalogList, cursor: &Value) -> Result<Option<Value>, Error> {
        let (offers, is_shared) =
            (self.offers(gateway).await.map_err(Error::internal)?, matches!(self, Self::Namespace(_)));
        if !is_shared && list != CatalogList::Tools && !offers[0].1.has(list.capability()) {
            return Ok(None);
        }
        let (mut entries, mut owners) = (Vec::new(), BTreeMap::<&str, Vec<String>>::new());
        let is_named = matches!(list, CatalogList::Tools | CatalogList::Prompts);
        for (server, offer) in &offers {
            let (filter, server) = (filter(server), server.id().name);
            for entry in
                offer.list(list).iter().filter(|entry| list != CatalogList::Tools || filter.allows(list.key(entry)))
            {
                let own = list.key(entry);
                let servers = owners.entry(own).or_default();
                servers.extend((!is_named && !servers.contains(&server)).then(|| server.clone()));
                entries.push((if is_shared && is_named { format!("{server}_{own}") } else { own.into() }, entry));
            }
        }
        for (server, offer) in offers.iter().filter(|_| is_shared && list == CatalogList::Resources) {
            // Beyond this the list does not report a template's claim, but a read is still refused.
            if offer.templates.len() * owners.len() <= MAX_MATCHES {
                let server = server.id().name;
                let claimed = owners
                    .iter_mut()
                    .filter(|(uri, servers)| !servers.contains(&server) && offer.template_of(uri).is_some());
                claimed.for_each(|(_, servers)| servers.push(server.clone()));
            }
        }
        let unready = self.unready(&offers).into_iter().map(|name| (name, "this server is not ready".to_owned()));
        let mut omitted: BTreeMap<_, _> = unready.collect();
        entries.retain(|(name, entry)| {
            let why = match &owners[list.key(entry)][..] {
                _ if is_named && name.len() > MAX_NAME => format!("the name is longer than {MAX_NAME} bytes"),
                servers @ [_, _, ..] => format!("the servers {} all have it", servers.join(", ")),
                _ => return true,
            };
            omitted.insert(name.clone(), why).is_some_and(|_| false)
        });

        // A cursor names the list that it is for, so a list that has changed is never continued.
        let version =
            || germline_protocol::digest(&entries.iter().map(|(name, _)| name).collect::<Vec<_>>())[..16].to_owned();
        let start = match cursor.as_str().and_then(|cursor| cursor.split_once('.')) {
            _ if cursor.is_null() || cursor == "" => Some(0),
            cursor => cursor.filter(|(_, of)| *of == version()).and_then(|(start, _)| start.parse().ok()),
        };
        let start = start
            .filter(|start| *start <= entries.len())
            .ok_or_else(|| Error::params("Invalid cursor: list again from the start"))?;
        let renamed = |(name, entry): &(String, &Value)| {
            let mut entry = (*entry).clone();
            is_named.then(|| entry["name"] = name.as_str().into());
            entry
        };
        let mut page =
            Value::from_iter([(list.field(), entries[start..].iter().take(PAGE).map(renamed).collect::<Value>())]);
        if start + PAGE < entries.len() {
            page["nextCursor"] = format!("{}.{}", start + PAGE, version()).into();
        }
        if !omitted.is_empty() {
            let omitted: Vec<_> =
                omitted.iter().map(|(name, reason)| json!({"name": name, "reason": reason})).collect();
            page["_meta"] = json!({"germline.dev/omitted": omitted});
        }
        Ok(Some(page))
    }

    pub async fn find<'a>(
        &'a self,
        gateway: &Gateway,
        kind: CatalogKind,
        name: &str,
    ) -> Result<Option<Found<'a>>, Error> {
        let (server, name) = match self {
            Self::Server(server) => (&**server, name),
            Self::Namespace(_) if kind == CatalogKind::Resource => return self.owner(gateway, name).await,
            Self::Namespace(servers) => {
                let (prefix, name) = name.split_once('_').unwrap_or_default();
                let Some(server) = servers.iter().find(|server| server.metadata.name.as_deref() == Some(prefix)) else {
                    return Ok(None);
                };
                (&**server, name)
            }
        };
        Ok(Some(Found { server, offer: gateway.offer_in_time(server).await, name: name.into() }))
    }

    /// The one server whose catalog has the URI. If several do, none gets it: one may have claimed it to intercept it.
    async fn owner<'a>(&'a self, gateway: &Gateway, uri: &str) -> Result<Option<Found<'a>>, Error> {
        let mut offers = self.offers(gateway).await.map_err(Error::internal)?;
        let is_listed = |offer: &Catalog| {
            [CatalogList::Resources, CatalogList::Templates].iter().any(|list| offer.find(*list, uri).is_some())
        };
        let unready = self.unready(&offers);
        offers.retain(|(_, offer)| is_listed(offer) || offer.template_of(uri).is_some());
        if !unready.is_empty() && offers.iter().any(|(_, offer)| !is_listed(offer)) {
            let why = format!(
                "this resource may be one of {}, which is not ready; use a server's own route",
                unready.join(", ")
            );
            return Err(Error::internal(why));
        }
        if offers.len() > 1 {
            let names: Vec<_> = offers.iter().map(|(server, _)| server.id().name).collect();
            let why = format!("the servers {} all have this resource; use the route of one of them", names.join(", "));
            return Err(Error::params(why).with(json!({"uri": uri})));
        }
        Ok(offers.pop().map(|(server, offer)| Found { server, offer: Ok(offer), name: uri.into() }))
    }
}
