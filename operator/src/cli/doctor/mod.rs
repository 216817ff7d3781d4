//! `germline doctor`: checks that the cluster and its nodes can run Germline, and says what to fix.

mod check_result;
mod nodes;
mod trials;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use self::check_result::{CheckResult, Severity};
use self::trials::Trials;
use super::{Format, gateway, print};

/// The most nodes to test when `--node` is not given.
const SAMPLE: usize = 5;

#[derive(clap::Args)]
pub struct DoctorOptions {
    /// Check only this node (repeatable). By default every node's versions are checked, and test servers run on up to
    /// five nodes with different kernels and runtimes.
    #[arg(long = "node", value_name = "NAME")]
    nodes: Vec<String>,
    #[arg(short, long, default_value = "text")]
    output: Format,
    #[command(flatten)]
    gateway: gateway::ConnectionOptions,
}

/// Fails if servers cannot run somewhere.
pub async fn run(options: DoctorOptions) -> Result<ExitCode> {
    let (client, system) = (options.gateway.client().await?, options.gateway.namespace());
    let version = client.apiserver_version().await.context("cannot reach the API server")?.git_version;
    let is_recent = nodes::version(&version) >= [1, 30];
    let mut findings =
        vec![CheckResult::ok("Kubernetes", version).unless(is_recent, Severity::Fail, "upgrade it to 1.30 or later")];

    let mut nodes =
        Api::<Node>::all(client.clone()).list(&Default::default()).await.context("cannot list the nodes")?.items;
    for name in &options.nodes {
        ensure!(nodes.iter().any(|node| node.name_any() == *name), "there is no node {name:?}");
    }
    nodes.retain(|node| options.nodes.is_empty() || options.nodes.contains(&node.name_any()));
    let (components, daemons) = components(&client, system).await?;
    let template = daemons.and_then(|daemons| daemons.spec?.template.spec);
    let selector = template.as_ref().and_then(|pod| pod.node_selector.clone()).unwrap_or_default();
    nodes.retain(|node| selector.iter().all(|(key, value)| node.labels().get(key) == Some(value)));
    let is_installed = components.iter().all(|finding| finding.verdict != Severity::Fail);
    findings.extend(components);
    findings.extend(nodes.iter().flat_map(nodes::read));

    if let Some(pod) = template.filter(|_| is_installed) {
        let sample = nodes::sample(&nodes, if options.nodes.is_empty() { SAMPLE } else { usize::MAX });
        if sample.is_empty() {
            let fix = "name a node of Germline's DaemonSet with --node";
            findings.push(CheckResult::ok("trials", "none was run").unless(false, Severity::Warn, fix));
        }
        eprintln!("Trying a server and a NetworkPolicy on {} node(s)...", sample.len());
        match Trials::new(&options.gateway, client, pod).await {
            Ok(trials) => findings.extend(trials.run(&sample).await?),
            Err(error) => findings.push(trials::not_run("trials", &error)),
        }
    }

    let line = |finding: &CheckResult| {
        let fix = finding.fix.as_ref().map(|fix| format!("      fix: {fix}\n")).unwrap_or_default();
        format!("{:5} {}: {}\n{fix}", finding.word(), finding.about, finding.detail.replace('\n', "\n      "))
    };
    let object = |found: &CheckResult| json!({"about": found.about, "verdict": found.word(), "detail": found.detail, "fix": found.fix});
    match options.output {
        Format::Text => print(&findings.iter().map(line).collect::<String>())?,
        Format::Json => super::print_json(&json!({"findings": findings.iter().map(object).collect::<Vec<_>>()}))?,
    }
    let has = |verdict| findings.iter().any(|finding| finding.verdict == verdict);
    if has(Severity::Fail) {
        return Ok(ExitCode::FAILURE);
    }
    anyhow::ensure!(!has(Severity::Untried), "a trial could not be made, so servers may not run");
    Ok(ExitCode::SUCCESS)
}

async fn components(client: &Client, system: &str) -> Result<(Vec<CheckResult>, Option<DaemonSet>)> {
    let finding = |name: &str, counts: Option<(i32, i32)>| {
        let install = format!("install the chart in {system}, or name its namespace with --germline-namespace");
        let Some((ready, wanted)) = counts else {
            return CheckResult::ok(name, "missing").unless(false, Severity::Fail, install);
        };
        let look = format!("see `kubectl describe pods -n {system}`; the namespace must allow privileged pods");
        let finding = CheckResult::ok(name, format!("{ready} of {wanted} pods are ready"));
        finding.unless(ready > 0, Severity::Fail, &look).unless(ready >= wanted, Severity::Warn, &look)
    };
    let mut findings = Vec::new();
    for name in ["germline-controller", "germline-gateway"] {
        let deployment = Api::<Deployment>::namespaced(client.clone(), system).get_opt(name).await?;
        let pod = deployment.as_ref().and_then(|deployment| deployment.spec.as_ref()?.template.spec.as_ref());
        let mut flags = pod.into_iter().flat_map(|pod| &pod.containers).flat_map(|one| one.args.iter().flatten());
        let requires_audience = !flags.any(|flag| flag == "--allow-api-server-tokens");
        let fix = "it accepts tokens that are good at the API server; give callers tokens with the audience germline, and \
                   set gateway.requireAudience=true";
        let status = deployment.map(|deployment| deployment.status.unwrap_or_default());
        let counts = status.map(|status| (status.ready_replicas.unwrap_or(0), status.replicas.unwrap_or(0)));
        findings.push(finding(name, counts).unless(requires_audience, Severity::Warn, fix));
    }
    let daemons = Api::<DaemonSet>::namespaced(client.clone(), system).get_opt("germline-node").await?;
    let status = daemons.as_ref().map(|daemons| daemons.status.clone().unwrap_or_default());
    findings
        .push(finding("germline-node", status.map(|status| (status.number_ready, status.desired_number_scheduled))));
    Ok((findings, daemons))
}
