//! The events that a change of status brings. It does no I/O.

use germline_api::{DEGRADED, GermlineToolStatus, LEAK_PROVEN, READY, STALLED};
use germline_wire::node::{NO_CHECKPOINT, NO_FORK};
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
pub fn events(old: &GermlineToolStatus, new: &GermlineToolStatus) -> Vec<Event> {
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
    let fell_back = |start: &str, reason| {
        let why = |status: &GermlineToolStatus| status.copy_method_reason.clone().filter(|why| why.starts_with(start));
        why(new).filter(|_| why(old).is_none()).map(|why| event(true, reason, &why))
    };
    let events = [
        changed(READY).map(|ready| event(new.holds(STALLED), &ready.reason, &ready.message)),
        changed(LEAK_PROVEN).map(|proven| event(true, &proven.reason, &proven.message)),
        changed(DEGRADED)
            .filter(|_| new.holds(DEGRADED))
            .map(|degraded| event(true, &degraded.reason, &degraded.message)),
        fell_back(NO_CHECKPOINT, "CheckpointFailed"),
        fell_back(NO_FORK, "ForkFailed"),
    ];
    events.into_iter().flatten().collect()
}
