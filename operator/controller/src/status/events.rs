//! Builds the Kubernetes events of a server.

use germline_api::{DEGRADED, GermlineToolStatus, LEAK_PROVEN, READY, STALLED};
use germline_protocol::copying::MethodReason;
use germline_protocol::fault::Reason;
use kube::runtime::events::{Event, EventType};

/// For copies that were killed while still working after they had returned a result. Their callers can no longer be
/// told.
pub fn copies_killed(node: &str, copies: u64) -> Event {
    let note = format!(
        "{copies} of the server's copies on {node} had to be killed because they kept working after returning a result, so \
         a write to a volume or a request may be lost. After its result, a copy has 1 s to start new requests, and \
         spec.timeout to finish them and save its files"
    );
    Event {
        type_: EventType::Warning,
        reason: "CopyKilled".into(),
        note: Some(note),
        action: "Call".into(),
        secondary: None,
    }
}

/// One event for each condition whose reason has changed, one for each new leak, and one for a change to a slower copy
/// method.
pub fn for_status_change(
    old: &GermlineToolStatus,
    new: &GermlineToolStatus,
    method: Option<&MethodReason>,
) -> Vec<Event> {
    let event = |warning: bool, reason: &str, note: &str| Event {
        type_: if warning { EventType::Warning } else { EventType::Normal },
        reason: reason.into(),
        // The API server allows 1,024 bytes, and kubectl prints only the first line.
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
        changed(LEAK_PROVEN)
            .filter(|_| new.reason(LEAK_PROVEN) == Some(Reason::Released))
            .map(|released| event(true, &released.reason, &released.message)),
        changed(DEGRADED)
            .filter(|_| new.holds(DEGRADED))
            .map(|degraded| event(true, &degraded.reason, &degraded.message)),
        fell_back,
    ];
    let proven = new.leaks.iter().filter(|leak| old.leaks.iter().all(|known| known.id != leak.id)).map(|leak| {
        event(true, &Reason::WitnessFound.to_string(), &format!("{} (the image is {})", leak.message, leak.image))
    });
    proven.chain(events.into_iter().flatten()).collect()
}

#[cfg(test)]
mod tests {
    use germline_protocol::fault::Fault;
    use germline_protocol::node::GermlinePhase;
    use serde_json::json;

    use super::*;
    use crate::testing::simulation::Simulation;

    /// Reconciles once, and returns each event's reason and whether it is a warning.
    fn step(cluster: &mut Simulation) -> Vec<(&str, bool)> {
        cluster.step();
        cluster.events.iter().map(|event| (&*event.reason, event.type_ == EventType::Warning)).collect()
    }

    #[test]
    fn each_new_reason_has_one_event_and_only_trouble_is_a_warning() {
        let mut cluster = Simulation::new(json!({}));
        assert_eq!(step(&mut cluster), [("Starting", false)]);
        assert_eq!(step(&mut cluster), []);
        cluster.pool(0).proven = true;
        assert_eq!(step(&mut cluster), [("Serving", false)]);
        cluster.germline(0).review.problems.push("a tool pattern matches nothing".into());
        assert_eq!(step(&mut cluster), [("SpecPartlyUnusable", true)]);
        cluster.germline(0).review.problems.clear();
        assert_eq!(step(&mut cluster), []);
        cluster.germline(0).witness = Some("a leak".into());
        assert_eq!(step(&mut cluster), [("WitnessFound", true), ("Quarantined", true)]);
        assert_eq!(step(&mut cluster), []);
        cluster.release(0);
        assert_eq!(step(&mut cluster), [("Serving", false), ("Released", true)]);
    }

    #[test]
    fn only_a_failed_copy_method_is_a_warning_and_only_once() {
        for (why, expected) in [
            (MethodReason::CheckpointFailed { cause: "a socket".into() }, &[("CheckpointFailed", true)][..]),
            (MethodReason::ForkFailed { cause: "shared memory".into() }, &[("ForkFailed", true)]),
            (MethodReason::Requested, &[]),
            (MethodReason::PlainCredential { sink: "api".into() }, &[]),
        ] {
            let mut cluster = Simulation::serving(json!({}));
            let GermlinePhase::Up(started) = &mut cluster.germline(0).phase else { unreachable!() };
            started.method_reason = why;
            assert_eq!(step(&mut cluster), expected);
            assert_eq!(step(&mut cluster), []);
        }
    }

    #[test]
    fn a_servers_output_is_cut_to_one_line_that_the_api_server_accepts() {
        let mut cluster = Simulation::serving(json!({}));
        cluster.germline(0).phase = GermlinePhase::Failed(Fault::new(Reason::ServerExited, "é\n".repeat(5000)));
        assert_eq!(step(&mut cluster), [("ServerExited", true)]);
        let note = cluster.events[0].note.as_ref().unwrap();
        assert!(note.len() <= 1024 && !note.contains('\n'));
    }
}
