//! Converts a GermlineTool's spec to the data-flow policy that the broker enforces.

use germline_flow::rules::RuleSet;
use germline_flow::{
    self as flow, Delivery, EndpointOptions, Filter, FromArgument, Host, Input, Policy, PolicyError, Receives, Scheme,
    SinkVolume, Source, Volume,
};

use crate::process::path;
use crate::{CredentialSpec, EndpointSpec, FileSpec, GermlineToolSpec, Inject, KeySelector, SinkSpec};

/// The sink name under which `startup.endpoints` are checked. It is not a valid name for a real sink.
const STARTUP: &str = "(startup)";

impl GermlineToolSpec {
    /// Builds and checks the policy. `uid` is the GermlineTool's UID, from which its placeholders are derived.
    pub fn policy(&self, uid: &str) -> Result<Policy, PolicyError> {
        let startup =
            SinkSpec { name: STARTUP.into(), endpoints: self.startup.endpoints.clone(), ..SinkSpec::default() };
        let policy = Policy {
            tools: Filter::new(self.tools.clone(), self.exclude_tools.clone()),
            files: self.files.iter().filter_map(FileSpec::to_flow).collect(),
            sinks: self.sinks.iter().map(|sink| sink.to_flow(self, uid)).collect::<Result<_, _>>()?,
            input: Input::ALL.into_iter().filter(|kind| self.input.iter().any(|name| name == kind.name())).collect(),
            startup: (!startup.endpoints.is_empty()).then(|| startup.to_flow(self, uid)).transpose()?,
            single_copy_field: self.single_copy_field().map(Into::into),
        };
        self.check_paths()?;
        policy.check().map(|()| policy)
    }

    fn single_copy_field(&self) -> Option<&'static str> {
        self.startup.sink.as_ref().map(|_| "startup.sink").or(self.keep().map(|_| "isolation: Caller"))
    }
}

impl FileSpec {
    fn to_flow(&self) -> Option<flow::File> {
        let volume = (self.config_map.as_ref().map(|map| Volume::ConfigMap(map.name.clone())))
            .or(self.secret.as_ref().map(|secret| Volume::Secret(secret.secret_name.clone())))
            .or(self.persistent_volume_claim.as_ref().map(|claim| Volume::Claim(claim.claim_name.clone())))?;
        Some(flow::File { name: self.name.clone(), mount_path: path(&self.mount_path), volume })
    }
}

impl SinkSpec {
    fn to_flow(&self, spec: &GermlineToolSpec, uid: &str) -> Result<flow::Sink, PolicyError> {
        let syntax = |problem: String| PolicyError::Syntax { sink: self.name.clone(), problem };
        let listed = |patterns: &Option<Vec<String>>| match spec.single_copy_field() {
            Some(_) => Some(Filter::default()),
            None => patterns.clone().map(|patterns| Filter::new(Some(patterns), Vec::new())),
        };
        let store = |volume: &crate::VolumeSpec| SinkVolume {
            mount_path: path(&volume.mount_path),
            claim: volume.persistent_volume_claim.claim_name.clone(),
            sub_path: volume.sub_path.clone(),
            read_only: volume.read_only,
        };
        let mut sink = flow::Sink {
            prompts: listed(&self.prompts),
            resources: listed(&self.resources),
            volumes: self.volumes.iter().map(store).collect(),
            name: self.name.clone(),
            tools: Filter::new(self.tools.clone(), self.exclude_tools.clone()),
            receives: self.receives(spec).map_err(syntax)?,
            one_way: self.one_way,
            allow_stand_ins: self.allow_stand_ins,
            requests: self.rules().map_err(syntax)?,
            ..flow::Sink::default()
        };
        sink.max_concurrent = self.max_concurrent.or(sink.has_writable_volume().then_some(1));
        for endpoint in &self.endpoints {
            let options = endpoint.options().map_err(syntax)?;
            match (&endpoint.url, endpoint.from_argument.clone()) {
                (Some(url), None) => {
                    let refuse = |problem| PolicyError::Endpoint { sink: self.name.clone(), url: url.clone(), problem };
                    let mut endpoint = flow::Endpoint::parse(url).map_err(refuse)?;
                    if endpoint.origin.scheme == Scheme::Tcp && options != EndpointOptions::default() {
                        return Err(syntax(format!(
                            "{url} is not read, so methods, redirects and caBundle cannot apply to it"
                        )));
                    }
                    endpoint.options = options;
                    sink.endpoints.push(endpoint);
                }
                (None, Some(argument)) => sink.from_arguments.push(FromArgument { argument, options }),
                _ => return Err(syntax("an endpoint needs exactly one of url and fromArgument".into())),
            }
        }
        let origins =
            sink.endpoints.iter().map(|endpoint| &endpoint.origin).filter(|origin| origin.scheme != Scheme::Tcp);
        let hosts: Vec<Host> = origins.map(|origin| origin.host.clone()).collect();
        for credential in &self.credentials {
            sink.credentials.push(credential.to_flow(&self.name, &hosts, uid)?);
        }
        Ok(sink)
    }

    fn rules(&self) -> Result<RuleSet, String> {
        let Some(requests) = &self.requests else { return Ok(RuleSet::default()) };
        let mut names = std::collections::BTreeSet::new();
        if let Some(name) = requests.iter().filter_map(|rule| rule.name.as_ref()).find(|name| !names.insert(*name)) {
            return Err(format!("two rules have the name {name}"));
        }
        let rules = requests.iter().enumerate().map(|(index, rule)| rule.to_flow(index));
        Ok(RuleSet::new(Some(rules.collect::<Result<_, _>>()?)))
    }

    fn receives(&self, spec: &GermlineToolSpec) -> Result<Receives, String> {
        let mut receives = Receives { all_arguments: false, sources: [Source::Sink(self.name.clone())].into() };
        for entry in &self.receives {
            match entry.as_str() {
                "arguments" => receives.all_arguments = true,
                "all" => {
                    receives.all_arguments = true;
                    receives.sources.extend(spec.files.iter().map(|file| Source::File(file.name.clone())));
                    receives.sources.extend((!spec.input.is_empty()).then_some(Source::Input));
                    let sinks = spec.sinks.iter().filter(|sink| !sink.one_way);
                    receives.sources.extend(sinks.map(|sink| Source::Sink(sink.name.clone())));
                }
                "input" if !self.receives.iter().any(|entry| entry == "all") => {
                    return Err(
                        "an answer can repeat what the question held, so a sink may receive input only with all".into(),
                    );
                }
                named => _ = receives.sources.insert(named.parse()?),
            }
        }
        Ok(receives)
    }
}

impl EndpointSpec {
    fn options(&self) -> Result<EndpointOptions, String> {
        let cidr = |text: &String| {
            text.parse().map(|net: ipnet::IpNet| net.trunc()).map_err(|_| format!("{text:?} is not a CIDR"))
        };
        Ok(EndpointOptions {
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

impl CredentialSpec {
    fn to_flow(&self, sink: &str, all_hosts: &[Host], uid: &str) -> Result<flow::Credential, PolicyError> {
        let host = |text: &String| {
            let host = Host::pattern(text).ok().filter(|host| all_hosts.iter().any(|own| own.covers(host)));
            host.ok_or_else(|| PolicyError::CredentialHost {
                sink: sink.into(),
                env: self.name().into(),
                host: text.clone(),
            })
        };
        let delivery = match self.inject.clone().unwrap_or_default() {
            _ if self.delivery.as_deref() == Some("Plain") => Delivery::Plain,
            Inject { query: Some(name), .. } => Delivery::Query(name),
            Inject { form: Some(name), .. } => Delivery::Form(name),
            Inject { header, .. } => {
                Delivery::Header(header.as_deref().unwrap_or("authorization").to_ascii_lowercase())
            }
        };
        Ok(flow::Credential {
            secret: Some(self.secret_key_ref.to_flow()),
            name: self.name().into(),
            placeholder: self.placeholder(uid),
            delivery,
            hosts: self.hosts.as_ref().map_or(Ok(all_hosts.to_vec()), |hosts| hosts.iter().map(host).collect())?,
        })
    }
}

impl KeySelector {
    fn to_flow(&self) -> flow::KeyRef {
        flow::KeyRef { name: self.name.clone(), key: self.key.clone() }
    }
}
