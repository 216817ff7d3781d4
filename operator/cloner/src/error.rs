//! Why a request failed. The text goes to the server's status.

use std::io;

use germline_protocol::cloner::ClonerFailure;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {step}: {source}")]
    System { step: String, source: io::Error },
    #[error("cannot reach the container runtime (see the chart value node.criSocket): {0}")]
    RuntimeGone(String),
    #[error("the container runtime {0}")]
    Runtime(String),
    #[error("the image interferes with the placeholder: {0}")]
    NotThePlaceholder(&'static str),
    #[error("the pod's pause process is from another release")]
    OtherRelease,
    #[error("the pod cannot be confined: {0}")]
    Pod(String),
    #[error(
        "the image does not fit in the {room} MiB of memory that the node has for it; an image may unpack to {max} MiB, and all \
         of a node's to half of its memory"
    )]
    ImageTooLarge { room: u64, max: u64 },
    #[error("{path} cannot be a mount point: {why}")]
    MountPoint { path: String, why: String },
    #[error("the file {0}: its ConfigMap or Secret was not found, or has no keys")]
    EmptyFile(String),
    #[error("the ConfigMap of the config at {0} was not found, or has no keys")]
    EmptyConfig(String),
    #[error("copies would repeat random numbers: {0}; spec.copyMethod: Restore or Fork accepts that")]
    Randomness(String),
    #[error("{0}")]
    Start(String),
    #[error("it {0}")]
    Unforkable(String),
    #[error("CRIU's {action} failed: {log}")]
    Criu { action: &'static str, log: String },
    #[error("the request is out of order: {0}")]
    Order(&'static str),
}

impl Error {
    /// The error as the broker receives it.
    pub fn to_failure(&self) -> ClonerFailure {
        match self {
            Self::OtherRelease => ClonerFailure::OtherRelease,
            other => ClonerFailure::Other(other.to_string()),
        }
    }
}

/// Names the step at which a system call failed.
pub trait Step<T> {
    fn step(self, step: impl ToString) -> Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for std::result::Result<T, E> {
    fn step(self, step: impl ToString) -> Result<T> {
        self.map_err(|source| Error::System { step: step.to_string(), source: source.into() })
    }
}
