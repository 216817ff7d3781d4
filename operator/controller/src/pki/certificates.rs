//! Issues and renews the certificates for mutual TLS between Germline's components.
//!
//! The CA and each component's certificate are Secrets in Germline's own namespace. Deleting the CA's Secret rotates
//! all of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use germline_rpc::identity::{Component, FILES, Pem, TlsIdentity};
use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

use crate::error::ControllerError;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LIFETIME: Duration = DAY.saturating_mul(90);
const RENEW_AFTER: Duration = DAY.saturating_mul(60);
const CHECK_EVERY: Duration = Duration::from_secs(60);
/// When the certificate was issued, in seconds since 1970.
const ISSUED: &str = "germline.dev/issued";

/// Issues any missing certificates, and keeps renewing them in the background. Returns the controller's own identity.
pub async fn start(client: Client, deployment: String) -> Result<TlsIdentity, ControllerError> {
    let own = Arc::new(Mutex::new(ensure_all(&client, &deployment).await?));
    let identity = TlsIdentity::Memory(own.clone());
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            match ensure_all(&client, &deployment).await {
                Ok(pem) => *own.lock() = pem,
                Err(error) => tracing::warn!(%error, "cannot renew the certificates"),
            }
        }
    });
    Ok(identity)
}

async fn ensure_all(client: &Client, deployment: &str) -> Result<Pem, ControllerError> {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let ca = ensure_secret(client, deployment, "ca", now, |pem, _| KeyPair::from_pem(&pem.key).is_ok(), new_ca).await?;
    let is_valid = |pem: &Pem, issued| is_current(pem, &ca, now.saturating_sub(issued));
    let role = async |role: Component| {
        ensure_secret(client, deployment, role.name(), now, is_valid, || issue(&ca, role, now)).await
    };
    role(Component::Broker).await?;
    role(Component::Gateway).await?;
    role(Component::Controller).await
}

fn is_current(pem: &Pem, ca: &Pem, age: Duration) -> bool {
    pem.ca == ca.certificate && age < RENEW_AFTER
}

/// Returns the certificate in a Secret, after replacing it if it is missing or not valid. Of two racing writers, one
/// gets a conflict.
async fn ensure_secret(
    client: &Client,
    deployment: &str,
    part: &str,
    now: Duration,
    is_valid: impl Fn(&Pem, Duration) -> bool,
    make: impl FnOnce() -> Result<Pem, rcgen::Error>,
) -> Result<Pem, ControllerError> {
    let (secrets, name) = (Api::<Secret>::default_namespaced(client.clone()), format!("{deployment}-tls-{part}"));
    let old = secrets.get_opt(&name).await?;
    let read = |secret: &Secret| {
        let [ca, certificate, key] =
            FILES.map(|file| String::from_utf8(secret.data.as_ref()?.get(file)?.0.clone()).ok());
        let issued = Duration::from_secs(secret.annotations().get(ISSUED)?.parse().ok()?);
        Some(Pem { ca: ca?, certificate: certificate?, key: key? }).filter(|pem| is_valid(pem, issued))
    };
    if let Some(pem) = old.as_ref().and_then(read) {
        return Ok(pem);
    }

    let pem = make()?;
    let owner = Api::<Deployment>::default_namespaced(client.clone()).get(deployment).await?;
    let files = [&pem.ca, &pem.certificate, &pem.key].map(|text| ByteString(text.clone().into()));
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(name.clone()),
            resource_version: old.as_ref().and_then(ResourceExt::resource_version),
            annotations: Some(BTreeMap::from([(ISSUED.into(), now.as_secs().to_string())])),
            owner_references: Some(owner.owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        },
        type_: Some("kubernetes.io/tls".into()),
        data: Some(FILES.map(String::from).into_iter().zip(files).collect()),
        ..Secret::default()
    };
    match old {
        Some(_) => secrets.replace(&name, &Default::default(), &secret).await?,
        None => secrets.create(&Default::default(), &secret).await?,
    };
    tracing::info!(secret = name, "issued a certificate");
    Ok(pem)
}

fn ca_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Germline components");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn new_ca() -> Result<Pem, rcgen::Error> {
    let key = KeyPair::generate()?;
    let certificate = ca_params().self_signed(&key)?.pem();
    Ok(Pem { ca: certificate.clone(), certificate, key: key.serialize_pem() })
}

fn issue(ca: &Pem, role: Component, now: Duration) -> Result<Pem, rcgen::Error> {
    let mut params = CertificateParams::new([role.name().to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, role.name());
    // A broker's key is on every node, so it must not work as a client certificate for other brokers.
    let usage = if role == Component::Broker {
        ExtendedKeyUsagePurpose::ServerAuth
    } else {
        ExtendedKeyUsagePurpose::ClientAuth
    };
    params.extended_key_usages = vec![usage];
    params.not_before = (SystemTime::UNIX_EPOCH + now - DAY).into();
    params.not_after = (SystemTime::UNIX_EPOCH + now + LIFETIME).into();
    let key = KeyPair::generate()?;
    let certificate = params.signed_by(&key, &Issuer::new(ca_params(), KeyPair::from_pem(&ca.key)?))?;
    Ok(Pem { ca: ca.certificate.clone(), certificate: certificate.pem(), key: key.serialize_pem() })
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    fn now() -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap()
    }

    /// The role that a broker sees in a client with this certificate.
    async fn seen_as(ca: &Pem, client: Pem) -> Option<Component> {
        let identity = |pem| TlsIdentity::Memory(Arc::new(Mutex::new(pem)));
        let (broker, client) = (identity(issue(ca, Component::Broker, now()).unwrap()), identity(client));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (_client, accepted) =
            tokio::join!(client.connect(stream), broker.accept(listener.accept().await.unwrap().0));
        accepted.ok().map(|(role, _)| role)
    }

    #[tokio::test]
    async fn a_broker_admits_only_unexpired_gateways_and_controllers_of_its_own_ca() {
        let (ca, other) = (new_ca().unwrap(), new_ca().unwrap());
        for role in [Component::Gateway, Component::Controller] {
            assert_eq!(seen_as(&ca, issue(&ca, role, now()).unwrap()).await, Some(role));
        }
        assert_eq!(seen_as(&ca, issue(&ca, Component::Broker, now()).unwrap()).await, None);
        assert_eq!(seen_as(&ca, issue(&ca, Component::Gateway, now() - LIFETIME - DAY).unwrap()).await, None);
        let foreign = Pem { ca: ca.certificate.clone(), ..issue(&other, Component::Gateway, now()).unwrap() };
        assert_eq!(seen_as(&ca, foreign).await, None);
    }

    #[test]
    fn a_certificate_is_renewed_before_it_expires_and_when_the_ca_changes() {
        let ca = new_ca().unwrap();
        let pem = issue(&ca, Component::Gateway, now()).unwrap();
        assert!(is_current(&pem, &ca, DAY));
        assert!(!is_current(&pem, &ca, LIFETIME - DAY * 7));
        assert!(!is_current(&pem, &new_ca().unwrap(), DAY));
    }
}
