//! Looks for a witness after a call has diverged.
//!
//! The replays have the call's own arguments. What they would have sent is compared and dropped: only the names of the
//! tool, the sink and the source are reported.

use std::sync::Arc;

use germline_protocol::call::{AnswerBody, Call, CallAnswer, CallReply};
use germline_protocol::replay::{ReplayInput, Transcript};
use germline_witness::{Finding, Search};

use crate::Broker;
use crate::call::run::Terms;
use crate::caller::CallUpdate;
use crate::metrics::METRICS;

/// Gives the message for the status, if it proves a leak.
pub async fn search(broker: Arc<Broker>, call: Call, terms: Terms, sinks: Vec<String>) -> Option<String> {
    let Call { server, subject, arguments, .. } = call;
    let tool = &subject.name;
    let replay = |run: ReplayInput| {
        let (server, subject, asker) = (server.clone(), subject.clone(), Default::default());
        let (revision, policy) = (terms.revision.name.clone(), terms.revision.policy.clone());
        let grant = germline_protocol::grant::Grant { revision, policy, ..Default::default() };
        let call = Call { server, subject, arguments: run.arguments, asker, replay: Some(run.staging), grant };
        let (broker, image) = (broker.clone(), terms.germline.image_id.clone());
        async move {
            let Some(CallUpdate::Reply(CallReply::Finished(CallAnswer { body: AnswerBody::Result(json), .. }))) =
                broker.call(call).recv().await
            else {
                return Err(());
            };
            serde_json::from_str::<Transcript>(&json).ok().filter(|transcript| transcript.image == image).ok_or(())
        }
    };
    let name = server.to_string();
    let mut search = Search::new(
        &name,
        &terms.policy,
        &terms.germline.catalog().entries[&subject],
        ReplayInput { arguments, ..ReplayInput::default() },
    );
    search.sinks = sinks;
    let Ok(Finding::Found(witness)) = search.run(&replay).await else {
        tracing::info!(%server, tool, "a search found no witness");
        return None;
    };
    METRICS.witnesses.of(&server, &[&witness.sink]).inc();
    let sources: Vec<_> = witness.sources.iter().map(ToString::to_string).collect();
    Some(format!(
        "what the tool {tool} would send the sink {} depends on {}, which Germline withholds; `germline witness find` writes the proof",
        witness.sink,
        sources.join(", ")
    ))
}
