//! Prints JSON values as YAML.

use anyhow::Result;
use germline_api::GermlineToolSpec;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// Use this in place of `serde_saphyr::to_string`, which writes a JSON number as a map with serde_json's reserved key.
pub fn to_string(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(&YamlValue(&serde_json::to_value(value)?))?)
}

/// A GermlineTool as a person would write it.
pub fn germline_tool(name: &str, namespace: Option<&str>, spec: &GermlineToolSpec) -> Value {
    let mut object = json!({"apiVersion": "germline.dev/v1alpha1", "kind": "GermlineTool", "metadata": {"name": name}});
    namespace.into_iter().for_each(|namespace| object["metadata"]["namespace"] = namespace.into());
    object["spec"] = spec.without_defaults();
    object
}

struct YamlValue<'a>(&'a Value);

impl Serialize for YamlValue<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            // Kubernetes has no other numbers than these.
            Value::Number(number) => match (number.as_i64(), number.as_f64()) {
                (Some(whole), _) => serializer.serialize_i64(whole),
                (_, Some(double)) => serializer.serialize_f64(double),
                _ => Err(serde::ser::Error::custom(format!("the number {number} is too large for Kubernetes"))),
            },
            Value::Array(items) => serializer.collect_seq(items.iter().map(YamlValue)),
            Value::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(name, field)| (name, YamlValue(field))))
            }
            other => other.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_as_numbers() {
        let value = serde_json::json!({"port": 8080, "more": [{"share": 0.5}, -1, "2", null]});
        let text = to_string(&value).unwrap();
        assert!(text.starts_with("port: 8080\n") && text.contains("share: 0.5\n"), "{text}");
        assert_eq!(serde_saphyr::from_str::<Value>(&text).unwrap(), value);
    }
}
