//! `germline grant`: lets one person, group or service account call one server, with a Role and a RoleBinding.

use anyhow::{Context, Result, ensure};
use germline_api::GermlineTool;
use germline_flow::CallerSource;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams};

use super::gateway::{Cluster, ConnectionOptions, GatewayClient, split};
use super::{list, print, printable};

const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(clap::Args)]
pub struct GrantOptions {
    /// The server, as NAMESPACE/NAME.
    server: String,
    #[command(flatten)]
    to: Grantee,
    /// Allow only this tool (repeatable). The list replaces that of an earlier grant. The default is the whole server.
    #[arg(long = "tool", value_name = "TOOL", value_delimiter = ',', conflicts_with = "revoke")]
    tools: Vec<String>,
    /// Take an earlier grant back.
    #[arg(long)]
    revoke: bool,
    #[command(flatten)]
    cluster: Cluster,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Grantee {
    /// A person, by the name that `kubectl auth whoami` shows them. For an OIDC caller, include the prefix.
    #[arg(long)]
    user: Option<String>,
    /// A group of people.
    #[arg(long)]
    group: Option<String>,
    /// A service account: NAMESPACE/NAME, or a NAME in the server's namespace.
    #[arg(long)]
    service_account: Option<String>,
}

impl Grantee {
    fn subject(self, namespace: &str) -> Result<Subject> {
        if let Some(account) = self.service_account {
            let (namespace, name) = split(&account, namespace)?;
            return Ok(Subject { kind: "ServiceAccount".into(), name, namespace: Some(namespace), api_group: None });
        }
        let kind = if self.user.is_some() { "User" } else { "Group" }.into();
        Ok(Subject {
            kind,
            name: self.user.or(self.group).unwrap_or_default(),
            namespace: None,
            api_group: Some(RBAC.into()),
        })
    }
}

fn rule(server: &str, tools: &[String]) -> PolicyRule {
    let names = [server.into()].into_iter().chain(tools.iter().map(|tool| format!("{server}/{tool}")));
    PolicyRule {
        api_groups: Some(vec!["germline.dev".into()]),
        resources: Some(vec![if tools.is_empty() { "germlinetools" } else { "germlinetools/tools" }.into()]),
        resource_names: Some(names.collect()),
        verbs: vec!["invoke".into()],
        non_resource_urls: None,
    }
}

pub async fn run(GrantOptions { server, to, tools, revoke, cluster }: GrantOptions) -> Result<()> {
    let client = cluster.client().await?;
    let (namespace, server) = split(&server, client.default_namespace())?;
    let (subject, id) = (to.subject(&namespace)?, format!("{namespace}/{server}"));
    ensure!(
        tools.iter().all(|tool| !tool.is_empty() && !tool.contains(['*', '?'])),
        "--tool takes a tool's name, with no wildcard"
    );
    let (name, who) =
        (format!("germline-{server}-{}", &germline_protocol::digest(&subject)[..10]), subject.name.clone());
    let (roles, bindings) = (
        Api::<Role>::namespaced(client.clone(), &namespace),
        Api::<RoleBinding>::namespaced(client.clone(), &namespace),
    );
    if revoke {
        ensure!(bindings.get_opt(&name).await?.is_some(), "`germline grant` has not given {id} to {who}");
        roles.delete(&name, &Default::default()).await?;
        bindings.delete(&name, &Default::default()).await?;
        return print(&format!("{who} loses this grant for {id} within 30 seconds.\n"));
    }
    let found = Api::<GermlineTool>::namespaced(client, &namespace).get_opt(&server).await?;
    let GermlineTool { spec, status, .. } = found.with_context(|| format!("there is no GermlineTool {id}"))?;
    let is_account = subject.namespace.is_some();
    let header_flag = |source| match source {
        CallerSource::Header(name) => {
            format!(" --header-env {name}=MY_{}", name.trim_start_matches("x-").replace('-', "_").to_uppercase())
        }
        CallerSource::Provider(_) => String::new(),
    };
    let headers: String = spec.caller_sources(None).into_iter().map(header_flag).collect();

    let labels = Some([("germline.dev/grant".into(), server.clone())].into());
    let metadata = ObjectMeta { name: Some(name.clone()), labels, ..ObjectMeta::default() };
    let role = Role { metadata: metadata.clone(), rules: Some(vec![rule(&server, &tools)]) };
    let role_ref = RoleRef { api_group: RBAC.into(), kind: "Role".into(), name: name.clone() };
    let (binding, apply) =
        (RoleBinding { metadata, role_ref, subjects: Some(vec![subject]) }, PatchParams::apply("germline").force());
    let advice =
        || format!("cannot write the Role {name}; that takes the roles admin and germline-invoker in {namespace}");
    roles.patch(&name, &apply, &Patch::Apply(role)).await.with_context(advice)?;
    bindings.patch(&name, &apply, &Patch::Apply(binding)).await.with_context(advice)?;

    let system = Some(&cluster.germline_namespace).filter(|name| *name != "germline-system");
    let system = system.map(|name| format!(" --germline-namespace {name}")).unwrap_or_default();
    let connect = format!("germline connect {id}{system}{headers} --print-config claude-desktop");
    let how = if is_account {
        format!("It calls /mcp/{id} on the gateway, with a token for the audience germline.")
    } else {
        format!(
            "An OIDC caller uses /mcp/{id} on the gateway. With a kubeconfig, they connect a desktop client with:\n  {connect}"
        )
    };
    print(&format!("{who} may call {id} ({}). {how}\n", list(&tools, "all tools")))?;

    // Only a warning, because a tool may be granted before the server has it.
    if !tools.is_empty()
        && status.is_some_and(|status| status.holds(germline_api::READY))
        && let Err(error) = find_tools(&cluster.into(), &id, &tools).await
    {
        eprintln!("warning: {}", printable(&format!("{error:#}")));
    }
    Ok(())
}

async fn find_tools(options: &ConnectionOptions, id: &str, tools: &[String]) -> Result<()> {
    let gateway = GatewayClient::connect(options, id).await.context("cannot check the tools' names")?;
    let served = gateway.tools().await?;
    let names = Vec::from_iter(served.iter().filter_map(|tool| tool["name"].as_str()));
    let unknown = Vec::from_iter(tools.iter().filter(|tool| !names.contains(&tool.as_str())));
    ensure!(unknown.is_empty(), "{id} does not have {}; its tools are: {}", list(&unknown, ""), list(&names, "none"));
    Ok(())
}
