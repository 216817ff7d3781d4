//! Explains in the status why a germline's catalog does not match `spec.catalogDigest`.

use std::sync::Arc;

use germline_protocol::catalog::Catalog;
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::ServerId;
use germline_rpc::client::BrokerClient;

use crate::admission::catalog::describe_changes;
use crate::nodes::observed::ObservedGermline;
use crate::nodes::plan::ServerPlan;
use crate::pod_info::uid;

/// Caches the last comparison, because catalogs can be large and have to be fetched from the brokers.
#[derive(Default)]
pub struct CatalogMismatch {
    /// The digests of the changed catalog and of the approved one.
    compared: Option<(String, Option<String>)>,
    changes: Option<String>,
}

impl CatalogMismatch {
    pub async fn fault(
        &mut self,
        server: &ServerId,
        plan: &ServerPlan<'_>,
        brokers: &[Arc<BrokerClient>],
    ) -> Option<Fault> {
        let (changed, (found, pinned)) =
            plan.current().find_map(|germline| Some((germline, germline.catalog_mismatch()?)))?;
        let digest = |germline: &ObservedGermline<'_>| germline.started()?.catalog_digest.clone();
        let approved = plan.germlines.iter().find(|germline| digest(germline).as_ref() == Some(&pinned));
        let approved = approved.or_else(|| {
            plan.serving().find(|germline| germline.is_ready() && digest(germline).as_deref() != Some(found))
        });

        let compared = Some((found.to_owned(), approved.and_then(digest)));
        if self.changes.is_none() || self.compared != compared {
            let fetch = async |germline: Option<&ObservedGermline<'_>>| {
                let Some(germline) = germline else { return Some(Catalog::default()) };
                let broker = brokers.iter().find(|broker| Some(&*broker.node) == germline.node)?;
                broker.catalog(server, uid(germline.pod)).await
            };
            let both = fetch(approved).await.zip(fetch(Some(changed)).await);
            *self = Self { compared, changes: both.map(|(old, new)| describe_changes(&old, &new)) };
        }
        let heading = match approved {
            Some(_) => "Changes from the catalog that is served now",
            None => "No approved catalog is running, so every entry is listed as new",
        };
        let changes = self.changes.as_ref().map(|changes| format!(". {heading}: {changes}")).unwrap_or_default();
        let message = format!("spec.catalogDigest is {pinned}, but the catalog's digest is {found}{changes}");
        Some(Fault::new(Reason::CatalogChanged, message))
    }
}
