//! The server that `germline learn` studies: an image, an `npx` or `uvx` line, or an existing spec with changes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use germline_api::{CaBundle, CredentialSpec, EndpointSpec, EnvVar, GermlineToolSpec, KeySelector, SinkSpec};
use germline_flow::Origin;
use germline_learn::Examples;
use serde_json::json;

use crate::cli::gateway::{ConnectionOptions, GatewayClient};
use crate::cli::import::packages::RegistryOptions;
use crate::cli::import::unique_name;
use crate::cli::plan::files;

/// The host of a credential whose hosts are still to be learned.
pub const NO_HOST: &str = "learn.invalid";

#[derive(clap::Args)]
pub struct SubjectOptions {
    /// The server's command. With `npx` or `uvx`, no --image is needed.
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
    /// The server's image. With --server or --file, it shows what that new version asks for.
    #[arg(long)]
    image: Option<String>,
    /// Start from this server, as NAMESPACE/NAME.
    #[arg(long, conflicts_with = "file")]
    server: Option<String>,
    /// Start from the GermlineTool in this file, or - for stdin.
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// The name of the GermlineTool that is printed, and of its Secret.
    #[arg(long)]
    name: Option<String>,
    /// An environment variable that is not secret (repeatable).
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A variable that holds a token (repeatable). The server gets a fake one, which starts with PREFIX.
    #[arg(long, value_name = "NAME[=PREFIX]")]
    credential: Vec<String>,
    /// A ConfigMap whose key ca.crt has the CAs of the package registry, in place of the public CAs.
    #[arg(long, value_name = "CONFIGMAP")]
    ca_bundle: Option<String>,
    #[command(flatten)]
    packages: RegistryOptions,
}

pub struct LearnSubject {
    pub name: String,
    pub namespace: Option<String>,
    pub spec: GermlineToolSpec,
    pub has_sinks: bool,
    /// Set if `spec` is that of a server in the cluster.
    pub running: Option<GatewayClient>,
    /// From the command line.
    new_credentials: Vec<CredentialSpec>,
}

impl SubjectOptions {
    pub async fn resolve(&self, gateway: &ConnectionOptions) -> Result<LearnSubject> {
        let (mut running, mut namespace) = (None, None);
        let (name, original) = match (&self.server, &self.file) {
            (Some(id), _) => {
                let object = running.insert(GatewayClient::connect(gateway, id).await?).object().await?;
                namespace = object.metadata.namespace;
                (object.metadata.name, object.spec)
            }
            (_, Some(path)) => {
                let [object] = &files::servers(path)?[..] else {
                    bail!("{} holds several GermlineTools", path.display())
                };
                namespace = object["metadata"]["namespace"].as_str().map(Into::into);
                (object["metadata"]["name"].as_str().map(Into::into), files::spec(&object["spec"])?)
            }
            _ => (None, serde_json::from_value(json!({"image": ""}))?),
        };
        let mut spec = original.clone();
        self.apply(&mut spec).await?;
        let name = self.name.clone().or(name).unwrap_or_else(|| default_name(&spec));
        let credential = |word: &String| {
            let (variable, prefix) = word.split_once('=').unwrap_or((word, ""));
            ensure!(prefix.len() <= 16, "--credential {variable}= takes the prefix of the token, and not the token");
            let secret_key_ref = KeySelector { name: name.clone(), key: variable.into() };
            Ok(serde_json::from_value(
                json!({"secretKeyRef": secret_key_ref, "env": variable, "placeholderPrefix": prefix}),
            )?)
        };
        let new_credentials: Vec<_> = self.credential.iter().map(credential).collect::<Result<_>>()?;
        Ok(LearnSubject {
            running: running.filter(|_| spec == original && new_credentials.is_empty()),
            has_sinks: !spec.sinks.is_empty(),
            name,
            namespace,
            spec,
            new_credentials,
        })
    }

    async fn apply(&self, spec: &mut GermlineToolSpec) -> Result<()> {
        for word in &self.env {
            let (name, value) = word.split_once('=').context("--env takes NAME=VALUE")?;
            spec.env.retain(|other| other.name != name);
            spec.env.push(EnvVar { name: name.into(), value: value.replace('$', "$$") });
        }
        // Users also quote the whole line.
        let words = match &self.command[..] {
            [line] => shlex::split(line).context("the command has an unclosed quote")?,
            words => words.into(),
        };
        if let Some((program, args)) = words.split_first() {
            (spec.command, spec.args) =
                (vec![program.clone()], args.iter().map(|word| word.replace('$', "$$")).collect());
            if spec.image.is_empty() {
                spec.image = self.packages.equip(spec).await?.unwrap_or_default();
            }
        }
        for (name, endpoint) in self.ca_bundle.iter().cycle().zip(&mut spec.startup.endpoints) {
            let config_map_key_ref = KeySelector { name: name.clone(), key: "ca.crt".into() };
            endpoint.ca_bundle = Some(CaBundle { config_map_key_ref });
        }
        spec.image = self.image.clone().unwrap_or(spec.image.clone());
        ensure!(!spec.image.is_empty(), "name the server: --image, --server, --file, or an npx or uvx line after --");
        Ok(())
    }
}

/// From the name of the package, of a program that takes no arguments, or of the image.
fn default_name(spec: &GermlineToolSpec) -> String {
    let is_launcher = spec.command.first().is_some_and(|program| program == "npx" || program == "uvx");
    let source = spec.args.iter().find(|word| is_launcher && !word.starts_with('-'));
    let source = source.or(spec.command.first().filter(|_| spec.args.is_empty())).unwrap_or(&spec.image);
    let last = source.rsplit('/').next().unwrap_or_default();
    unique_name(last.split(['@', ':', '=']).next().unwrap_or_default(), &mut BTreeSet::new())
}

impl LearnSubject {
    pub fn credentials(&self) -> Vec<CredentialSpec> {
        self.spec.sinks.iter().flat_map(|sink| &sink.credentials).chain(&self.new_credentials).cloned().collect()
    }

    /// The spec of a temporary server that serves every tool. A credential needs a sink, so new ones get a dummy sink.
    pub fn study_spec(&self) -> GermlineToolSpec {
        let mut spec = GermlineToolSpec { tools: None, exclude_tools: Vec::new(), ..self.spec.clone() };
        // What a server sends to `startup.sink` as it starts is not recorded, but really sent. So that may only be read.
        for sink in spec.sinks.iter_mut().filter(|sink| Some(&sink.name) == self.spec.startup.sink.as_ref()) {
            sink.requests = None;
            for endpoint in &mut sink.endpoints {
                match endpoint.url.as_ref().is_some_and(|url| url.starts_with("tcp:") || url.starts_with("mongodb")) {
                    true => spec.startup.sink = None,
                    false => endpoint.methods = Some(vec!["GET".into(), "HEAD".into()]),
                }
            }
        }
        let credentials = self.new_credentials.clone();
        if !credentials.is_empty() {
            spec.sinks.push(SinkSpec {
                name: SinkSpec::name_for("learn", &spec.sinks),
                receives: vec!["all".into()],
                endpoints: vec![EndpointSpec { url: Some(format!("https://{NO_HOST}")), ..EndpointSpec::default() }],
                requests: Some(Vec::new()),
                credentials,
                ..SinkSpec::default()
            });
        }
        spec
    }

    /// The ports of the URLs in the spec and in the examples.
    pub fn ports(&self, examples: &Examples) -> Vec<u16> {
        let arguments = examples.calls.iter().map(|call| &call.arguments);
        let text = json!([self.spec.env, self.spec.args, arguments.collect::<Vec<_>>()]).to_string();
        let urls = text.split(['"', '=', ' ']).filter(|word| word.contains("://"));
        urls.filter_map(Origin::of).map(|origin| origin.port).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
