//! Whether a server's claims can be mounted by all the pods that need them.

use std::collections::BTreeSet;

use germline_api::GermlineToolSpec;
use germline_protocol::fault::{Fault, Reason};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Api;

pub fn names(spec: &GermlineToolSpec) -> BTreeSet<&str> {
    let volumes = spec.sinks.iter().flat_map(|sink| &sink.volumes).map(|volume| &volume.persistent_volume_claim);
    let files = spec.files.iter().flat_map(|file| &file.persistent_volume_claim);
    volumes.chain(files).map(|claim| claim.claim_name.as_str()).collect()
}

pub fn is_written(spec: &GermlineToolSpec, claim: &str) -> bool {
    let mut volumes = spec.sinks.iter().flat_map(|sink| &sink.volumes);
    volumes.any(|volume| !volume.read_only && volume.persistent_volume_claim.claim_name == claim)
}

/// A claim that is missing is left to the scheduler, whose message names it.
pub async fn check(claims: Api<PersistentVolumeClaim>, spec: &GermlineToolSpec) -> Result<Option<Fault>, kube::Error> {
    for name in names(spec) {
        let modes = claims.get_opt(name).await?.and_then(|claim| claim.spec?.access_modes).unwrap_or_default();
        let has = |mode: &str| modes.iter().any(|own| own == mode);
        let is_one_nodes =
            has("ReadWriteOnce") && !has("ReadWriteMany") && (is_written(spec, name) || !has("ReadOnlyMany"));
        let advice = match modes.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["ReadWriteOncePod"] => "ReadWriteOncePod, but each copy is a pod of its own; use ReadWriteOnce",
            _ if spec.replicas > 1 && is_one_nodes => {
                "ReadWriteOnce, so only one germline serves; set replicas: 1, or use a ReadWriteMany claim"
            }
            _ => continue,
        };
        return Ok(Some(Fault::new(Reason::ClaimUnusable, format!("the claim {name} is {advice}"))));
    }
    Ok(None)
}
