//! After a call has diverged, replays it to look for a witness: two runs that differ only in withheld data, and that send
//! a sink different requests.
//!
//! The replays use the call's own arguments. Their requests are compared and then dropped. Only the names of the tool,
//! the sink and the sources are reported. A proof stops the server, and the caller chose the arguments, so it must meet
//! [`ProofStandard::Content`].

use std::sync::Arc;

use germline_protocol::call::{AnswerBody, CallAnswer, CallReply, CallerInfo};
use germline_protocol::replay::{ReplayInput, Staging, Transcript, TwinSeed};
use germline_witness::{Finding, ProofStandard, Search};

use super::event::DivergedCall;
use super::node::NodeState;
use crate::caller::CallUpdate;
use crate::grants::{AcceptedCall, CallMode};
use crate::metrics::METRICS;

/// Returns the message for the server's status, if the search proves a leak.
pub async fn search(node: Arc<NodeState>, DivergedCall { call, context, sinks }: DivergedCall) -> Option<String> {
    let AcceptedCall { server, subject, arguments, .. } = call;
    let replay = |input: ReplayInput| {
        let call = AcceptedCall {
            server: server.clone(),
            subject: subject.clone(),
            arguments: input.arguments,
            caller: CallerInfo::default(),
            mode: CallMode::WitnessSearch { revision: context.revision.clone(), staging: input.staging },
        };
        let node = node.clone();
        async move {
            let Some(CallUpdate::Reply(CallReply::Finished(CallAnswer { body: AnswerBody::Result(json), .. }))) =
                node.submit(call).recv().await
            else {
                return Err(());
            };
            serde_json::from_str::<Transcript>(&json).map_err(drop)
        }
    };
    let (name, tool, entry) = (server.to_string(), &subject.name, &context.germline.catalog().entries[&subject]);
    let staging = Staging { twin: Some(TwinSeed::now(rand::random())), ..Staging::default() };
    let mut search = Search::new(&name, &context.policy, entry, ReplayInput { arguments, staging });
    (search.standard, search.sinks) = (ProofStandard::Content, sinks);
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
