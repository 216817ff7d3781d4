//! Switches an installation to a new protocol version. The chart runs this in a Job during such an upgrade.
//!
//! An old gateway cannot use a new broker, so the gateways go first: until they are gone, the chart keeps the old
//! controller and the old node pods. Those are then replaced all at once, while calls wait at the new gateways.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::rbac::v1::Role;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

/// The name of the Job's Role, and of its field manager.
const NAME: &str = "germline-cutover";
/// A terminating gateway takes requests for 3 s more. One that is left after this only waits for calls that have begun.
const GATEWAY_DRAIN: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(250);

pub async fn run() -> Result<()> {
    let client = Client::try_default().await?;
    let pods = Api::<Pod>::default_namespaced(client.clone());
    println!("waiting until the old gateway pods have been replaced");
    let mut last_serving = Instant::now();
    loop {
        let gateways = pods.list(&outdated("gateway")).await.context("cannot list the gateways")?.items;
        let running: Vec<_> = gateways.iter().filter(|pod| !has_ended(pod)).collect();
        if running.iter().any(|pod| pod.metadata.deletion_timestamp.is_none()) {
            last_serving = Instant::now();
        } else if running.is_empty() || last_serving.elapsed() > GATEWAY_DRAIN {
            break;
        }
        sleep(POLL).await;
    }
    release::<Deployment>(Api::default_namespaced(client.clone()), "germline-controller", json!({"paused": null}))
        .await?;
    release::<DaemonSet>(Api::default_namespaced(client.clone()), "germline-node", json!({"updateStrategy": null}))
        .await?;
    pods.delete_collection(&Default::default(), &outdated("node")).await.context("cannot delete the node pods")?;
    println!("the controller and the node pods are being replaced");
    // The right to patch a privileged DaemonSet must not outlive this Job.
    let (roles, no_rules) = (Api::<Role>::default_namespaced(client), Patch::Merge(json!({"rules": null})));
    roles.patch(NAME, &Default::default(), &no_rules).await.map(drop).context("cannot give up the Job's rights")
}

/// An evicted pod stays in the API, and no rollout deletes it.
fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Failed" | "Succeeded"))
}

/// Selects a component's pods that have another protocol version.
fn outdated(component: &str) -> ListParams {
    ListParams::default().labels(&format!(
        "app.kubernetes.io/name=germline,app.kubernetes.io/component={component},germline-protocol!={}",
        germline_protocol::VERSION
    ))
}

/// Resets the field that held a workload's rollout back.
async fn release<K: Resource + Clone + Debug + DeserializeOwned>(api: Api<K>, name: &str, spec: Value) -> Result<()> {
    let params = PatchParams { field_manager: Some(NAME.into()), ..PatchParams::default() };
    let patch = async |patch| {
        api.patch(name, &params, &Patch::Merge(patch)).await.with_context(|| format!("cannot patch {name}"))
    };
    let mut workload = patch(json!({"spec": spec})).await?;
    // Gives up ownership of the field, or Helm's server-side apply would conflict with it at the next such upgrade.
    workload.managed_fields_mut().retain(|entry| entry.manager.as_deref() != Some(NAME));
    patch(json!({"metadata": {"managedFields": workload.managed_fields()}})).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_evicted_gateway_is_not_waited_for() {
        let pod = |phase| serde_json::from_value(json!({"status": {"phase": phase}})).unwrap();
        assert_eq!(
            ["Pending", "Running", "Failed", "Succeeded"].map(|phase| has_ended(&pod(phase))),
            [false, false, true, true]
        );
    }

    #[test]
    fn the_chart_has_this_protocol_version() {
        let definition = format!(r#"{{{{- define "germline.protocol" }}}}{}{{{{ end }}}}"#, germline_protocol::VERSION);
        assert!(include_str!("../../charts/germline/templates/_helpers.tpl").contains(&definition));
    }
}
