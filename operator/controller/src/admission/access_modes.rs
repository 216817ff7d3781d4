//! Checks that the access modes of a server's PersistentVolumeClaims let all its pods mount them.

use std::time::Duration;

use germline_api::{GermlineTool, GermlineToolSpec};
use germline_protocol::fault::{Fault, Reason};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Api;
use tokio::time::Instant;

use crate::desired::volumes::{claim_names, writes_to_claim};

const RECHECK_EVERY: Duration = Duration::from_secs(10);

/// The result of the last check. Claims are not watched.
#[derive(Default)]
pub struct AccessModeCheck {
    fault: Option<Fault>,
    /// The generation of the spec that was checked, and when.
    checked: Option<(Option<i64>, Instant)>,
}

impl AccessModeCheck {
    /// If the API server does not answer, the last result stands.
    pub async fn fault(&mut self, claims: Api<PersistentVolumeClaim>, server: &GermlineTool) -> Option<Fault> {
        let generation = server.metadata.generation;
        if self.checked.is_none_or(|(checked, when)| checked != generation || when.elapsed() >= RECHECK_EVERY)
            && let Ok(fault) = check_all(claims, &server.spec).await
        {
            *self = Self { fault, checked: Some((generation, Instant::now())) };
        }
        self.fault.clone()
    }
}

/// A missing claim is left to the scheduler, whose message names it.
async fn check_all(claims: Api<PersistentVolumeClaim>, spec: &GermlineToolSpec) -> kube::Result<Option<Fault>> {
    for name in claim_names(spec) {
        let modes = claims.get_opt(name).await?.and_then(|claim| claim.spec?.access_modes).unwrap_or_default();
        if let Some(fault) = check(spec, name, &modes.iter().map(String::as_str).collect::<Vec<_>>()) {
            return Ok(Some(fault));
        }
    }
    Ok(None)
}

fn check(spec: &GermlineToolSpec, claim: &str, modes: &[&str]) -> Option<Fault> {
    let has = |mode| modes.contains(&mode);
    let is_single_node =
        has("ReadWriteOnce") && !has("ReadWriteMany") && (writes_to_claim(spec, claim) || !has("ReadOnlyMany"));
    let problem = match modes {
        ["ReadWriteOncePod"] => "ReadWriteOncePod, but several of the server's pods mount it; use ReadWriteOnce",
        _ if spec.replicas > 1 && is_single_node => {
            "ReadWriteOnce, so only one germline serves; set replicas: 1, or use a ReadWriteMany claim"
        }
        _ => return None,
    };
    Some(Fault::new(Reason::ClaimUnusable, format!("the claim {claim} is {problem}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn replicas_need_a_claim_that_several_nodes_can_mount() {
        for (modes, replicas, read_only, is_usable) in [
            (&["ReadWriteOnce"][..], 1, false, true),
            (&["ReadWriteOnce"], 2, true, false),
            (&["ReadWriteOnce", "ReadOnlyMany"], 2, true, true),
            (&["ReadWriteOnce", "ReadOnlyMany"], 2, false, false),
            (&["ReadWriteOnce", "ReadWriteMany"], 2, false, true),
            (&["ReadWriteOncePod"], 1, true, false),
            (&[], 2, false, true),
        ] {
            let volume = json!({"mountPath": "/v", "persistentVolumeClaim": {"claimName": "c"}, "readOnly": read_only});
            let sink = json!({"name": "s", "receives": ["all"], "volumes": [volume]});
            let fault = check(&crate::testing::spec(json!({"replicas": replicas, "sinks": [sink]})), "c", modes);
            assert_eq!(fault.map(|fault| fault.reason), (!is_usable).then_some(Reason::ClaimUnusable), "{modes:?}");
        }
    }
}
