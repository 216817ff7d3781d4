//! The pieces of data that a policy can give to a sink or withhold from it.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Source {
    Argument(String),
    File(String),
    /// A sink's replies.
    Sink(String),
    /// The caller's answers to the server's questions.
    Input,
}

/// A kind of question that a server may ask the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Input {
    Elicitation,
    Sampling,
    Roots,
}

impl Input {
    pub const ALL: [Self; 3] = [Self::Elicitation, Self::Sampling, Self::Roots];

    /// Its name in a spec and among a client's capabilities.
    pub fn name(self) -> &'static str {
        match self {
            Self::Elicitation => "elicitation",
            Self::Sampling => "sampling",
            Self::Roots => "roots",
        }
    }

    pub fn of_method(method: &str) -> Option<Self> {
        match method {
            "elicitation/create" => Some(Self::Elicitation),
            "sampling/createMessage" => Some(Self::Sampling),
            "roots/list" => Some(Self::Roots),
            _ => None,
        }
    }
}

/// A set of sources. `all` in a spec has been spelt out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receives {
    /// Arguments of any name, even one that the tool's schema lacks.
    pub all_arguments: bool,
    /// A sink's own replies are among these.
    pub sources: BTreeSet<Source>,
}

impl Receives {
    pub fn has(&self, source: &Source) -> bool {
        (self.all_arguments && matches!(source, Source::Argument(_))) || self.sources.contains(source)
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        let both = self.sources.union(&other.sources).filter(|source| self.has(source) && other.has(source));
        Self { all_arguments: self.all_arguments && other.all_arguments, sources: both.cloned().collect() }
    }
}

impl Source {
    /// The argument's name, if this source is one.
    pub fn argument(&self) -> Option<&str> {
        if let Self::Argument(name) = self { Some(name) } else { None }
    }
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('/').filter(|(_, name)| !name.is_empty()) {
            Some(("arguments", name)) => Ok(Self::Argument(name.into())),
            Some(("files", name)) => Ok(Self::File(name.into())),
            Some(("sinks", name)) => Ok(Self::Sink(name.into())),
            None if text == "input" => Ok(Self::Input),
            _ => Err(format!("{text:?} is not arguments/NAME, files/NAME or sinks/NAME")),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Argument(name) => write!(f, "arguments/{name}"),
            Self::File(name) => write!(f, "files/{name}"),
            Self::Sink(name) => write!(f, "sinks/{name}"),
            Self::Input => f.write_str("input"),
        }
    }
}

impl TryFrom<String> for Source {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Source> for String {
    fn from(source: Source) -> Self {
        source.to_string()
    }
}
