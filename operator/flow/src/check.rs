//! Policies that are refused, each with its fix.

use crate::{Policy, Sink, Source, Tool, UrlError, Volume};

/// What is wrong with a policy whatever the server's tools are.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PolicyError {
    #[error("sink {sink}: the endpoint {url:?} {problem}")]
    Endpoint { sink: String, url: String, problem: UrlError },
    #[error("sink {sink}: {problem}")]
    Syntax { sink: String, problem: String },
    #[error("sink {sink}: credential {env} is for the host {host:?}, which is not among the sink's endpoints")]
    CredentialHost { sink: String, env: String, host: String },
    #[error(
        "sink {sink}: credential {env} has no host to go to, since a host from an argument never gets one; add an endpoint with a url"
    )]
    CredentialWithoutHost { sink: String, env: String },
    #[error("sink {sink} receives {unknown}, which the spec does not declare")]
    UnknownSource { sink: String, unknown: Source },
    #[error(
        "sink {sink} receives sinks/{other}, but a oneWay sink is no source; remove it from receives, or unset oneWay"
    )]
    OneWaySource { sink: String, other: String },
    #[error(
        "sink {sink} receives sinks/{other}, whose replies can echo {missing}; add {missing} to the receives of {sink}"
    )]
    Echo { sink: String, other: String, missing: String },
    #[error("sink {sink} takes a host from the argument {argument}; add arguments/{argument} to its receives")]
    UnseenHost { sink: String, argument: String },
    #[error(
        "file {file} would show the server the Secret {secret}, which holds a credential; put the data in another Secret"
    )]
    CredentialAsFile { file: String, secret: String },
}

/// Why calls to one tool are refused. It never depends on a call's arguments.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the policy does not allow the tool {0}")]
    NotAllowed(String),
    #[error(
        "the sinks {first} and {second} both serve the tool {tool} and both admit requests to {origin}; \
         merge them, or give them different tools, paths or methods"
    )]
    Overlap { tool: String, first: String, second: String, origin: String },
    #[error(
        "sink {sink} can write, and the argument {argument} of the tool {tool} is withheld from it, so it could get \
         writes made with a stand-in; add arguments/{argument} to its receives, limit its methods to GET and HEAD, \
         or set oneWay or allowStandIns"
    )]
    StandIns { tool: String, sink: String, argument: String },
}

impl Policy {
    pub fn check(&self) -> Result<(), PolicyError> {
        self.sinks.iter().try_for_each(|sink| self.check_sink(sink))?;
        let secrets = || self.sinks.iter().flat_map(|sink| &sink.credentials).flat_map(|credential| &credential.secret);
        for file in &self.files {
            if let Some(secret) = secrets().find(|secret| file.volume == Volume::Secret(secret.name.clone())) {
                return Err(PolicyError::CredentialAsFile { file: file.name.clone(), secret: secret.name.clone() });
            }
        }
        Ok(())
    }

    fn check_sink(&self, sink: &Sink) -> Result<(), PolicyError> {
        let name = || sink.name.clone();
        for source in sink.receives.sources.iter().filter(|source| **source != sink.source()) {
            let unknown = || PolicyError::UnknownSource { sink: name(), unknown: source.clone() };
            match source {
                Source::Argument(_) => {}
                Source::File(file) => _ = self.files.iter().find(|other| other.name == *file).ok_or_else(unknown)?,
                Source::Sink(other) => {
                    let other = self.sink(other).ok_or_else(unknown)?;
                    if other.one_way {
                        return Err(PolicyError::OneWaySource { sink: name(), other: other.name.clone() });
                    }
                    let arguments =
                        (other.receives.all_arguments && !sink.receives.all_arguments).then(|| "arguments".into());
                    let named = other.receives.sources.iter().find(|source| !sink.receives.has(source));
                    if let Some(missing) = arguments.or(named.map(Source::to_string)) {
                        return Err(PolicyError::Echo { sink: name(), other: other.name.clone(), missing });
                    }
                }
            }
        }
        if let Some(unseen) =
            sink.from_arguments.iter().find(|chosen| !sink.receives.has(&Source::Argument(chosen.argument.clone())))
        {
            return Err(PolicyError::UnseenHost { sink: name(), argument: unseen.argument.clone() });
        }
        match sink.credentials.iter().find(|credential| credential.hosts.is_empty()) {
            Some(credential) => Err(PolicyError::CredentialWithoutHost { sink: name(), env: credential.env.clone() }),
            None => Ok(()),
        }
    }

    pub fn check_tool(&self, tool: &Tool) -> Result<(), Refusal> {
        let name = || tool.name.clone();
        if !self.tools.allows(&tool.name) {
            return Err(Refusal::NotAllowed(name()));
        }
        let sinks = self.sinks_of(&tool.name);
        for (index, sink) in sinks.iter().enumerate() {
            for other in &sinks[..index] {
                let mut shared =
                    sink.endpoints.iter().flat_map(|own| other.endpoints.iter().filter_map(|theirs| own.and(theirs)));
                if let Some(shared) = shared.next() {
                    let (first, second, origin) = (other.name.clone(), sink.name.clone(), shared.origin.to_string());
                    return Err(Refusal::Overlap { tool: name(), first, second, origin });
                }
            }
            let withheld =
                tool.arguments().find(|argument| !sink.receives.has(&Source::Argument(argument.to_string())));
            if let Some(argument) = withheld.filter(|_| sink.can_write() && !sink.allow_stand_ins) {
                return Err(Refusal::StandIns { tool: name(), sink: sink.name.clone(), argument: argument.into() });
            }
        }
        Ok(())
    }

    /// Names in the policy that match nothing in the catalog, and so are probably misspelt.
    pub fn unknown_names(&self, catalog: &[Tool]) -> Vec<String> {
        let names: Vec<String> = catalog.iter().map(|tool| tool.name.clone()).collect();
        let unmatched = |pattern| format!("the pattern {pattern:?} matches none of the server's tools");
        let mut found: Vec<_> = self.tools.unmatched(&names).map(unmatched).collect();
        for sink in &self.sinks {
            found.extend(
                sink.tools.unmatched(&names).map(|pattern| format!("sink {}: {}", sink.name, unmatched(pattern))),
            );
            let received = sink.receives.sources.iter().filter_map(|source| match source {
                Source::Argument(name) => Some(name),
                _ => None,
            });
            let named: std::collections::BTreeSet<_> =
                received.chain(sink.from_arguments.iter().map(|chosen| &chosen.argument)).collect();
            let served = || catalog.iter().filter(|tool| sink.tools.allows(&tool.name));
            let unknown = named
                .into_iter()
                .filter(|name| !served().any(|tool| tool.arguments().any(|argument| argument == *name)));
            found.extend(unknown.map(|name| format!("sink {}: none of its tools has an argument {name:?}", sink.name)));
        }
        found
    }
}
