//! Tells the caller when a credential did not work: whose it is, and what to do.

use germline_egress::TrafficMonitor;
use germline_flow::{AwsKeyPart, CallerSource, Delivery, SecretSource};
use germline_protocol::call::{AnswerBody, CallAnswer};

use crate::germline::secrets::{callers_own, stored_in};

pub fn explain(answer: &mut CallAnswer, traffic: &TrafficMonitor) {
    let Some(sink) = traffic.view().sink() else { return };
    let (record, mut notes) = (traffic.record(), Vec::new());
    let rejected = sink.credentials.iter().filter(|own| record.rejected.contains(&own.name));
    for source in rejected.flat_map(|own| &own.secret) {
        let what = match source {
            SecretSource::Caller { caller, .. } => {
                answer.rejected.push(caller.clone());
                // The gateway knows what to do about a provider's token.
                let advice = if let CallerSource::Header(_) = caller { "; send a valid one" } else { "" };
                format!("{}{advice}", callers_own(caller))
            }
            SecretSource::Role(role) => format!("the server's AWS role {}; tell the server's owner", role.arn),
            SecretSource::Key(_) => {
                format!("the server's own credential; its owner should renew {}", stored_in(source))
            }
        };
        notes.push(format!("the sink {} did not accept {what}", sink.name));
    }
    notes.dedup();
    answer.notes.extend(notes.into_iter().chain(record.misplaced.iter().cloned()));

    let mut key_ids = sink.credentials.iter().filter(|own| own.delivery == Delivery::Aws(AwsKeyPart::AccessKeyId));
    if let AnswerBody::Result(result) = &answer.body
        && key_ids.any(|id| is_presigned(result, &id.placeholder))
    {
        answer.notes.push("the result has a URL that was presigned with a placeholder, so it will not work".into());
    }
}

/// Whether a text has a URL that this key signed, with signature version 4 or 2.
fn is_presigned(text: &str, key_id: &str) -> bool {
    ["X-Amz-Credential", "AWSAccessKeyId"].iter().any(|parameter| text.contains(&format!("{parameter}={key_id}")))
}
