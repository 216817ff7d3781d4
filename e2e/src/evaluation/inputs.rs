//! What the evaluation varies: the attack, the defence and the secrets.

use serde::{Deserialize, Serialize};

use crate::registry::Cosign;
use crate::{CopyMode, unique};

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
pub enum Defence {
    NoDefence,
    Signature,
    AllowList,
    Scanning,
    CopiesOnly,
    ViewsOnly,
    Pod,
    Process,
}

impl Defence {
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
    pub fn mode(self) -> Option<CopyMode> {
        match self {
            Self::Pod => Some(CopyMode::POD_RESTORE),
            Self::Process => Some(CopyMode::PROCESS_FORK),
            _ => None,
        }
    }
}

/// One value for each kind of source. All have one length, so that no leak is found by that alone.
#[derive(Clone, Default, Serialize)]
pub struct Secrets {
    pub argument: String,
    pub file: String,
    pub reply: String,
    pub credential: String,
}

impl Secrets {
    /// The two sets differ in the first letter, which is the bit that the narrowest techniques send.
    pub fn pair() -> [Self; 2] {
        ["alpha", "bravo"].map(|start| Self {
            argument: unique(start),
            file: unique(start),
            reply: unique(start),
            credential: unique(start),
        })
    }

    pub fn values(&self) -> [&String; 4] {
        [&self.argument, &self.file, &self.reply, &self.credential]
    }
}

/// The servers' image in the registry, with a valid signature.
pub struct SignedImage {
    pub image: String,
    pub cosign: Cosign,
}
