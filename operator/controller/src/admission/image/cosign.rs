//! Finds an image's cosign signatures in its repository, and verifies them by public key. No transparency log or
//! certificate is consulted.
//!
//! | Format | Found | Signs |
//! |---|---|---|
//! | Simple signing | under the tag `sha256-HEX.sig` | a JSON text that names the manifest's digest |
//! | Sigstore bundle | among the referrers, or under the tag `sha256-HEX` | a DSSE envelope with an in-toto statement |

use std::collections::BTreeSet;
use std::io;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ParsedPublicKey, RSA_PKCS1_2048_8192_SHA256};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use super::registry::{MAX_BYTES, RegistryClient, RegistryRoute};
use crate::admission::image_reference::is_digest;

/// How many signatures of each format are read, from the end of their list.
const MAX_SIGNATURES: usize = 32;
const SIMPLE: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const IN_TOTO: &str = "application/vnd.in-toto+json";
/// Any other statement is an attestation, which can say anything about an image.
const SIGNED: &str = "https://sigstore.dev/cosign/sign/v1";

#[derive(Clone)]
pub struct CosignKey {
    /// The SHA-256 digest of the key in DER.
    pub id: String,
    key: ParsedPublicKey,
}

impl CosignKey {
    pub fn from_pem(pem: &str) -> Option<Self> {
        let pem = germline_text::decode(pem.as_bytes()).ok()?;
        let lines: Vec<_> = pem.lines().map(str::trim).collect();
        let der = SubjectPublicKeyInfoDer::from_pem_slice(lines.join("\n").as_bytes()).ok()?;
        let key = ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &der)
            .or_else(|_| ParsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &der));
        Some(Self { id: format!("sha256:{}", germline_protocol::sha256(&der)), key: key.ok()? })
    }
}

/// A message that approves the image, and its signature, which is not verified yet.
struct SignedMessage {
    message: Vec<u8>,
    signature: Vec<u8>,
}

/// The ids of the keys that have signed the manifest with this digest.
pub async fn signers(
    repository: &mut RegistryClient<'_>,
    digest: &str,
    keys: &[CosignKey],
) -> io::Result<BTreeSet<String>> {
    let (tag, mut signers) = (digest.replace(':', "-"), BTreeSet::new());
    let mut check = |found: Option<SignedMessage>| {
        let has_signed = |key: &&CosignKey| {
            found.as_ref().is_some_and(|one| key.key.verify_sig(&one.message, &one.signature).is_ok())
        };
        signers.extend(keys.iter().filter(has_signed).map(|key| key.id.clone()));
    };
    for (layer, blob) in signature_descriptors(
        &repository.json(RegistryRoute::Manifests, &format!("{tag}.sig")).await?,
        "layers",
        SIMPLE,
    ) {
        let message = repository.get(RegistryRoute::Blobs, blob, MAX_BYTES).await?.unwrap_or_default();
        check(simple_signing(digest, &message, &layer["annotations"]["dev.cosignproject.cosign/signature"]));
    }
    for index in [
        repository.json(RegistryRoute::Referrers, digest).await?,
        repository.json(RegistryRoute::Manifests, &tag).await?,
    ] {
        for (_, manifest) in signature_descriptors(&index, "manifests", "") {
            if let Some((_, blob)) =
                signature_descriptors(&repository.json(RegistryRoute::Manifests, manifest).await?, "layers", BUNDLE)
                    .pop()
            {
                check(dsse_envelope(digest, &repository.json(RegistryRoute::Blobs, blob).await?["dsseEnvelope"]));
            }
        }
    }
    Ok(signers)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The descriptors in `field` that can be signatures and whose media type starts with `kind`, each with its digest.
fn signature_descriptors<'a>(manifest: &'a Value, field: &str, kind: &str) -> Vec<(&'a Value, &'a str)> {
    let wanted = items(&manifest[field])
        .iter()
        .rev()
        .filter(|part| part["mediaType"].as_str().is_some_and(|own| own.starts_with(kind)));
    let is_small = |part: &&Value| part["size"].as_u64().is_some_and(|size| size <= MAX_BYTES as u64);
    let may_approve =
        |part: &&Value| part["annotations"].get("dev.sigstore.bundle.predicateType").is_none_or(|kind| kind == SIGNED);
    wanted
        .filter(is_small)
        .filter(may_approve)
        .filter_map(|part| Some((part, part["digest"].as_str().filter(|digest| is_digest(digest))?)))
        .take(MAX_SIGNATURES)
        .collect()
}

fn decode(text: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.as_str()?).ok()
}

fn simple_signing(digest: &str, message: &[u8], signature: &Value) -> Option<SignedMessage> {
    let claim = &serde_json::from_slice::<Value>(message).ok()?["critical"];
    let approves =
        claim["type"] == "cosign container image signature" && claim["image"]["docker-manifest-digest"] == digest;
    Some(SignedMessage { message: message.into(), signature: decode(signature)? }).filter(|_| approves)
}

/// Cosign writes one signature in an envelope.
fn dsse_envelope(digest: &str, envelope: &Value) -> Option<SignedMessage> {
    let payload = decode(&envelope["payload"])?;
    let statement: Value = serde_json::from_slice(&payload).ok()?;
    let is_about_it = items(&statement["subject"])
        .iter()
        .any(|subject| subject["digest"]["sha256"].as_str() == digest.strip_prefix("sha256:"));
    // DSSE's pre-authentication encoding.
    let message = [format!("DSSEv1 {} {IN_TOTO} {} ", IN_TOTO.len(), payload.len()).into_bytes(), payload].concat();
    Some(SignedMessage { message, signature: decode(&envelope["signatures"][0]["sig"])? })
        .filter(|_| is_about_it && statement["predicateType"] == SIGNED)
}
