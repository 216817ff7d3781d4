//! From a spec to what the broker enforces and runs.

use germline_flow::{self as flow, Filter, Host, Policy, PolicyError};
use germline_wire::node::Process;

use crate::{Credential, Endpoint, GermlineToolSpec, KeyRef, Sink, duration};

impl GermlineToolSpec {
    /// `uid` is the GermlineTool's. It makes the placeholders differ between servers and stay the same across edits.
    pub fn policy(&self, uid: &str) -> Result<Policy, PolicyError> {
        Ok(Policy {
            tools: Filter::new(self.tools.clone(), self.exclude_tools.clone()),
            sinks: self.sinks.iter().map(|sink| sink.to_flow(uid)).collect::<Result<_, _>>()?,
        })
    }

    pub fn process(&self, uid: &str) -> Process {
        let credentials = self.sinks.iter().flat_map(|sink| &sink.credentials);
        let placeholders = credentials.map(|credential| (credential.env.clone(), credential.placeholder(uid)));
        Process {
            command: self.command.clone(),
            args: self.args.clone(),
            env: placeholders.chain(self.env.iter().map(|var| (var.name.clone(), var.value.clone()))).collect(),
            working_dir: self.working_dir.clone(),
            startup_timeout: duration(&self.startup.timeout),
        }
    }
}

impl Sink {
    fn to_flow(&self, uid: &str) -> Result<flow::Sink, PolicyError> {
        let endpoint = |Endpoint { url, ca_bundle }: &Endpoint| {
            let mut endpoint = flow::Endpoint::parse(url).map_err(|problem| PolicyError::Endpoint {
                sink: self.name.clone(),
                url: url.clone(),
                problem,
            })?;
            endpoint.ca_bundle = ca_bundle.as_ref().map(|bundle| bundle.config_map_key_ref.to_flow());
            Ok(endpoint)
        };
        let endpoints = self.endpoints.iter().map(endpoint).collect::<Result<Vec<_>, _>>()?;
        let all_hosts: Vec<Host> = endpoints.iter().map(|endpoint| endpoint.origin.host.clone()).collect();

        let credential = |credential: &Credential| {
            let host = |text: &String| {
                Host::parse(text).ok().filter(|host| all_hosts.contains(host)).ok_or_else(|| {
                    PolicyError::CredentialHost {
                        sink: self.name.clone(),
                        env: credential.env.clone(),
                        host: text.clone(),
                    }
                })
            };
            Ok(flow::Credential {
                secret: Some(credential.secret_key_ref.to_flow()),
                env: credential.env.clone(),
                placeholder: credential.placeholder(uid),
                header: credential.inject.header.as_deref().unwrap_or("authorization").to_ascii_lowercase(),
                hosts: match &credential.hosts {
                    Some(hosts) => hosts.iter().map(host).collect::<Result<_, _>>()?,
                    None => all_hosts.clone(),
                },
            })
        };
        let credentials = self.credentials.iter().map(credential).collect::<Result<_, _>>()?;
        Ok(flow::Sink { name: self.name.clone(), endpoints, credentials })
    }
}

impl Credential {
    fn placeholder(&self, uid: &str) -> String {
        format!("{}germline{}", self.placeholder_prefix, &germline_wire::digest(&(uid, &self.env))[..32])
    }
}

impl KeyRef {
    fn to_flow(&self) -> flow::KeyRef {
        flow::KeyRef { name: self.name.clone(), key: self.key.clone() }
    }
}
