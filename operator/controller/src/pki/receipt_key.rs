//! Creates the key that signs receipts, and publishes its public key together with all earlier ones.
//!
//! Deleting the key's Secret rotates it. The ConfigMap of public keys has no owner, so that old receipts can be
//! verified after an uninstall.

use std::time::Duration;

use germline_receipt::{CONFIG_MAP, KeyError, Keys, SECRET, Signer};
use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ObjectMeta;
use kube::{Api, Client, Resource};

use crate::error::ControllerError;

/// A key that the administrator supplies is published within this time.
const CHECK_EVERY: Duration = Duration::from_secs(5);

pub async fn maintain(client: Client, deployment: String) {
    loop {
        if let Err(error) = async { publish(&client, &signer(&client, &deployment).await?).await }.await {
            tracing::warn!(%error, "cannot create or publish the receipt key");
        }
        tokio::time::sleep(CHECK_EVERY).await;
    }
}

async fn signer(client: &Client, deployment: &str) -> Result<Signer, ControllerError> {
    let (secrets, (name, entry)) = (Api::<Secret>::default_namespaced(client.clone()), SECRET);
    let secret = match secrets.get_opt(name).await? {
        Some(secret) => secret,
        None => {
            let owner = Api::<Deployment>::default_namespaced(client.clone()).get(deployment).await?;
            let owner_references = Some(owner.owner_ref(&()).into_iter().collect());
            let pem = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)?.serialize_pem();
            let secret = Secret {
                metadata: ObjectMeta { name: Some(name.into()), owner_references, ..ObjectMeta::default() },
                data: Some([(entry.into(), ByteString(pem.into()))].into()),
                ..Secret::default()
            };
            secrets.create(&Default::default(), &secret).await?
        }
    };
    let pem = secret.data.unwrap_or_default().remove(entry).ok_or(KeyError::Private);
    pem.and_then(|pem| Signer::from_pem(&pem.0)).map_err(|source| ControllerError::ReceiptKey { name, source })
}

/// A ConfigMap that cannot be parsed is never overwritten. The administrator has to repair it.
async fn publish(client: &Client, signer: &Signer) -> Result<(), ControllerError> {
    let (maps, (name, entry)) = (Api::<ConfigMap>::default_namespaced(client.clone()), CONFIG_MAP);
    let mut map = maps.get_opt(name).await?.unwrap_or_default();
    let data = map.data.get_or_insert_default();
    let keys = data.get(entry).map(|json| Keys::parse(json)).transpose();
    let mut keys = keys.map_err(|source| ControllerError::ReceiptKey { name, source })?.unwrap_or_default();
    if keys.add(signer) {
        data.insert(entry.into(), keys.to_json());
        match map.metadata.name.replace(name.into()) {
            Some(_) => maps.replace(name, &Default::default(), &map).await?,
            None => maps.create(&Default::default(), &map).await?,
        };
        tracing::info!(config_map = name, "published a receipt key");
    }
    Ok(())
}
