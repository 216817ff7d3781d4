//! Runs a test server and a NetworkPolicy test on a node. Both use Germline's own image and namespace.

use std::cell::Cell;
use std::fmt::Debug;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use germline_api::{GermlineTool, READY, STALLED};
use germline_protocol::copying::CopyMethod;
use germline_protocol::fault::Reason;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Node, Pod, PodSpec, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::check_result::{CheckResult, Severity};
use crate::cli::describe;
use crate::cli::gateway::{self, Declined, GatewayClient};
use crate::cli::trial::TOOL;

/// Marks the objects of one run, so that they can be deleted afterwards.
const LABEL: &str = "germline-doctor";
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(500);

trait TrialObject:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + serde::Serialize
    + serde::de::DeserializeOwned
{
}

impl TrialObject for GermlineTool {}
impl TrialObject for NetworkPolicy {}
impl TrialObject for Pod {}

pub struct Trials<'a> {
    options: &'a gateway::ConnectionOptions,
    client: Client,
    run: String,
    /// The DaemonSet's, for its image and its pull secrets.
    pod: PodSpec,
    gateway: SocketAddr,
    has_made: Cell<bool>,
}

fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|call: &Declined| matches!(call.status.as_u16(), 401 | 403))
}

fn unanswered(about: &str, error: &anyhow::Error) -> CheckResult {
    let (verdict, fix) = match is_forbidden(error) {
        true => {
            (Severity::Untried, "get `invoke` in Germline's namespace, or correct GERMLINE_TOKEN or --service-account")
        }
        false => (Severity::Fail, "see the gateway's log"),
    };
    CheckResult::ok(about, format!("a copy is ready, but its call failed: {}", describe(error)))
        .unless(false, verdict, fix)
}

pub fn not_run(about: &str, error: &anyhow::Error) -> CheckResult {
    let fix = "fix that error and run this again; you must be allowed to create GermlineTools, pods and NetworkPolicies \
               in Germline's namespace";
    CheckResult::ok(about, format!("not tried: {}", describe(error))).unless(false, Severity::Untried, fix)
}

impl<'a> Trials<'a> {
    pub async fn new(options: &'a gateway::ConnectionOptions, client: Client, pod: PodSpec) -> Result<Self> {
        let service = Api::<Service>::namespaced(client.clone(), options.namespace()).get("germline-gateway").await?;
        let address = |spec: k8s_openapi::api::core::v1::ServiceSpec| {
            Some(SocketAddr::new(spec.cluster_ip?.parse().ok()?, spec.ports?.first()?.port.try_into().ok()?))
        };
        let gateway = service.spec.and_then(address).context("the gateway's Service has no address")?;
        Ok(Self {
            options,
            client,
            run: format!("{:08x}", rand::random::<u32>()),
            pod,
            gateway,
            has_made: Cell::new(false),
        })
    }

    /// Fails only if it is interrupted.
    pub async fn run(&self, nodes: &[&Node]) -> Result<Vec<CheckResult>> {
        let tried = tokio::select! {
            tried = futures::future::join_all(nodes.iter().map(|node| self.on(node))) => Some(tried.into_iter().flatten()),
            _ = tokio::signal::ctrl_c() => None,
        };
        let cleared = if self.has_made.get() { self.clear().await } else { Ok(()) };
        let left = cleared.as_ref().err().map(|error| {
            CheckResult::ok("trials", describe(error)).unless(false, Severity::Warn, "delete them with kubectl")
        });
        match tried {
            Some(tried) => Ok(tried.chain(left).collect()),
            None => cleared.and(Err(anyhow::anyhow!("interrupted"))),
        }
    }

    async fn on(&self, node: &Node) -> Vec<CheckResult> {
        let (server, policy) = tokio::join!(self.server(node), self.network_policy(node));
        let failed = |part: &str, error| not_run(&format!("{} {part}", node.name_any()), &error);
        let mut findings = server.unwrap_or_else(|error| vec![failed("server", error)]);
        findings.push(policy.unwrap_or_else(|error| failed("NetworkPolicy", error)));
        findings
    }

    async fn clear(&self) -> Result<()> {
        let (how, own) = (Default::default(), ListParams::default().labels(&format!("{LABEL}={}", self.run)));
        let cleared = async {
            self.api::<GermlineTool>().delete_collection(&how, &own).await?;
            self.api::<Pod>().delete_collection(&how, &own).await?;
            self.api::<NetworkPolicy>().delete_collection(&how, &own).await
        };
        cleared.await.map(drop).with_context(|| format!("cannot remove the objects with the label {LABEL}"))
    }

    fn api<K: TrialObject>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), self.options.namespace())
    }

    /// Creates an object with the label `part`, and returns its name.
    async fn create<K: TrialObject>(&self, part: &str, spec: Value) -> Result<String> {
        let metadata = json!({"generateName": "doctor-", "labels": {LABEL: self.run, "part": part}});
        let object = serde_json::from_value(json!({"metadata": metadata, "spec": spec}))?;
        let made = self.api::<K>().create(&Default::default(), &object).await;
        self.has_made.set(self.has_made.get() || made.is_ok());
        Ok(made
            .with_context(|| format!("cannot create a {} in {}", K::kind(&()), self.options.namespace()))?
            .name_any())
    }

    /// Reads an object until `outcome` finds one. Its second argument says that the time is up.
    async fn until<K: TrialObject, T>(&self, name: &str, outcome: impl Fn(K, bool) -> Option<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            if let Some(outcome) = outcome(self.api::<K>().get(name).await?, began.elapsed() > PATIENCE) {
                return Ok(outcome);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Tries each method, from the fastest, until one serves a call.
    async fn server(&self, node: &Node) -> Result<Vec<CheckResult>> {
        let (mut findings, mut next) = (Vec::new(), Some(CopyMethod::Fork));
        while let Some(method) = next.take() {
            let spec = json!({
                "image": self.pod.containers[0].image, "command": ["germline", "trial", "serve"],
                "imagePullSecrets": self.pod.image_pull_secrets.as_deref().unwrap_or_default(),
                "isolation": "Process", "copyMethod": method, "pool": {"warm": 1, "max": 1},
                "nodeSelector": {"kubernetes.io/hostname": node.labels().get("kubernetes.io/hostname")},
                "tolerations": [{"operator": "Exists"}],
            });
            let name = self.create::<GermlineTool>(method.into(), spec).await?;
            let settled = |server: GermlineTool, is_late: bool| {
                let status = server.status.unwrap_or_default();
                let silent = ("NoStatus".to_owned(), "the controller did not answer".to_owned());
                let why = status.condition(READY).map_or(silent, |ready| (ready.reason.clone(), ready.message.clone()));
                (status.holds(READY) || status.holds(STALLED) || is_late).then(|| (!status.holds(READY)).then_some(why))
            };
            let about = format!("{} {method}", node.name_any());
            let Some((reason, message)) = self.until(&name, settled).await? else {
                findings.push(match self.call(&name).await {
                    Ok(()) => CheckResult::ok(about, "a copy answered a call"),
                    Err(error) => unanswered(&about, &error),
                });
                break;
            };
            let fix;
            (next, fix) = match reason.parse() {
                Ok(Reason::ForkFailed) => (
                    Some(CopyMethod::Restore),
                    "Fork needs Linux 5.16, and user.max_user_namespaces above 0; until then copies are restored",
                ),
                Ok(Reason::CheckpointFailed | Reason::RestoreFailed) if method != CopyMethod::Restart => (
                    Some(CopyMethod::Restart),
                    "CRIU needs a kernel with CONFIG_CHECKPOINT_RESTORE; until then copies are restarted",
                ),
                Ok(Reason::PodUnusable) => {
                    (None, "run pods with runc, and set node.criSocket if the runtime was not found")
                }
                _ => (None, "see this reason in docs/reference/conditions.md"),
            };
            let verdict = if next.is_some() { Severity::Warn } else { Severity::Fail };
            findings.push(CheckResult::ok(about, format!("{reason}: {message}")).unless(false, verdict, fix));
        }
        Ok(findings)
    }

    async fn call(&self, name: &str) -> Result<()> {
        let server = GatewayClient::at(self.options, self.client.clone(), self.options.namespace(), Some(name)).await?;
        let result = server.request("tools/call", json!({"name": TOOL, "arguments": {"text": self.run}})).await?;
        ensure!(result["content"][0]["text"] == *self.run, "the call gave {}", result["content"][0]["text"]);
        Ok(())
    }

    /// One pod must reach the gateway, and one that a policy denies everything must not.
    async fn network_policy(&self, node: &Node) -> Result<CheckResult> {
        let selector = json!({"matchLabels": {LABEL: self.run, "part": "miss"}});
        self.create::<NetworkPolicy>("", json!({"podSelector": selector, "policyTypes": ["Egress"]})).await?;
        let (reaches, misses) = (self.dial(node, "reach").await?, self.dial(node, "miss").await?);
        let about = format!("{} NetworkPolicy", node.name_any());
        Ok(match (reaches, misses) {
            (Some(true), Some(true)) => CheckResult::ok(about, "enforced"),
            (Some(true), Some(false)) => {
                CheckResult::ok(about, "not enforced: a pod that may reach nothing reached the gateway").unless(
                    false,
                    Severity::Warn,
                    "use a network plugin that enforces it; copies are still confined without it, but by their sandbox alone",
                )
            }
            _ => CheckResult::ok(about, "unknown: a pod with no policy did not reach the gateway, or did not run").unless(
                false,
                Severity::Warn,
                "check the node's pod network, and the policies of Germline's namespace",
            ),
        })
    }

    /// Whether the pod succeeded, if it ended.
    async fn dial(&self, node: &Node, part: &str) -> Result<Option<bool>> {
        let own = &self.pod.containers[0];
        let args = json!(["trial", part, self.gateway]);
        let spec = json!({
            "containers": [{"name": part, "image": own.image, "args": args, "securityContext": own.security_context}],
            "imagePullSecrets": self.pod.image_pull_secrets, "nodeName": node.name_any(), "restartPolicy": "Never",
            "automountServiceAccountToken": false, "tolerations": [{"operator": "Exists"}],
        });
        let ended = |pod: Pod, is_late: bool| {
            let status = pod.status.unwrap_or_default();
            let code =
                status.container_statuses.into_iter().flatten().find_map(|one| Some(one.state?.terminated?.exit_code));
            (code.is_some() || is_late || status.phase.as_deref() == Some("Failed"))
                .then(|| code.filter(|code| *code < 2).map(|code| code == 0))
        };
        self.until(&self.create::<Pod>(part, spec).await?, ended).await
    }
}
