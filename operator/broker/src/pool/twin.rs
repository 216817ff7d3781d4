//! A twin is a copy for a witness. It is started afresh with fixed clocks and random numbers, so that what it sends
//! follows from its image, its seed and its call alone.
//!
//! Its clocks stand still while it works. They may take a step after each window in which it was idle, so that its
//! timers fire.

use std::convert::Infallible;
use std::time::Duration;

use germline_flow::{Credential, Policy};
use germline_protocol::cloner::Launch;
use germline_protocol::replay::TwinSeed;

use crate::cloner::PodLease;
use crate::germline::launch;
use crate::scheduler::CopySchedule;

/// Between the lengths that timers usually have, so that it is not chance whether a wait includes a step.
const WINDOW: Duration = Duration::from_millis(170);
/// A starting server is also idle while it waits for the broker, so a step then takes this many windows.
pub const STARTUP_WINDOWS: u32 = 4;
/// The grace period has this many windows, and more while the twin's timers go on taking steps.
const MIN_GRACE_WINDOWS: u32 = 4;
const MAX_GRACE_WINDOWS: u32 = 16;
/// The grace period of a twin that stays busy.
const MAX_GRACE: Duration = Duration::from_secs(10);

/// What a twin has in place of a credential's placeholder, whose last 32 characters depend on the GermlineTool's UID.
pub fn placeholder(credential: &Credential) -> String {
    let prefix = &credential.placeholder[..credential.placeholder.len().saturating_sub(32)];
    format!("{prefix}{}", &germline_protocol::digest(&credential.name)[..32])
}

pub fn launch(launch: Launch, policy: &Policy, seed: TwinSeed) -> Launch {
    let credentials = policy.sinks.iter().flat_map(|sink| &sink.credentials);
    let placeholders: Vec<_> = credentials.map(|one| (one.placeholder.clone(), placeholder(one))).collect();
    Launch { twin: Some(seed), ..launch::with_secrets(launch, &placeholders) }
}

/// Allows a step each time that the twin has been idle for this many windows.
pub async fn keep_time(schedule: &CopySchedule, lease: &PodLease, windows: u32) -> Infallible {
    loop {
        schedule.stayed_idle(WINDOW * windows).await;
        let _ = lease.allow_clock_step().await;
    }
}

/// Lets a twin send what a live copy could send after its result. That takes longer, because its timers are slower.
pub async fn grace_period(schedule: &CopySchedule, lease: &PodLease) {
    let windows = async {
        for window in 1..=MAX_GRACE_WINDOWS {
            schedule.stayed_idle(WINDOW).await;
            let has_stepped = lease.allow_clock_step().await.unwrap_or(false);
            if window >= MIN_GRACE_WINDOWS && !has_stepped {
                break;
            }
        }
    };
    let _ = schedule.run_during(tokio::time::timeout(MAX_GRACE, windows)).await;
}
