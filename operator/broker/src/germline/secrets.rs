//! A sink's secrets and CA bundles, as its pod has them. The kubelet leaves out what does not exist.

use germline_egress::{SecretValue, SinkSecrets, TrustedRoots};
use germline_flow::{Delivery, Sink};
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::pod::{config_path, secret_path};

use crate::cloner::PodLease;
use crate::germline::startup::unusable;

/// Each `Plain` credential's placeholder and value. It cannot be printed.
#[derive(Default, PartialEq)]
pub struct Plain(pub Vec<(String, String)>);

pub async fn read(lease: &PodLease, sink: Option<&Sink>) -> Result<(SinkSecrets, Plain), Fault> {
    let (mut materials, mut plain) = (SinkSecrets::default(), Plain::default());
    let Some(sink) = sink else { return Ok((materials, plain)) };
    for (credential, reference) in sink.credentials.iter().filter_map(|own| Some((own, own.secret.as_ref()?))) {
        let fault = |reason, why: String| {
            Fault::new(
                reason,
                format!("sink {}: the key {:?} of the Secret {:?} {why}", sink.name, reference.key, reference.name),
            )
        };
        let file = lease.read(secret_path(reference)).await.map_err(unusable)?;
        let file = file.ok_or_else(|| fault(Reason::SecretMissing, "was not found".into()))?;
        if credential.delivery == Delivery::Plain {
            let text = String::from_utf8(file).ok().filter(|text| !text.trim().is_empty() && !text.contains('\0'));
            let text = text.ok_or_else(|| fault(Reason::SecretInvalid, "is empty, or is not UTF-8 text".into()))?;
            let value =
                if credential.name.starts_with('/') { &text } else { text.trim_start_matches('\u{feff}').trim() };
            plain.0.push((credential.placeholder.clone(), value.into()));
        } else {
            let secret = SecretValue::new(&file).map_err(|why| fault(Reason::SecretInvalid, why.to_string()))?;
            materials.values.insert(reference.clone(), secret);
        }
    }
    for reference in sink.terms().filter_map(|terms| terms.ca_bundle.as_ref()) {
        let fault = |why| {
            let (key, name) = (&reference.key, &reference.name);
            Fault::new(
                Reason::CaBundleInvalid,
                format!("sink {}: the key {key:?} of the ConfigMap {name:?} {why}", sink.name),
            )
        };
        let file = lease.read(config_path(reference)).await.map_err(unusable)?.ok_or_else(|| fault("was not found"))?;
        materials
            .ca_bundles
            .insert(reference.clone(), TrustedRoots::from_pem(&file).ok_or_else(|| fault("holds no PEM certificate"))?);
    }
    Ok((materials, plain))
}
