//! `GermlineLogin`: how a person with a kubeconfig proves to the gateway who they are.
//!
//! The command line generates a random token, and creates a login in Germline's namespace that is named after the
//! token's SHA-256. An admission policy rejects a login unless it describes its own creator, so the gateway can trust
//! it. The chart defines the CRD and that policy.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::UserInfo;
use kube::CustomResource;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, CustomResource, Serialize, Deserialize)]
#[kube(group = "germline.dev", version = "v1alpha1", kind = "GermlineLogin", namespaced, schema = "disabled")]
pub struct GermlineLoginSpec {
    pub user: UserInfo,
}

impl GermlineLogin {
    /// What a login's token starts with.
    pub const TOKEN_PREFIX: &str = "germline-login-";
    /// How long after its creation the gateway accepts a login.
    pub const LIFE: Duration = Duration::from_secs(600);
}
