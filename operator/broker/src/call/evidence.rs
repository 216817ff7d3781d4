//! Describes a call's copies for its receipt, which the gateway signs. The description has names and salted digests, and
//! none of the call's data.

use germline_egress::TrafficMonitor;
use germline_flow::{Plan, View};
use germline_protocol::copying::Isolation;
use germline_protocol::evidence::{CallStarted, CopyRecord};
use germline_protocol::grant::Grant;
use germline_receipt::digest;

use super::context::{ClaimedCopy, RunContext};
use crate::metrics::source_label;

/// What is known just before the copies get the call.
pub fn call_started(grant: &Grant, context: &RunContext, plan: &Plan, copies: &[ClaimedCopy]) -> CallStarted {
    let germline = &context.germline;
    let record = |(ClaimedCopy { copy, .. }, view): (&ClaimedCopy, &View)| {
        let names = |is_given: bool| {
            let own = view.sink().map(|sink| sink.source());
            let sources =
                plan.sources.iter().filter(|source| Some(*source) != own.as_ref() && view.has(source) == is_given);
            let mut names: Vec<_> =
                sources.map(|source| source_label(source, germline.catalog().listed.private)).collect();
            names.dedup();
            names
        };
        CopyRecord {
            sink: view.sink().map(|sink| sink.name.clone()),
            pod: copy.pod.name.clone(),
            method: copy.method(),
            given: names(true),
            withheld: names(false),
            arguments: digest::given(&grant.salt, view.pool(), view.arguments()),
            sent: None,
            lingers: view.lingers() || germline.spec.isolation == Isolation::Caller,
        }
    };
    CallStarted {
        queued: context.arrived.elapsed(),
        call: grant.call.clone(),
        salt: grant.salt.clone(),
        arguments: grant.arguments.clone(),
        revision: (*context.revision).clone(),
        checkpoint: germline.status.checkpoint_digest.clone(),
        copies: copies.iter().zip(&plan.views).map(record).collect(),
    }
}

/// A digest of what a copy has sent to its sink. There is none for a copy with a `Plain` credential, because the caller
/// could use the digest to test guesses about the secret.
pub fn sent_digest(grant: &Grant, traffic: &TrafficMonitor) -> Option<String> {
    let sink = traffic.view().sink().filter(|sink| sink.plain().next().is_none())?;
    Some(digest::sent(&grant.salt, &sink.name, &traffic.record().digest_input()))
}
