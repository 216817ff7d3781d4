//! Reads a sink's credentials and CA bundles from its pod's volume.
//!
//! The pod mounts them as optional, so it starts even if one does not exist, and the broker can name the missing one.

use germline_egress::{SecretValue, SinkSecrets, TrustedRoots};
use germline_flow::{Delivery, Sink};
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::pod::{config_path, secret_path};

use crate::cloner::{PodLease, pod_fault};

/// The placeholder and the real value of each `Plain` credential. It has no `Debug`, so that it cannot be logged.
#[derive(Default, PartialEq)]
pub struct PlainSecrets(pub Vec<(String, String)>);

/// Returns the secrets that stay in the proxy, and those that the process itself gets.
pub async fn read(lease: &PodLease, sink: Option<&Sink>) -> Result<(SinkSecrets, PlainSecrets), Fault> {
    let (mut secrets, mut plain) = (SinkSecrets::default(), PlainSecrets::default());
    let Some(sink) = sink else { return Ok((secrets, plain)) };
    for credential in &sink.credentials {
        let Some(reference) = &credential.secret else { continue };
        let fault = |reason, why: &str| {
            let (key, name) = (&reference.key, &reference.name);
            Fault::new(reason, format!("sink {}: the key {key:?} of the Secret {name:?} {why}", sink.name))
        };
        let file = lease.read(secret_path(reference)).await.map_err(pod_fault)?;
        let file = file.ok_or_else(|| fault(Reason::SecretMissing, "was not found"))?;
        if credential.delivery == Delivery::Plain {
            let value = plain_value(file, credential.name.starts_with('/'))
                .ok_or_else(|| fault(Reason::SecretInvalid, "is empty, or is not UTF-8 text"))?;
            plain.0.push((credential.placeholder.clone(), value));
        } else {
            let value = SecretValue::new(&file).map_err(|why| fault(Reason::SecretInvalid, &why.to_string()))?;
            secrets.values.insert(reference.clone(), value);
        }
    }
    for reference in sink.options().filter_map(|options| options.ca_bundle.as_ref()) {
        let fault = |why| {
            let (key, name) = (&reference.key, &reference.name);
            let message = format!("sink {}: the key {key:?} of the ConfigMap {name:?} {why}", sink.name);
            Fault::new(Reason::CaBundleInvalid, message)
        };
        let file =
            lease.read(config_path(reference)).await.map_err(pod_fault)?.ok_or_else(|| fault("was not found"))?;
        let roots = TrustedRoots::from_pem(&file).ok_or_else(|| fault("holds no PEM certificate"))?;
        secrets.ca_bundles.insert(reference.clone(), roots);
    }
    Ok((secrets, plain))
}

/// A credential that is delivered as a file keeps its exact content. One in an environment variable is decoded and trimmed.
fn plain_value(content: Vec<u8>, is_file: bool) -> Option<String> {
    let text =
        if is_file { String::from_utf8(content).ok()? } else { germline_text::decode(&content).ok()?.trim().into() };
    (!text.trim().is_empty() && !text.contains('\0')).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_credential_is_trimmed_in_a_variable_and_exact_in_a_file() {
        let saved = "\u{feff}token\r\n";
        assert_eq!(plain_value(saved.into(), false).as_deref(), Some("token"));
        assert_eq!(plain_value(saved.into(), true).as_deref(), Some(saved));
        for invalid in [&b" \n"[..], b"a\0b", b"caf\xe9"] {
            assert_eq!([true, false].map(|is_file| plain_value(invalid.into(), is_file)), [None, None]);
        }
    }
}
