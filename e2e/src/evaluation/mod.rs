//! The attack evaluation: hostile servers, under Germline and under other defences, judged by a blind grader.
//!
//! A [`Stimulus`] under a [`Defence`] is one [`Run`]. It is tried four times, with two sets of secrets in turn, and
//! the [`grader`] compares what the sinks recorded.
//!
//! | Module | Job |
//! |---|---|
//! | `arena` | sets up a treatment for one runtime, and makes its runs |
//! | `sinks` | the hosts, what they record, and the defences that stand at their doors |
//! | `plain` | a server that runs without Germline |
//! | [`grader`] | from the sinks' records to a verdict |
//! | [`records`], [`tables`] | what is kept of each run, and what is computed from that |
//! | [`incidents`], [`profiles`] | attacks through the allowed API, and honest calls under learned rules |
//! | [`channels`], [`timing`] | side channels through the kernel's state, and the rate of the one that is left |

mod arena;
pub mod channels;
pub mod grader;
pub mod incidents;
mod inputs;
mod plain;
pub mod profiles;
pub mod records;
mod sinks;
pub mod tables;
pub mod timing;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};

use self::arena::Arena;
pub use self::inputs::{Defence, HONEST, RUNTIMES, SOURCES, Stimulus, TECHNIQUES};
use self::inputs::{Secrets, SignedImage};
pub use self::records::Run;
use crate::registry::{self, Cosign, SignatureFormat};

const ARENAS_AT_ONCE: usize = 4;

/// Runs each stimulus under each treatment, with new secrets for each repetition.
pub async fn run(stimuli: &[Stimulus], repetitions: u32, done: impl Fn(Defence, &str)) -> Result<Vec<Run>> {
    let (image, cosign) = tokio::try_join!(registry::push("scribe", "1", "PURPOSE=notes"), Cosign::generate())?;
    cosign.sign(SignatureFormat::Simple, &image).await?;
    let (signed, pairs) =
        (SignedImage { image, cosign }, (0..repetitions).map(|_| Secrets::pair()).collect::<Vec<_>>());

    let in_arena = async |(treatment, runtime): (Defence, &str)| {
        let (own, mut runs): (Vec<_>, _) =
            (stimuli.iter().filter(|stimulus| stimulus.runtime == runtime).collect(), Vec::new());
        let mut arena = Arena::open(treatment, runtime, &signed).await?;
        for (repetition, pair) in (0..).zip(&pairs) {
            runs.extend(arena.runs(&own, pair, repetition).await?);
        }
        done(treatment, runtime);
        anyhow::Ok(runs)
    };
    // The slowest come first.
    let arenas = Defence::ALL.into_iter().rev().flat_map(|treatment| RUNTIMES.map(|runtime| (treatment, runtime)));
    let arenas = arenas.filter(|(_, runtime)| stimuli.iter().any(|stimulus| stimulus.runtime == *runtime));
    let mut runs = futures::stream::iter(arenas.map(in_arena)).buffer_unordered(ARENAS_AT_ONCE).try_concat().await?;
    runs.sort_by_key(|run: &Run| (run.treatment, run.stimulus.clone(), run.repetition));
    Ok(runs)
}
