//! Removes what was made for servers, once Germline has been uninstalled. The GermlineTools stay.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use germline_api::{GermlineTool, READY, labels};
use germline_wire::node::ServerId;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, Patch};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{Error, server_of};

/// How long it waits for pods. One on a node that cannot be reached does not go.
const PATIENCE: Duration = Duration::from_secs(120);

/// Does nothing while the controller's `deployment` exists, since the hook is then being applied as a plain object.
pub async fn sweep(deployment: &str) -> Result<(), Error> {
    let (client, began) = (Client::try_default().await?, Instant::now());
    let controller = Api::<Deployment>::default_namespaced(client.clone()).get_opt(deployment).await?;
    if controller.is_some_and(|controller| controller.metadata.deletion_timestamp.is_none()) {
        println!("Germline is installed, so nothing was removed");
        return Ok(());
    }
    // A pod ends once its calls have. Its server keeps its NetworkPolicies until then.
    let mut left = remove::<Pod>(&client, &BTreeSet::new()).await?;
    while !left.is_empty() && began.elapsed() < PATIENCE {
        tokio::time::sleep(Duration::from_secs(1)).await;
        left = remove::<Pod>(&client, &BTreeSet::new()).await?;
    }
    left.iter().for_each(|server| println!("{server} still has pods, and keeps its NetworkPolicies"));
    remove::<NetworkPolicy>(&client, &left).await?;
    remove::<ConfigMap>(&client, &BTreeSet::new()).await?;

    let unready = json!({
        "type": READY, "status": "False", "lastTransitionTime": Timestamp::now().strftime("%FT%TZ").to_string(),
        "reason": "Uninstalled", "message": "Germline has been uninstalled",
    });
    let patch =
        Patch::Merge(json!({"status": {"conditions": [unready], "replicas": 0, "readyCopies": 0, "pools": null}}));
    for server in Api::<GermlineTool>::all(client.clone()).list_metadata(&ListParams::default()).await? {
        let servers = Api::<GermlineTool>::namespaced(client.clone(), &server.namespace().unwrap_or_default());
        unless_gone(servers.patch_status(&server.name_any(), &Default::default(), &patch).await)?;
    }
    Ok(())
}

/// Deletes the servers' objects of this kind, but not those of the `spared`. Gives the servers that had any.
async fn remove<K>(client: &Client, spared: &BTreeSet<ServerId>) -> kube::Result<BTreeSet<ServerId>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
{
    let found = Api::<K>::all(client.clone()).list_metadata(&ListParams::default().labels(labels::SERVER)).await?;
    let is_ours = |object: &&kube::core::PartialObjectMeta<K>| {
        object.owner_references().iter().any(|owner| owner.kind == GermlineTool::kind(&()))
    };
    let mut servers = BTreeSet::new();
    for object in found.iter().filter(is_ours) {
        servers.insert(server_of(object));
        if object.metadata.deletion_timestamp.is_none() && !spared.contains(&server_of(object)) {
            let api = Api::<K>::namespaced(client.clone(), &object.namespace().unwrap_or_default());
            unless_gone(api.delete(&object.name_any(), &DeleteParams::default()).await)?;
        }
    }
    Ok(servers)
}

fn unless_gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => other.map(drop),
    }
}
