//! A server's policy.

use serde::{Deserialize, Serialize};

use crate::{Endpoint, Filter, Host, UrlError};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub tools: Filter,
    /// At most one, which receives everything.
    pub sinks: Vec<Sink>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sink {
    pub name: String,
    pub endpoints: Vec<Endpoint>,
    pub credentials: Vec<Credential>,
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

/// The copy that a call gets.
#[derive(Debug, PartialEq)]
pub struct Plan<'a> {
    pub sink: Option<&'a Sink>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PolicyError {
    #[error("sink {sink}: the endpoint {url:?} {problem}")]
    Endpoint { sink: String, url: String, problem: UrlError },
    #[error("sink {sink}: credential {env} is for the host {host:?}, which is not among the sink's endpoints")]
    CredentialHost { sink: String, env: String, host: String },
}

impl Policy {
    /// Gives nothing if the policy does not allow the tool.
    pub fn plan(&self, tool: &str) -> Option<Plan<'_>> {
        self.tools.allows(tool).then(|| Plan { sink: self.sinks.first() })
    }

    /// The sinks for which plans need copies; `None` stands for copies with no sink.
    pub fn pools(&self) -> Vec<Option<&Sink>> {
        vec![self.sinks.first()]
    }

    /// What an outdated germline may still do: only what both its own policy and the newer one allow. An edit that
    /// replaces the code and grants it more must not grant that to the code it replaces.
    pub fn narrowed_to(&self, newer: &Self) -> Self {
        let narrow = |old: &Sink| Some(old.narrowed_to(newer.sinks.iter().find(|new| new.name == old.name)?));
        Self { tools: self.tools.and(&newer.tools), sinks: self.sinks.iter().filter_map(narrow).collect() }
    }
}

impl Sink {
    fn narrowed_to(&self, newer: &Self) -> Self {
        let endpoints = self.endpoints.iter().flat_map(|old| newer.endpoints.iter().filter_map(|new| old.and(new)));
        let kept = self.credentials.iter().filter_map(|old| {
            let new = newer.credentials.iter().find(|new| new.secret == old.secret && new.header == old.header)?;
            let hosts = old.hosts.iter().filter(|host| new.hosts.contains(host)).cloned().collect();
            Some(Credential { hosts, ..old.clone() })
        });
        // A credential also forbids: no other token may stand in its header.
        let guards =
            self.credentials.iter().chain(&newer.credentials).map(|any| Credential { secret: None, ..any.clone() });
        let credentials = kept.chain(guards);
        Self { name: self.name.clone(), endpoints: endpoints.collect(), credentials: credentials.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(urls: &[&str], secrets: &[&str]) -> Policy {
        let endpoints: Vec<_> = urls.iter().map(|url| Endpoint::parse(url).unwrap()).collect();
        let credential = |name: &&str| Credential {
            secret: Some(KeyRef { name: name.to_string(), key: "token".into() }),
            env: "TOKEN".into(),
            placeholder: "placeholder".into(),
            header: "authorization".into(),
            hosts: vec![Host::Name("a.example".into())],
        };
        let sink = Sink { name: "api".into(), endpoints, credentials: secrets.iter().map(credential).collect() };
        Policy { tools: Filter::default(), sinks: vec![sink] }
    }

    #[test]
    fn an_outdated_germline_loses_at_once_and_gains_nothing() {
        let old = policy(&["https://a.example", "https://b.example/v1", "https://gone.example"], &["kept", "gone"]);
        let new = policy(&["https://a.example/v2", "https://b.example", "https://new.example"], &["kept", "new"]);
        let mut narrowed = old.narrowed_to(&new);
        assert_eq!(narrowed.sinks[0].credentials.extract_if(.., |guard| guard.secret.is_none()).count(), 4);
        assert_eq!(narrowed, policy(&["https://a.example/v2", "https://b.example/v1"], &["kept"]));
        assert_eq!(old.narrowed_to(&Policy::default()).sinks, []);
        assert_eq!(Policy::default().narrowed_to(&new).sinks, []);
    }
}
