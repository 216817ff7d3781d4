//! Explains a quarantine in the status: what was proven, what serves instead, and how to release the server.

use germline_api::{FallbackStatus, GermlineTool, ProvenLeak, labels};
use germline_protocol::fault::{Fault, Reason};

use crate::admission::leaks::ProvenLeaks;
use crate::nodes::observed::ObservedGermline;
use crate::nodes::plan::{PlannedFallback, ServerPlan};
use crate::status::conditions::{ServerState, revision_state};

/// The plan's fallback, and how far it has come.
pub struct FallbackProgress<'a> {
    planned: &'a PlannedFallback<'a>,
    state: ServerState,
}

impl<'a> FallbackProgress<'a> {
    /// `missing_pods` says why a pod cannot be created, if one cannot.
    pub fn of(plan: &'a ServerPlan<'a>, missing_pods: Option<&Fault>) -> Option<Self> {
        let planned = plan.fallback.as_ref()?;
        let state = if plan.serving().any(ObservedGermline::is_ready) {
            ServerState::Ready
        } else if let Some((found, pinned)) = plan.serving().find_map(ObservedGermline::catalog_mismatch) {
            let message = format!("its catalog's digest is {found}, and not {pinned}");
            ServerState::Stalled(Fault::new(Reason::CatalogChanged, message))
        } else if let Some(fault) = missing_pods {
            ServerState::Stalled(fault.clone())
        } else {
            revision_state(plan, &planned.revision, planned.earlier.is_verifying)
        };
        Some(Self { planned, state })
    }

    pub fn status(&self) -> FallbackStatus {
        let starting = matches!(self.state, ServerState::Reconciling(_));
        FallbackStatus { spec: self.planned.earlier.resolved.spec.clone(), starting }
    }

    fn describe(&self) -> String {
        let PlannedFallback { revision, earlier, .. } = self.planned;
        let verb = match &self.state {
            ServerState::Ready => "serves instead".into(),
            ServerState::Reconciling(_) => "is starting, to serve instead".into(),
            ServerState::ScaledToZero => "would serve instead, but spec.replicas is 0".into(),
            // The message can end with 4 KiB of the server's output.
            ServerState::Stalled(Fault { reason, message, .. }) => {
                format!("cannot serve instead ({reason}: {})", &message[..message.floor_char_boundary(2048)])
            }
        };
        format!("The earlier revision {revision}, with the image {}, {verb}", earlier.resolved.image)
    }
}

/// Why the server is stalled, if `leak` quarantines its current spec.
pub fn explain(server: &GermlineTool, leak: &ProvenLeak, fallback: Option<&FallbackProgress<'_>>) -> Fault {
    let instead = fallback.map_or("No earlier revision can serve, so calls are refused".into(), |one| one.describe());
    let id = server.id();
    let message = format!(
        "this spec is quarantined for a proven leak: {}. {instead}. To end the quarantine, deploy a changed spec, or \
         accept the leak with `kubectl annotate germlinetool {} -n {} {}={} --overwrite`",
        leak.message,
        id.name,
        id.namespace,
        labels::RELEASE,
        leak.id,
    );
    Fault::new(Reason::Quarantined, message)
}

/// The `LeakProven` condition of a server that is not quarantined: it is set if a leak of the current spec, or of a
/// revision that serves, has been released.
pub fn released_leak(server: &GermlineTool, plan: &ServerPlan<'_>, leaks: &ProvenLeaks) -> Option<Fault> {
    if leaks.0.is_empty() {
        return None;
    }
    let mut specs = [&server.spec].into_iter().chain(plan.serving().map(|germline| &germline.spec));
    let leak = specs.find_map(|spec| leaks.latest(&spec.digest()))?;
    Some(Fault::new(Reason::Released, format!("the leak {} was released: {}", leak.id, leak.message)))
}

#[cfg(test)]
mod tests;
