//! A message between components that lacks any field is rejected, so that no limit can fail open.

use germline_api::GermlineToolSpec;
use germline_protocol::node::{
    Assignment, DesiredState, GermlineAssignment, GermlineReport, PodRef, PoolReport, Report,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The JSON pointer of every object in `value`, with each of its keys.
fn fields(value: &Value, pointer: &str) -> Vec<(String, String)> {
    let child = |key: &str, child| fields(child, &format!("{pointer}/{key}"));
    match value {
        Value::Object(map) => {
            let own = map.keys().map(|key| (pointer.to_owned(), key.clone()));
            own.chain(map.iter().flat_map(|(key, value)| child(key, value))).collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(index, item)| child(&index.to_string(), item)).collect()
        }
        _ => Vec::new(),
    }
}

/// The fields without which `message` still parses.
fn optional_fields<T: Serialize + DeserializeOwned>(message: &T) -> Vec<String> {
    let whole = json!(message);
    assert!(serde_json::from_str::<T>(&whole.to_string()).is_ok());
    let is_optional = |(pointer, key): &(String, String)| {
        let mut partial = whole.clone();
        partial.pointer_mut(pointer).and_then(Value::as_object_mut).unwrap().remove(key);
        serde_json::from_str::<T>(&partial.to_string()).is_ok()
    };
    fields(&whole, "").into_iter().filter(is_optional).map(|(pointer, key)| format!("{pointer}/{key}")).collect()
}

#[test]
fn an_assignment_has_no_optional_field() {
    let sink = json!({
        "name": "api", "receives": ["all"],
        "endpoints": [{"url": "https://api.example"}, {"fromArgument": "url"}],
        "credentials": [{"secretKeyRef": {"name": "api", "key": "token"}, "env": "TOKEN"}],
        "volumes": [{"mountPath": "/state", "persistentVolumeClaim": {"claimName": "state"}}],
    });
    let spec: GermlineToolSpec = serde_json::from_value(json!({"image": "image", "sinks": [sink]})).unwrap();
    let germline = GermlineAssignment {
        pod: PodRef { name: "pod".into(), uid: "uid".into() },
        revision: "revision".into(),
        desired_state: DesiredState::Serve,
        process: spec.process("uid"),
        policy: spec.policy("uid").unwrap(),
        copies: Vec::new(),
    };
    assert_eq!(optional_fields(&Assignment { germlines: vec![germline], ..Assignment::default() }), [""; 0]);
}

#[test]
fn in_a_report_only_the_entries_of_maps_are_optional() {
    let germline =
        GermlineReport { pools: [("api".into(), PoolReport::default())].into(), ..GermlineReport::default() };
    let report = Report { germlines: [("uid".into(), germline)].into(), ..Report::default() };
    assert_eq!(optional_fields(&report), ["/germlines/uid", "/germlines/uid/pools/api"]);
}
