//! The events that a change of status brings. It does no I/O.

use germline_api::{DEGRADED, GermlineToolStatus, LEAK_PROVEN, READY, STALLED};
use germline_protocol::copying::MethodReason;
use germline_protocol::fault::Reason;
use kube::runtime::events::{Event, EventType};

/// The event for copies on a node that were killed at work after their answer. Their callers cannot be told any more.
pub fn killed(node: &str, copies: u64) -> Event {
    let note = format!(
        "{copies} of the server's copies on {node} had to be killed after their answer while still at work, so a write to a \
         volume or a request may be lost; a copy has 1 s for new requests, and spec.timeout to finish them and to save"
    );
    Event {
        type_: EventType::Warning,
        reason: "CopyKilled".into(),
        note: Some(note),
        action: "Call".into(),
        secondary: None,
    }
}

/// An event for each condition whose reason has changed, and for a fall back to a slower method.
pub fn events(old: &GermlineToolStatus, new: &GermlineToolStatus, method: Option<&MethodReason>) -> Vec<Event> {
    let event = |warning: bool, reason: &str, note: &str| Event {
        type_: if warning { EventType::Warning } else { EventType::Normal },
        reason: reason.into(),
        // The API server's limit, and on one line, since kubectl prints only the first.
        note: Some(note[..note.floor_char_boundary(1024)].replace('\n', " ")),
        action: "Reconcile".into(),
        secondary: None,
    };
    let changed =
        |kind| new.condition(kind).filter(|now| old.condition(kind).is_none_or(|before| before.reason != now.reason));
    let fell_back = method.filter(|_| old.copy_method_reason != new.copy_method_reason).and_then(|why| {
        let reason = match why {
            MethodReason::CheckpointFailed { .. } => Reason::CheckpointFailed,
            MethodReason::ForkFailed { .. } => Reason::ForkFailed,
            _ => return None,
        };
        Some(event(true, &reason.to_string(), &why.to_string()))
    });
    let events = [
        changed(READY).map(|ready| event(new.holds(STALLED), &ready.reason, &ready.message)),
        changed(LEAK_PROVEN).map(|proven| event(true, &proven.reason, &proven.message)),
        changed(DEGRADED)
            .filter(|_| new.holds(DEGRADED))
            .map(|degraded| event(true, &degraded.reason, &degraded.message)),
        fell_back,
    ];
    events.into_iter().flatten().collect()
}
