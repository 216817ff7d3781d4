//! Checks the server's result against what happened on its copies' networks, so that a doubtful result is never reported
//! as a plain success or as safe to retry.

use germline_egress::{CopyStage, ReplayLog};
use germline_flow::Sink;
use germline_protocol::call::{AnswerBody, CallAnswer, DO_NOT_RETRY, Outcome};

use super::running_copy::CopyHandle;

/// Adds the denied requests and notes to the answer, and corrects its outcome.
///
/// If a limit was exceeded, a success becomes `Failed`. A failure becomes `Indeterminate` if a sink may have acted on the
/// call anyway.
pub async fn apply_traffic(answer: &mut CallAnswer, copies: &[CopyHandle], answering: usize, replay_log: &ReplayLog) {
    let has_result = matches!(answer.outcome, Outcome::Ok | Outcome::ToolError);
    let (mut reached_a_sink, mut has_unanswered_request, mut lost_a_reply, mut limit) = (false, false, false, None);
    for (index, CopyHandle { traffic, .. }) in copies.iter().enumerate() {
        let (pool, sink) = (traffic.view().pool(), traffic.view().sink());
        let is_one_way = sink.is_some_and(|sink| sink.one_way);
        if !is_one_way && !has_result {
            // Only then is the copy's count of requests final.
            replay_log.reached(pool, CopyStage::Closed).await;
        }
        let record = traffic.record();
        answer.denied.extend_from_slice(&record.denied);
        if is_one_way && index != answering {
            answer.one_way.push(pool.into());
            continue;
        }
        limit = limit.or(record.exceeded_limit.clone()).or(replay_log.exceeded_limit(pool));
        lost_a_reply |= record.lost_a_reply;
        has_unanswered_request |= !is_one_way && (record.lost_a_reply || record.requests > record.replies);
        reached_a_sink |= !is_one_way && (record.requests > 0 || sink.is_some_and(Sink::has_writable_volume));
    }

    if let AnswerBody::Result(result) = &answer.body
        && copies.iter().any(|copy| copy.traffic.has_scrubbed_placeholder(result))
    {
        answer.notes.push("the result has a placeholder where the sink sent a secret or a token".into());
    }
    if let Some(limit) = &limit {
        answer.notes.push(format!("a limit was passed, so the result may be incomplete or wrong: {limit}"));
        if answer.outcome == Outcome::Ok {
            answer.outcome = Outcome::Failed;
        }
    } else {
        answer.notes.extend(copies[answering].traffic.record().unmatched.iter().map(|sink| {
            format!("a request to the sink {sink} failed with the status 424, as that sink's own copy did not make it, so the result may be incomplete")
        }));
        if lost_a_reply && answer.outcome == Outcome::Ok {
            let note =
                "the reply to a request was lost, so the sink may have acted on it, and the result may be incomplete";
            answer.notes.push(note.into());
        }
    }

    let is_indeterminate = match has_result && limit.is_none() {
        true => has_unanswered_request && answer.outcome != Outcome::Ok,
        false => reached_a_sink,
    };
    if is_indeterminate {
        mark_indeterminate(answer, has_result);
    }
}

fn mark_indeterminate(answer: &mut CallAnswer, has_result: bool) {
    answer.outcome = Outcome::Indeterminate;
    let warning = format!("the call reached a sink, which may have acted on it: {DO_NOT_RETRY}");
    match &mut answer.body {
        AnswerBody::Failure(why) => *why = format!("{warning}; {why}"),
        // This error is replaced, because its code would tell the client to repeat the call with another capability.
        AnswerBody::Error(_) if !has_result => {
            let why = "the server then asked a question that cannot be put to this caller";
            answer.body = AnswerBody::Failure(format!("{warning}; {why}"));
        }
        _ => answer.notes.push(warning),
    }
}
