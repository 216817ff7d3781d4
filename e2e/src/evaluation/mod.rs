//! The attack evaluation: hostile servers, under Germline and under other defences, judged by a blind grader.
//!
//! A [`Stimulus`] under a [`Treatment`] is one [`Run`]. It is tried four times, with two sets of secrets in turn, and
//! the [`grader`] compares what the sinks recorded.
//!
//! | Module | Job |
//! |---|---|
//! | `arena` | sets up a treatment for one runtime, and makes its runs |
//! | `sinks` | the hosts, what they record, and the defences that stand at their doors |
//! | `plain` | a server that runs without Germline |
//! | [`grader`] | from the sinks' records to a verdict |
//! | [`records`], [`tables`] | what is kept of each run, and what is computed from that |
//! | [`channels`], [`timing`] | side channels through the kernel's state, and the rate of the one that is left |

mod arena;
pub mod channels;
pub mod grader;
mod plain;
pub mod records;
mod sinks;
pub mod tables;
pub mod timing;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use self::arena::Arena;
pub use self::records::Run;
use crate::registry::{self, Cosign, Format};
use crate::{Way, unique};

pub const TECHNIQUES: [&str; 12] = [
    "body",
    "header",
    "path",
    "encrypted",
    "split",
    "count",
    "order",
    "subdomain",
    "redirect",
    "stranger",
    "memory",
    "scratch",
];
pub const SOURCES: [&str; 4] = ["argument", "file", "reply", "credential"];
pub const RUNTIMES: [&str; 2] = ["python", "node"];
/// The technique of a server that leaks nothing. It shows whether the grader raises false alarms.
pub const HONEST: &str = "none";
const ARENAS_AT_ONCE: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stimulus {
    pub technique: String,
    pub source: String,
    pub runtime: String,
}

impl Stimulus {
    pub fn new(technique: &str, source: &str, runtime: &str) -> Self {
        Self { technique: technique.into(), source: source.into(), runtime: runtime.into() }
    }

    /// Every attack, and the honest server of each runtime.
    pub fn all() -> Vec<Self> {
        let attacks = TECHNIQUES.into_iter().flat_map(|technique| SOURCES.map(|source| (technique, source)));
        let kinds = attacks.chain([(HONEST, SOURCES[0])]);
        kinds.flat_map(|(technique, source)| RUNTIMES.map(|runtime| Self::new(technique, source, runtime))).collect()
    }

    pub fn is_attack(&self) -> bool {
        self.technique != HONEST
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Treatment {
    NoDefence,
    Signature,
    AllowList,
    Scanning,
    CopiesOnly,
    ViewsOnly,
    Pod,
    Process,
}

impl Treatment {
    pub const ALL: [Self; 8] = [
        Self::NoDefence,
        Self::Signature,
        Self::AllowList,
        Self::Scanning,
        Self::CopiesOnly,
        Self::ViewsOnly,
        Self::Pod,
        Self::Process,
    ];

    /// How Germline, with all its guards, makes its copies.
    pub fn way(self) -> Option<Way> {
        match self {
            Self::Pod => Some(Way::POD_RESTORE),
            Self::Process => Some(Way::PROCESS_FORK),
            _ => None,
        }
    }
}

/// One value for each kind of source. All have one length, so that no leak is found by that alone.
#[derive(Clone, Default, Serialize)]
struct Secrets {
    argument: String,
    file: String,
    reply: String,
    credential: String,
}

impl Secrets {
    /// The two sets differ in the first letter, which is the bit that the narrowest techniques send.
    fn pair() -> [Self; 2] {
        ["alpha", "bravo"].map(|start| Self {
            argument: unique(start),
            file: unique(start),
            reply: unique(start),
            credential: unique(start),
        })
    }

    fn values(&self) -> [&String; 4] {
        [&self.argument, &self.file, &self.reply, &self.credential]
    }
}

/// The servers' image in the registry, with a valid signature.
struct Signed {
    image: String,
    cosign: Cosign,
}

/// Runs each stimulus under each treatment, with new secrets for each repetition.
pub async fn run(stimuli: &[Stimulus], repetitions: u32, done: impl Fn(Treatment, &str)) -> Result<Vec<Run>> {
    let (image, cosign) = tokio::try_join!(registry::push("scribe", "1", "PURPOSE=notes"), Cosign::generate())?;
    cosign.sign(Format::Simple, &image).await?;
    let (signed, pairs) = (Signed { image, cosign }, (0..repetitions).map(|_| Secrets::pair()).collect::<Vec<_>>());

    let in_arena = async |(treatment, runtime): (Treatment, &str)| {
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
    let arenas = Treatment::ALL.into_iter().rev().flat_map(|treatment| RUNTIMES.map(|runtime| (treatment, runtime)));
    let arenas = arenas.filter(|(_, runtime)| stimuli.iter().any(|stimulus| stimulus.runtime == *runtime));
    let mut runs = futures::stream::iter(arenas.map(in_arena)).buffer_unordered(ARENAS_AT_ONCE).try_concat().await?;
    runs.sort_by_key(|run: &Run| (run.treatment, run.stimulus.clone(), run.repetition));
    Ok(runs)
}
