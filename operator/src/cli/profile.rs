//! `germline profile`: the ready-made GermlineTools in `profiles/`, which are built into this program.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use germline_api::{CaBundle, GermlineTool, GermlineToolSpec, KeySelector};
use germline_flow::Endpoint;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::gateway::Cluster;
use super::import::packages::RegistryOptions;
use super::{print, printable, readiness, yaml};

macro_rules! profiles {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../profiles/", $name, ".yaml")))),*] };
}

const PROFILES: [(&str, &str); 11] = profiles!(
    "github",
    "gitlab",
    "google-maps",
    "grafana",
    "hubspot",
    "jira",
    "linear",
    "notion",
    "resend",
    "slack",
    "stripe"
);
const FIELD_MANAGER: &str = "germline-profile";
/// Names the profile that a GermlineTool was installed from.
const ANNOTATION: &str = "germline.dev/profile";

#[derive(clap::Subcommand)]
pub enum ProfileCommand {
    /// List the profiles, with the variables that each needs.
    List,
    /// Print a profile's GermlineTool, to review it or to keep it in Git. Needs no cluster.
    Show(ProfileOptions),
    /// Create a profile's GermlineTool and wait until it is ready. Its Secret is made from your environment variables.
    Install {
        #[command(flatten)]
        profile: ProfileOptions,
        #[command(flatten)]
        cluster: Cluster,
    },
}

#[derive(clap::Args)]
pub struct ProfileOptions {
    /// The name of the profile.
    profile: String,
    /// The name of the GermlineTool and of its Secret. Defaults to the profile's.
    #[arg(long)]
    name: Option<String>,
    #[arg(short, long)]
    namespace: Option<String>,
    /// A setting such as your site's URL (repeatable). Defaults to the environment variable of that name.
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// Another image that has `npx` or `uvx`, such as a mirror's.
    #[arg(long)]
    image: Option<String>,
    /// A ConfigMap whose key ca.crt has the CAs of the API and the package registry, in place of the public CAs.
    #[arg(long, value_name = "CONFIGMAP")]
    ca_bundle: Option<String>,
    #[command(flatten)]
    packages: RegistryOptions,
}

struct Profile {
    /// The first is the description.
    comments: Vec<String>,
    spec: GermlineToolSpec,
}

impl Profile {
    fn named(name: &str) -> Result<Self> {
        let Some((_, text)) = PROFILES.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)) else {
            bail!("there is no profile {name:?}; the profiles are: {}", super::list(PROFILES.map(|(name, _)| name), ""))
        };
        let object: Value = serde_saphyr::from_str(text)?;
        let comments = text.lines().take_while(|line| line.starts_with('#')).map(String::from).collect();
        Ok(Self { comments, spec: super::plan::files::spec(&object["spec"])? })
    }

    /// The variables whose values in the profile are only examples.
    fn settings(&self) -> Vec<String> {
        let examples = self.spec.env.iter().filter(|variable| variable.value.to_ascii_lowercase().contains("example"));
        examples.map(|variable| variable.name.clone()).collect()
    }

    fn credentials(&self) -> impl Iterator<Item = &str> {
        self.spec.sinks.iter().flat_map(|sink| &sink.credentials).map(|credential| credential.name())
    }

    /// If the old value is the URL of an endpoint, the endpoints and the rules move to the new one. If it is an example that
    /// the server sends, such as a team's id, the rules get the new one. So do the comments.
    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        ensure!(
            self.credentials().all(|own| own != name),
            "{name} is a secret, so export it, and do not pass it with --env"
        );
        let known = super::list(self.spec.env.iter().map(|variable| &variable.name), "none");
        let variable = self.spec.env.iter_mut().find(|variable| variable.name == name);
        let variable = variable.with_context(|| format!("the profile has no setting {name}; it has: {known}"))?;
        let value = if variable.value.contains("://") { value.trim().trim_end_matches('/') } else { value.trim() };
        let old = std::mem::replace(&mut variable.value, value.replace('$', "$$"));
        if old.to_ascii_lowercase().contains("example") {
            let bare = |text: &str| printable(text.split_once("://").map_or(text, |(_, rest)| rest)).replace('\n', " ");
            self.comments.iter_mut().for_each(|line| *line = line.replace(&bare(&old), &bare(value)));
        }
        if !old.contains("://") && old.to_ascii_lowercase().contains("example") {
            let quoted = json!(value).to_string();
            for rule in self.spec.sinks.iter_mut().flat_map(|sink| &mut sink.requests).flatten() {
                *rule = serde_json::from_str(&json!(rule).to_string().replace(&old, &quoted[1..quoted.len() - 1]))?;
            }
        }
        let is_moved =
            |url: &Option<String>| old.contains("://") && url.as_ref().is_some_and(|url| url.starts_with(&old));
        for sink in self.spec.sinks.iter_mut().filter(|sink| sink.endpoints.iter().any(|own| is_moved(&own.url))) {
            let site = Endpoint::parse(value).ok().with_context(|| format!("{name} must be a URL such as {old}"))?;
            sink.endpoints.iter_mut().flat_map(|own| &mut own.url).for_each(|url| *url = url.replacen(&old, value, 1));
            sink.requests.iter_mut().flatten().for_each(|rule| rule.path.insert_str(0, &site.prefix()));
        }
        Ok(())
    }
}

impl ProfileOptions {
    /// Also returns the settings that still have their example values.
    async fn resolve(&self) -> Result<(Profile, Value, Vec<String>)> {
        let mut profile = Profile::named(&self.profile)?;
        let name = self.name.clone().unwrap_or(self.profile.to_ascii_lowercase());
        let from_environment = |name: String| Some((name.clone(), variable(&name)?));
        let mut values: BTreeMap<_, _> = profile.settings().into_iter().filter_map(from_environment).collect();
        for word in &self.env {
            let (name, value) = word.split_once('=').context("--env takes NAME=VALUE")?;
            values.insert(name.into(), value.into());
        }
        let unset = profile.settings().into_iter().filter(|name| !values.contains_key(name)).collect();
        values.iter().try_for_each(|(name, value)| profile.set(name, value))?;

        let spec = &mut profile.spec;
        self.packages.equip(spec).await?;
        spec.image = self.image.clone().unwrap_or(spec.image.clone());
        for credential in spec.sinks.iter_mut().flat_map(|sink| &mut sink.credentials) {
            credential.secret_key_ref.iter_mut().for_each(|key| key.name.clone_from(&name));
        }
        for endpoint in spec.sinks.iter_mut().flat_map(|sink| &mut sink.endpoints).chain(&mut spec.startup.endpoints) {
            let key = |name: &String| KeySelector { name: name.clone(), key: "ca.crt".into() };
            endpoint.ca_bundle = self.ca_bundle.as_ref().map(|name| CaBundle { config_map_key_ref: key(name) });
        }
        spec.policy("")?;
        let object = yaml::germline_tool(&name, self.namespace.as_deref(), spec);
        Ok((profile, object, unset))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub async fn run(command: ProfileCommand) -> Result<()> {
    match command {
        ProfileCommand::List => PROFILES.iter().try_for_each(|(name, _)| {
            let profile = Profile::named(name)?;
            let needs = super::list(profile.credentials().map(String::from).chain(profile.settings()), "");
            print(&format!("{name:12}{}\n{:13}needs {needs}\n", profile.comments[0].trim_start_matches('#'), ""))
        }),
        ProfileCommand::Show(options) => {
            let (profile, object, unset) = options.resolve().await?;
            unset.iter().for_each(|name| eprintln!("warning: {name} has an example value; set it with --env"));
            print(&format!("{}\n{}", profile.comments.join("\n"), yaml::to_string(&object)?))
        }
        ProfileCommand::Install { profile, cluster } => install(&profile, cluster.client().await?).await,
    }
}

fn is_managed(object: &impl ResourceExt) -> bool {
    object.managed_fields().iter().any(|entry| entry.manager.as_deref() == Some(FIELD_MANAGER))
}

async fn install(options: &ProfileOptions, client: Client) -> Result<()> {
    let (profile, mut object, unset) = options.resolve().await?;
    ensure!(unset.is_empty(), "set {} with --env NAME=VALUE, or in your environment", unset.join(" and "));
    let source = options.profile.to_ascii_lowercase();
    object["metadata"]["annotations"][ANNOTATION] = json!(source);
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let namespace = options.namespace.as_deref().unwrap_or(client.default_namespace());
    let (secrets, servers) = (
        Api::<Secret>::namespaced(client.clone(), namespace),
        Api::<GermlineTool>::namespaced(client.clone(), namespace),
    );
    // Applying would merge the two, and leave the other's sinks open.
    let is_ours = |server: GermlineTool| {
        is_managed(&server) && server.annotations().get(ANNOTATION).is_none_or(|own| *own == source)
    };
    ensure!(
        servers.get_opt(name).await?.is_none_or(is_ours),
        "{namespace}/{name} exists and was not installed from this profile; delete it, or choose another --name"
    );
    // Not forced, so that it fails rather than overwrite what someone else has set.
    let apply = PatchParams::apply(FIELD_MANAGER);
    let failure = || format!("cannot apply {namespace}/{name}");
    servers.patch(name, &apply.clone().dry_run(), &Patch::Apply(&object)).await.with_context(failure)?;

    let values: BTreeMap<_, _> = profile.credentials().filter_map(|name| Some((name, variable(name)?))).collect();
    if values.len() == profile.credentials().count() {
        let taken = format!(
            "the Secret {namespace}/{name} exists with other values; delete it, unset {} to use it, or choose another --name",
            super::list(profile.credentials(), "")
        );
        // Values that were applied as `stringData` would be replaced with no conflict.
        let others = secrets.get_opt(name).await?.filter(|secret| !is_managed(secret)).and_then(|secret| secret.data);
        let differs = |(key, old): (&String, &ByteString)| {
            values.get(key.as_str()).is_some_and(|new| new.trim().as_bytes() != old.0)
        };
        ensure!(!others.iter().flatten().any(differs), taken);
        let data: Value = values.iter().map(|(key, value)| (*key, json!(ByteString(value.trim().into())))).collect();
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data});
        match secrets.patch(name, &apply, &Patch::Apply(secret)).await {
            Err(kube::Error::Api(status)) if status.code == 409 => bail!(taken),
            // A webhook's message may quote the object.
            Err(kube::Error::Api(status)) => bail!("cannot write the Secret {name}: {} {}", status.code, status.reason),
            written => drop(written?),
        }
    } else if secrets.get_metadata_opt(name).await?.is_none() {
        let keys = super::list(profile.credentials(), "");
        bail!("set {keys} in your environment, or create the Secret {namespace}/{name} with that key")
    }

    let server = servers.patch(name, &apply, &Patch::Apply(&object)).await.with_context(failure)?;
    eprintln!("Waiting for {namespace}/{name}, which downloads its package...");
    let status = readiness::wait(&servers, server).await?;
    ensure!(status.holds(germline_api::READY), "{namespace}/{name} is not ready: {}", readiness::why(&status));
    print(&format!("{namespace}/{name} is ready at {}\n", status.url.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_profile_is_valid_and_has_rules_for_all_its_tools() {
        assert_eq!(
            std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../profiles")).unwrap().count(),
            PROFILES.len()
        );
        for (name, _) in PROFILES {
            let spec = Profile::named(name).unwrap().spec;
            let policy = spec.policy("").unwrap();
            for tool in spec.tools.as_ref().unwrap() {
                let tool = germline_flow::Tool::new(tool, &Value::Null);
                let sinks = policy.sinks_of(&tool);
                assert!(
                    !sinks.is_empty()
                        && sinks.iter().all(|sink| sink.requests.for_tool(Some(&tool)).rules().count() > 0)
                );
            }
        }
    }

    #[test]
    fn a_sites_url_moves_the_endpoints_and_the_rules() {
        let mut profile = Profile::named("grafana").unwrap();
        assert_eq!(profile.settings(), ["GRAFANA_URL"]);
        profile.set("GRAFANA_URL", "http://ops.corp:3000/grafana/").unwrap();
        let sink = &profile.spec.policy("").unwrap().sinks[0];
        assert!(sink.endpoints.iter().all(|own| own.origin.to_string() == "http://ops.corp:3000"));
        assert!(sink.requests.rules().all(|rule| rule.source.path.starts_with("/grafana/api")));
        let comments = profile.comments.join("\n");
        assert!(comments.contains("is sent to ops.corp:3000") && !comments.contains("example"), "{comments}");
        assert!(profile.set("GRAFANA_URL", "ops.corp").is_err() && profile.set("OTHER", "").is_err());
    }
}
