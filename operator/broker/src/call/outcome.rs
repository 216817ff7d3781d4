//! Holds a server's answer against what its copies met on the network, so that a doubtful result never looks sound.

use germline_egress::{CopyStage, ReplayLog};
use germline_flow::Sink;
use germline_protocol::call::{AnswerBody, CallAnswer, DO_NOT_RETRY, Outcome};

use crate::call::running_copy::Running;

/// Adds what was refused or lost. A result for which a limit was passed becomes an error, and an error becomes
/// `indeterminate` if a sink may have acted all the same.
pub async fn settle(answer: &mut CallAnswer, running: &[Running], answering: usize, ledger: &ReplayLog) {
    let no_result = !matches!(answer.outcome, Outcome::Ok | Outcome::ToolError);
    let (mut may_have_acted, mut unanswered, mut lost_a_reply, mut limit) = (false, false, false, None);
    for (index, Running { watch, .. }) in running.iter().enumerate() {
        let (pool, sink) = (watch.view().pool(), watch.view().sink());
        let is_one_way = sink.is_some_and(|sink| sink.one_way);
        if !is_one_way && no_result {
            ledger.reached(pool, CopyStage::Closed).await;
        }
        let record = watch.record();
        answer.denied.extend_from_slice(&record.denied);
        if is_one_way && index != answering {
            answer.one_way.push(pool.into());
            continue;
        }
        limit = limit.or(record.exceeded_limit.clone()).or(ledger.exceeded_limit(pool));
        lost_a_reply |= record.lost_a_reply;
        unanswered |= !is_one_way && (record.lost_a_reply || record.requests > record.replies);
        may_have_acted |= !is_one_way && (record.requests > 0 || sink.is_some_and(Sink::has_writable_volume));
    }
    if let AnswerBody::Result(result) = &answer.body
        && running.iter().any(|copy| copy.watch.has_scrubbed_placeholder(result))
    {
        answer.notes.push("the result has a placeholder where the sink sent a secret or a token".into());
    }
    let unmatched = running[answering].watch.record().unmatched.clone();
    answer.notes.extend(unmatched.into_iter().filter(|_| limit.is_none()).map(|sink| {
        format!("a request to the sink {sink} failed with the status 424, as that sink's own copy did not make it, so the result may be incomplete")
    }));

    if let Some(limit) = &limit {
        answer.notes.push(format!("a limit was passed, so the result may be incomplete or wrong: {limit}"));
        if answer.outcome == Outcome::Ok {
            answer.outcome = Outcome::Failed;
        }
    } else if lost_a_reply && answer.outcome == Outcome::Ok {
        answer.notes.push(
            "the reply to a request was lost, so the sink may have acted on it, and the result may be incomplete"
                .into(),
        );
    }
    if if no_result || limit.is_some() { may_have_acted } else { unanswered && answer.outcome != Outcome::Ok } {
        answer.outcome = Outcome::Indeterminate;
        let warning = format!("the call reached a sink, which may have acted on it: {DO_NOT_RETRY}");
        match &mut answer.body {
            AnswerBody::Failure(why) => *why = format!("{warning}; {why}"),
            // Its code would tell a client to repeat the call with another capability.
            AnswerBody::Error(_) if no_result => {
                answer.body = AnswerBody::Failure(format!(
                    "{warning}; the server then asked a question that cannot be put to this caller"
                ))
            }
            _ => answer.notes.push(warning),
        }
    }
}
