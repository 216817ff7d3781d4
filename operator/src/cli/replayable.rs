//! The part of a spec that a witness carries, so that it can be verified from the image alone.

use germline_api::{FileSpec, GermlineTool, GermlineToolSpec, READY, Startup};

use super::temporary;

/// The spec, with its image pinned to the digest that it was resolved to.
pub fn pinned_spec(server: &GermlineTool) -> GermlineToolSpec {
    let (spec, digest) = (server.spec.clone(), server.spec.digest());
    let resolved = server.status.iter().flat_map(|status| &status.images).find(|image| image.spec == digest);
    GermlineToolSpec { image: resolved.map_or(spec.image.clone(), |resolved| resolved.image.clone()), ..spec }
}

/// False while an earlier revision serves, as it does during a rollout or a quarantine.
pub fn serves_its_spec(server: &GermlineTool) -> bool {
    let status = server.status.as_ref();
    status.is_some_and(|status| status.holds(READY) && status.observed_generation == server.metadata.generation)
}

/// Keeps what decides a replay's requests.
///
/// A witness may come from a stranger, so the result refers to no object of the cluster, places no pod, and has no
/// `startup.sink`. Its `files` are declared, but have none of the data.
pub fn portable_spec(spec: GermlineToolSpec) -> GermlineToolSpec {
    let spec = temporary::detach(spec, "dummy");
    let declared = |file| FileSpec { config_map: None, secret: None, persistent_volume_claim: None, ..file };
    let mut endpoints = spec.startup.endpoints;
    endpoints.iter_mut().for_each(|endpoint| endpoint.ca_bundle = None);
    GermlineToolSpec {
        image: spec.image,
        command: spec.command,
        args: spec.args,
        env: spec.env,
        working_dir: spec.working_dir,
        resources: spec.resources,
        security_context: spec.security_context,
        transport: spec.transport,
        replicas: 1,
        timeout: spec.timeout,
        tools: spec.tools,
        exclude_tools: spec.exclude_tools,
        input: spec.input,
        startup: Startup { timeout: spec.startup.timeout, endpoints, ..Startup::default() },
        files: spec.files.into_iter().map(declared).collect(),
        sinks: spec.sinks,
        ..GermlineToolSpec::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_portable_spec_refers_to_nothing_in_the_cluster_and_stays_the_same_when_read_back() {
        let endpoint =
            json!({"url": "https://a.example", "caBundle": {"configMapKeyRef": {"name": "own", "key": "ca"}}});
        let credential = json!({"env": "TOKEN", "secretKeyRef": {"name": "own", "key": "token"}});
        let spec = json!({
            "image": "server",
            "args": ["--flag"],
            "imagePullSecrets": [{"name": "own"}],
            "nodeSelector": {"pool": "own"},
            "podMetadata": {"labels": {"app": "own"}},
            "config": [{"mountPath": "/config", "configMap": {"name": "own"}}],
            "files": [{"name": "notes", "mountPath": "/notes", "secret": {"secretName": "own"}}],
            "startup": {"sink": "api", "endpoints": [endpoint]},
            "sinks": [{"name": "api", "receives": ["all"], "endpoints": [endpoint], "credentials": [credential]}],
        });
        let portable = portable_spec(serde_json::from_value(spec).unwrap());
        let text = serde_json::to_string(&portable).unwrap();
        assert!(!text.contains("own") && portable.startup.sink.is_none(), "{text}");
        assert!(portable.args == ["--flag"] && portable.files.len() == 1 && portable.sinks[0].credentials.len() == 1);
        assert_eq!(portable_spec(serde_json::from_str(&text).unwrap()), portable);
    }
}
