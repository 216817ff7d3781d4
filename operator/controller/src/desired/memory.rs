//! The memory request and limit of a server's pods. Every pod gets a limit, because the server is untrusted.

use germline_api::GermlineToolSpec;
use k8s_openapi::api::core::v1::{LimitRange, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

const MEMORY: &str = "memory";
const DEFAULT_LIMIT: &str = "1Gi";

/// The memory that a namespace's LimitRanges give to a container that sets none.
#[derive(Default)]
pub struct MemoryDefaults {
    has_limit: bool,
    request: Option<Quantity>,
}

impl MemoryDefaults {
    /// The API server has filled in each range's `default` from its `max`, and its `defaultRequest` from its `min`.
    pub fn of<'a>(ranges: impl Iterator<Item = &'a LimitRange>) -> Self {
        let items = ranges.flat_map(|range| &range.spec).flat_map(|spec| &spec.limits);
        let items: Vec<_> = items.filter(|item| item.type_ == "Container").collect();
        let requests = items.iter().filter_map(|item| item.default_request.as_ref()?.get(MEMORY));
        Self {
            has_limit: items.iter().flat_map(|item| &item.default).any(|default| default.contains_key(MEMORY)),
            request: requests.max_by(|a, b| bytes(a).total_cmp(&bytes(b))).cloned(),
        }
    }

    /// The spec's resources, with a memory limit unless a LimitRange will add one.
    pub fn resources(&self, spec: &GermlineToolSpec) -> ResourceRequirements {
        let germline_api::Resources { mut requests, mut limits } = spec.resources.clone().unwrap_or_default();
        if !self.has_limit && !limits.as_ref().is_some_and(|limits| limits.contains_key(MEMORY)) {
            // Kubernetes would make a missing request as large as the limit.
            let request = requests.get_or_insert_default().entry(MEMORY.into());
            let request = request.or_insert_with(|| self.request.clone().unwrap_or(Quantity("0".into())));
            let default = Quantity(DEFAULT_LIMIT.into());
            let limit = if bytes(request) > bytes(&default) { request.clone() } else { default };
            limits.get_or_insert_default().insert(MEMORY.into(), limit);
        }
        ResourceRequirements { requests, limits, claims: None }
    }
}

/// Raises the memory limit for a pod of many copies, and leaves the request as it was.
pub fn multiply(resources: &mut ResourceRequirements, shares: u32) {
    let Some(limit) = resources.limits.as_mut().and_then(|limits| limits.get_mut(MEMORY)) else { return };
    resources.requests.get_or_insert_default().entry(MEMORY.into()).or_insert_with(|| limit.clone());
    if let Some((number, unit)) = split(limit) {
        limit.0 = format!("{}{unit}", number * f64::from(shares));
    }
}

/// Splits a quantity into its number and unit. A malformed one is left for the API server to report.
fn split(Quantity(text): &Quantity) -> Option<(f64, &str)> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    Some((number.parse().ok()?, unit))
}

fn bytes(quantity: &Quantity) -> f64 {
    let Some((number, unit)) = split(quantity) else { return 0.0 };
    let power = |units: [&str; 6]| units.iter().position(|one| *one == unit).map(|index| index as i32 + 1);
    match (power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]), power(["k", "M", "G", "T", "P", "E"])) {
        (Some(power), _) => number * 1024_f64.powi(power),
        (_, Some(power)) => number * 1000_f64.powi(power),
        _ if unit == "m" => number / 1000.0,
        _ => quantity.0.parse().unwrap_or(0.0),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The memory request and limit, under a LimitRange with these items.
    fn memory(resources: Value, items: Value) -> Value {
        let range: LimitRange = serde_json::from_value(json!({"metadata": {}, "spec": {"limits": items}})).unwrap();
        let spec = serde_json::from_value(json!({"image": "i", "resources": resources})).unwrap();
        let resources = json!(MemoryDefaults::of([&range].into_iter()).resources(&spec));
        json!([resources["requests"][MEMORY], resources["limits"][MEMORY]])
    }

    #[test]
    fn the_default_limit_reserves_nothing_and_is_never_below_the_request() {
        assert_eq!(memory(json!(null), json!([])), json!(["0", "1Gi"]));
        assert_eq!(memory(json!({"limits": {"cpu": "1"}}), json!([])), json!(["0", "1Gi"]));
        assert_eq!(memory(json!({"limits": {MEMORY: "4Gi"}}), json!([])), json!([null, "4Gi"]));
        for request in ["64Mi", "1G", "1e9", "1073741824", "2000000000m"] {
            assert_eq!(memory(json!({"requests": {MEMORY: request}}), json!([])), json!([request, "1Gi"]));
        }
        for request in ["1025Mi", "1.1G", "2e9", "1073741825", "1Ti"] {
            assert_eq!(memory(json!({"requests": {MEMORY: request}}), json!([])), json!([request, request]));
        }
    }

    #[test]
    fn the_defaults_of_a_limit_range_stand() {
        let under = |field: &str, values| memory(json!(null), json!([{"type": "Container", field: values}]));
        assert_eq!(under("default", json!({MEMORY: "256Mi"})), json!([null, null]));
        assert_eq!(under("defaultRequest", json!({MEMORY: "32Mi"})), json!(["32Mi", "1Gi"]));
        assert_eq!(under("default", json!({"cpu": "1"})), json!(["0", "1Gi"]));
    }

    #[test]
    fn a_memory_limit_is_multiplied_in_any_spelling() {
        for (limit, expected) in [("96Mi", "288Mi"), ("0.5Gi", "1.5Gi"), ("1e9", "3e9"), ("1000", "3000")] {
            let mut resources = serde_json::from_value(json!({"limits": {"memory": limit, "cpu": "1"}})).unwrap();
            multiply(&mut resources, 3);
            assert_eq!(
                json!(resources),
                json!({"limits": {"cpu": "1", "memory": expected}, "requests": {"memory": limit}})
            );
        }
    }
}
