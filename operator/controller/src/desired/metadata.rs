//! The metadata and label selectors that all of a server's objects share.

use std::collections::BTreeMap;

use germline_api::{GermlineTool, labels};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};

pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "germline");

pub fn metadata(server: &GermlineTool, name: String) -> ObjectMeta {
    ObjectMeta {
        name: Some(name),
        namespace: server.namespace(),
        labels: Some(BTreeMap::from([
            (labels::SERVER.into(), server.name_any()),
            (MANAGED_BY.0.into(), MANAGED_BY.1.into()),
        ])),
        owner_references: Some(server.controller_owner_ref(&()).into_iter().collect()),
        ..Default::default()
    }
}

pub fn selector(labels: BTreeMap<String, String>) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}
