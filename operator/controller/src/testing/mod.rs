//! Fixtures for this crate's tests.

pub mod api_server;
pub mod simulation;

use std::collections::BTreeMap;
use std::sync::Arc;

use germline_api::{GermlineTool, GermlineToolSpec};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::admission::image::registry::RegistrySettings;
use crate::desired::memory::MemoryDefaults;
use crate::desired::pods::{ParentGermline, PodFactory, copy_pod};
use crate::endpoints::forbidden::ForbiddenAddresses;

/// A spec with these fields. The image is `one` unless they name another.
pub fn spec(mut fields: Value) -> GermlineToolSpec {
    fields.as_object_mut().unwrap().entry("image").or_insert("one".into());
    serde_json::from_value(fields).unwrap()
}

/// The server `n/s`, with the UID `u`.
pub fn server(fields: Value) -> GermlineTool {
    let metadata = json!({"name": "s", "namespace": "n", "uid": "u", "generation": 1});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec(fields)})).unwrap()
}

/// A sink with the endpoint `https://NAME.example`.
pub fn sink(name: &str) -> Value {
    json!({"name": name, "receives": ["all"], "endpoints": [{"url": format!("https://{name}.example")}]})
}

pub fn pod_factory() -> PodFactory {
    PodFactory::new(Vec::new(), BTreeMap::new())
}

pub fn copy_pod_of(server: &GermlineTool, sink: Option<&str>) -> Pod {
    let (spec, policy) = (&server.spec, &server.spec.policy("u").unwrap());
    let parent =
        ParentGermline { spec, policy, uid: "", node: "node", image: "sha256:1", start_id: "", pause_config_map: "" };
    copy_pod(server, &parent, sink.map(|name| policy.sink(name).unwrap()), &MemoryDefaults::default())
}

pub fn registry_settings() -> Arc<RegistrySettings> {
    let forbidden = Arc::new(ForbiddenAddresses::reserved_only());
    Arc::new(RegistrySettings { forbidden, proxy: None, plain_http: Vec::new(), credentials: None })
}
