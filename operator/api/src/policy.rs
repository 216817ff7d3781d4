//! From a spec to what the broker enforces and runs.

use germline_flow::{self as flow, Filter, FromArgument, Host, Policy, PolicyError, Receives, Source, Terms, Volume};
use germline_wire::node::Process;

use crate::{Credential, Endpoint, File, GermlineToolSpec, KeyRef, Sink, duration};

impl GermlineToolSpec {
    /// `uid` is the GermlineTool's. It makes the placeholders differ between servers and stay the same across edits.
    pub fn policy(&self, uid: &str) -> Result<Policy, PolicyError> {
        let policy = Policy {
            tools: Filter::new(self.tools.clone(), self.exclude_tools.clone()),
            files: self.files.iter().filter_map(File::to_flow).collect(),
            sinks: self.sinks.iter().map(|sink| sink.to_flow(self, uid)).collect::<Result<_, _>>()?,
        };
        policy.check().map(|()| policy)
    }

    pub fn process(&self, uid: &str) -> Process {
        let credentials = self.sinks.iter().flat_map(|sink| &sink.credentials);
        let placeholders = credentials.map(|credential| (credential.env.clone(), credential.placeholder(uid)));
        Process {
            command: self.command.clone(),
            args: self.args.clone(),
            env: placeholders.chain(self.env.iter().map(|var| (var.name.clone(), var.value.clone()))).collect(),
            working_dir: self.working_dir.clone(),
            mount_points: self.files.iter().filter_map(File::to_flow).map(|file| file.mount_path).collect(),
            startup_timeout: duration(&self.startup.timeout),
        }
    }
}

impl File {
    fn to_flow(&self) -> Option<flow::File> {
        let volume = (self.config_map.as_ref().map(|map| Volume::ConfigMap(map.name.clone())))
            .or(self.secret.as_ref().map(|secret| Volume::Secret(secret.secret_name.clone())))
            .or(self.persistent_volume_claim.as_ref().map(|claim| Volume::Claim(claim.claim_name.clone())))?;
        Some(flow::File { name: self.name.clone(), mount_path: self.mount_path.trim_end_matches('/').into(), volume })
    }
}

impl Sink {
    fn to_flow(&self, spec: &GermlineToolSpec, uid: &str) -> Result<flow::Sink, PolicyError> {
        let syntax = |problem: String| PolicyError::Syntax { sink: self.name.clone(), problem };
        let mut sink = flow::Sink {
            name: self.name.clone(),
            tools: Filter::new(self.tools.clone(), self.exclude_tools.clone()),
            receives: self.receives(spec).map_err(syntax)?,
            one_way: self.one_way,
            allow_stand_ins: self.allow_stand_ins,
            ..flow::Sink::default()
        };
        for endpoint in &self.endpoints {
            let terms = endpoint.terms().map_err(syntax)?;
            match (&endpoint.url, endpoint.from_argument.clone()) {
                (Some(url), None) => {
                    let refuse = |problem| PolicyError::Endpoint { sink: self.name.clone(), url: url.clone(), problem };
                    let mut endpoint = flow::Endpoint::parse(url).map_err(refuse)?;
                    endpoint.terms = terms;
                    sink.endpoints.push(endpoint);
                }
                (None, Some(argument)) => sink.from_arguments.push(FromArgument { argument, terms }),
                _ => return Err(syntax("an endpoint needs exactly one of url and fromArgument".into())),
            }
        }
        let hosts: Vec<Host> = sink.endpoints.iter().map(|endpoint| endpoint.origin.host.clone()).collect();
        for credential in &self.credentials {
            sink.credentials.push(credential.to_flow(&self.name, &hosts, uid)?);
        }
        Ok(sink)
    }

    fn receives(&self, spec: &GermlineToolSpec) -> Result<Receives, String> {
        let mut receives = Receives { all_arguments: false, sources: [Source::Sink(self.name.clone())].into() };
        for entry in &self.receives {
            match entry.as_str() {
                "arguments" => receives.all_arguments = true,
                "all" => {
                    receives.all_arguments = true;
                    receives.sources.extend(spec.files.iter().map(|file| Source::File(file.name.clone())));
                    let sinks = spec.sinks.iter().filter(|sink| !sink.one_way);
                    receives.sources.extend(sinks.map(|sink| Source::Sink(sink.name.clone())));
                }
                named => _ = receives.sources.insert(named.parse()?),
            }
        }
        Ok(receives)
    }
}

impl Endpoint {
    fn terms(&self) -> Result<Terms, String> {
        let cidr = |text: &String| {
            text.parse().map(|net: ipnet::IpNet| net.trunc()).map_err(|_| format!("{text:?} is not a CIDR"))
        };
        Ok(Terms {
            methods: self
                .methods
                .as_ref()
                .map(|methods| methods.iter().map(|method| method.to_ascii_uppercase()).collect()),
            follow: self.redirects.as_deref() == Some("Follow"),
            cidrs: self.cidrs.iter().map(cidr).collect::<Result<_, _>>()?,
            ca_bundle: self.ca_bundle.as_ref().map(|bundle| bundle.config_map_key_ref.to_flow()),
        })
    }
}

impl Credential {
    fn to_flow(&self, sink: &str, all_hosts: &[Host], uid: &str) -> Result<flow::Credential, PolicyError> {
        let host = |text: &String| {
            let host = Host::pattern(text).ok().filter(|host| all_hosts.iter().any(|own| own.covers(host)));
            host.ok_or_else(|| PolicyError::CredentialHost {
                sink: sink.into(),
                env: self.env.clone(),
                host: text.clone(),
            })
        };
        Ok(flow::Credential {
            secret: Some(self.secret_key_ref.to_flow()),
            env: self.env.clone(),
            placeholder: self.placeholder(uid),
            header: self.inject.header.as_deref().unwrap_or("authorization").to_ascii_lowercase(),
            hosts: self.hosts.as_ref().map_or(Ok(all_hosts.to_vec()), |hosts| hosts.iter().map(host).collect())?,
        })
    }

    fn placeholder(&self, uid: &str) -> String {
        format!("{}germline{}", self.placeholder_prefix, &germline_wire::digest(&(uid, &self.env))[..32])
    }
}

impl KeyRef {
    fn to_flow(&self) -> flow::KeyRef {
        flow::KeyRef { name: self.name.clone(), key: self.key.clone() }
    }
}
