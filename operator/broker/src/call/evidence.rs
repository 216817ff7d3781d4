//! What a call's receipt says of its copies.

use germline_egress::TrafficMonitor;
use germline_flow::{Plan, Source, View};
use germline_protocol::copying::Isolation;
use germline_protocol::evidence::{CallStarted, CopyRecord};
use germline_protocol::grant::Grant;
use germline_receipt::digest;

use crate::call::run::{Taken, Terms};

pub fn begun(grant: &Grant, terms: &Terms, plan: &Plan, copies: &[Taken]) -> CallStarted {
    let is_private = terms.germline.catalog().offer.private;
    let record = |(Taken { copy, .. }, view): (&Taken, &View)| {
        let names = |is_given: bool| {
            let own = view.sink().map(|sink| sink.source());
            let sources =
                plan.sources.iter().filter(|source| Some(*source) != own.as_ref() && view.has(source) == is_given);
            let mut names: Vec<_> = sources.map(|source| name(source, is_private)).collect();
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
            lingers: view.lingers() || terms.germline.spec.isolation == Isolation::Caller,
        }
    };
    CallStarted {
        queued: terms.since.elapsed(),
        call: grant.call.clone(),
        salt: grant.salt.clone(),
        arguments: grant.arguments.clone(),
        revision: (*terms.revision).clone(),
        checkpoint: terms.germline.seed.checkpoint_digest.clone(),
        copies: copies.iter().zip(&plan.views).map(record).collect(),
    }
}

/// What a source is called where no data may be. A copy chose the arguments' names in a catalog that `is_private`.
pub fn name(source: &Source, is_private: bool) -> String {
    let name =
        if is_private && matches!(source, Source::Argument(_)) { "arguments".into() } else { source.to_string() };
    name[..name.floor_char_boundary(128)].into()
}

/// There is none for a copy that holds a secret, since the caller could test guesses at that.
pub fn sent(grant: &Grant, watch: &TrafficMonitor) -> Option<String> {
    let sink = watch.view().sink().filter(|sink| sink.plain().next().is_none())?;
    Some(digest::sent(&grant.salt, &sink.name, &watch.record().digest_input()))
}
