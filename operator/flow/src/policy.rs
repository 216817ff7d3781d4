//! A server's policy.

use serde::{Deserialize, Serialize};

use crate::{Endpoint, Filter, Host, Receives, Source, Terms};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub tools: Filter,
    pub files: Vec<File>,
    pub sinks: Vec<Sink>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sink {
    pub name: String,
    /// The tools whose calls it serves.
    pub tools: Filter,
    pub receives: Receives,
    /// Its replies are no source: other copies get an empty success from it.
    pub one_way: bool,
    pub allow_stand_ins: bool,
    pub endpoints: Vec<Endpoint>,
    pub from_arguments: Vec<FromArgument>,
    pub credentials: Vec<Credential>,
}

/// An endpoint whose host is that of the URL in an argument.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FromArgument {
    pub argument: String,
    pub terms: Terms,
}

/// Where a secret comes from and where it may go. It holds no secret itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    /// With none, the header is only guarded: every request that has it is refused.
    pub secret: Option<KeyRef>,
    /// The variable in which the server finds the placeholder.
    pub env: String,
    pub placeholder: String,
    /// In lower case.
    pub header: String,
    pub hosts: Vec<Host>,
}

/// One key of a Secret or ConfigMap in the server's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyRef {
    pub name: String,
    pub key: String,
}

/// A read-only folder of data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub name: String,
    pub mount_path: String,
    pub volume: Volume,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Volume {
    ConfigMap(String),
    Secret(String),
    Claim(String),
}

impl Policy {
    pub fn sink(&self, name: &str) -> Option<&Sink> {
        self.sinks.iter().find(|sink| sink.name == name)
    }

    /// The files of a sink's copies, or of those with no sink, which have all.
    pub fn files_of(&self, sink: Option<&Sink>) -> Vec<&File> {
        self.files.iter().filter(|file| sink.is_none_or(|sink| sink.receives.has(&file.source()))).collect()
    }
}

impl File {
    pub fn source(&self) -> Source {
        Source::File(self.name.clone())
    }
}

impl Sink {
    /// Its replies, as a source.
    pub fn source(&self) -> Source {
        Source::Sink(self.name.clone())
    }

    pub fn terms(&self) -> impl Iterator<Item = &Terms> {
        self.endpoints
            .iter()
            .map(|endpoint| &endpoint.terms)
            .chain(self.from_arguments.iter().map(|chosen| &chosen.terms))
    }

    /// Whether a request that was made with stand-ins could change something that matters.
    pub fn can_write(&self) -> bool {
        !self.one_way && self.terms().any(|terms| !terms.is_read_only())
    }

    /// The terms of its endpoints that lead to hosts which the spec does not name.
    pub fn open_terms(&self) -> impl Iterator<Item = &Terms> {
        let open = self.endpoints.iter().filter(|endpoint| endpoint.terms.follow || endpoint.origin.host.is_wildcard());
        open.map(|endpoint| &endpoint.terms).chain(self.from_arguments.iter().map(|chosen| &chosen.terms))
    }
}
