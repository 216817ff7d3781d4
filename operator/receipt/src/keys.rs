//! The key that signs receipts, and the keys that verify them.

use aws_lc_rs::signature::Ed25519KeyPair;
use jsonwebtoken::jwk::{Jwk, JwkSet, ThumbprintHash};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use crate::{Receipt, VERSION};

const TYPE: &str = "germline-receipt+jwt";

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("it is not an Ed25519 private key in PKCS #8 PEM")]
    Private,
    #[error("it is not a JWK Set, as `germline receipt key` prints: {0}")]
    Public(#[from] serde_json::Error),
}

/// Why a receipt does not verify.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ReceiptError {
    #[error("it is not a receipt: one is a JWS of the type {TYPE}")]
    Form,
    #[error("it names the key {0:?}, which is not among these")]
    UnknownKey(String),
    #[error("its signature does not match its content")]
    Signature,
    #[error("it has the version {0}, and this program knows only {VERSION}")]
    Version(Value),
}

/// It has no `Debug`, so that it cannot be logged.
pub struct Signer {
    key: EncodingKey,
    header: Header,
    public: Jwk,
}

impl Signer {
    pub fn from_pem(pem: &[u8]) -> Result<Self, KeyError> {
        let der = PrivatePkcs8KeyDer::from_pem_slice(pem).map_err(|_| KeyError::Private)?;
        // PKCS #8 has two versions, and jsonwebtoken reads only the first.
        let first = Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der())
            .ok()
            .and_then(|pair| pair.to_pkcs8v1().ok());
        let key = EncodingKey::from_ed_der(first.ok_or(KeyError::Private)?.as_ref());
        let mut public = Jwk::from_encoding_key(&key, Algorithm::EdDSA).map_err(|_| KeyError::Private)?;
        public.common.key_id = Some(public.thumbprint(ThumbprintHash::SHA256).map_err(|_| KeyError::Private)?);
        let mut header = Header::new(Algorithm::EdDSA);
        (header.typ, header.kid) = (Some(TYPE.into()), public.common.key_id.clone());
        Ok(Self { key, header, public })
    }

    pub fn sign(&self, receipt: &Receipt) -> String {
        jsonwebtoken::encode(&self.header, receipt, &self.key).expect("the key was checked")
    }
}

pub struct Keys(JwkSet);

impl Default for Keys {
    fn default() -> Self {
        Self(JwkSet { keys: Vec::new() })
    }
}

impl Keys {
    pub fn parse(json: &str) -> Result<Self, KeyError> {
        Ok(Self(serde_json::from_str(json)?))
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.0).expect("a key is JSON") + "\n"
    }

    /// Adds the signer's public key, and says whether it is new.
    pub fn add(&mut self, signer: &Signer) -> bool {
        let is_new = !self.0.keys.contains(&signer.public);
        self.0.keys.extend(is_new.then(|| signer.public.clone()));
        is_new
    }

    /// Gives the whole payload, with any field that a later release has added.
    pub fn verify(&self, receipt: &str) -> Result<Value, ReceiptError> {
        let header = jsonwebtoken::decode_header(receipt).ok().filter(|header| header.typ.as_deref() == Some(TYPE));
        let id = header.and_then(|header| header.kid).ok_or(ReceiptError::Form)?;
        let key =
            self.0.find(&id).and_then(|key| DecodingKey::from_jwk(key).ok()).ok_or(ReceiptError::UnknownKey(id))?;
        let mut validation = Validation::new(Algorithm::EdDSA);
        // A receipt does not expire.
        validation.required_spec_claims.clear();
        let payload: Value =
            jsonwebtoken::decode(receipt, &key, &validation).map_err(|_| ReceiptError::Signature)?.claims;
        match &payload["version"] {
            version if *version == VERSION => Ok(payload),
            other => Err(ReceiptError::Version(other.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A key whose 32 bytes are all the same but the first two.
    fn signer(letter: &str) -> Signer {
        let key = format!("MC4CAQAwBQYDK2VwBCIEIA{}", letter.repeat(42));
        Signer::from_pem(format!("-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----\n").as_bytes()).unwrap()
    }

    fn receipt(version: u32) -> Receipt {
        Receipt { version, outcome: "ok".into(), ..Receipt::default() }
    }

    #[test]
    fn a_receipt_verifies_only_with_its_key_whatever_others_are_there() {
        let (old, new, mut keys) = (signer("A"), signer("B"), Keys::default());
        let signed = old.sign(&receipt(VERSION));
        assert!(keys.add(&new) && !keys.add(&new));
        assert!(matches!(keys.verify(&signed), Err(ReceiptError::UnknownKey(_))));
        keys.add(&old);
        assert_eq!(Keys::parse(&keys.to_json()).unwrap().verify(&signed).unwrap()["outcome"], "ok");
        assert_eq!(keys.verify(&old.sign(&receipt(2))), Err(ReceiptError::Version(2.into())));
    }

    #[test]
    fn no_character_of_a_receipt_can_be_changed() {
        let (signer, mut keys) = (signer("A"), Keys::default());
        keys.add(&signer);
        let signed = signer.sign(&receipt(VERSION));
        for index in 0..signed.len() {
            let mut edited = signed.clone();
            edited.replace_range(index..=index, if &signed[index..=index] == "A" { "B" } else { "A" });
            assert!(keys.verify(&edited).is_err() && keys.verify(&signed[..index]).is_err(), "{index}");
        }
    }

    #[test]
    fn the_first_version_still_opens_whole() {
        let keys = Keys::parse(include_str!("../samples/v1.jwks.json")).unwrap();
        let payload = keys.verify(include_str!("../samples/v1.jws").trim()).unwrap();
        let written = serde_json::to_value(serde_json::from_value::<Receipt>(payload.clone()).unwrap()).unwrap();
        assert!(payload.as_object().unwrap().iter().all(|(field, value)| written[field] == *value));
    }
}
