//! Merging `podTemplate` over a generated pod.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::api::Problem;

/// Objects merge by key, where null removes one. Lists of named items merge by name.
pub fn merge(base: &mut Value, patch: &Value) {
    let named = |items: &[Value]| items.iter().all(|item| item["name"].is_string());
    if patch.is_object() && !base.is_object() {
        *base = json!({});
    }
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    base.remove(key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (Value::Array(base), Value::Array(patch))
            if named(base) && named(patch) && !patch.is_empty() =>
        {
            // Items of the patch may share a name, as two mounts of one volume do.
            let generated = base.len();
            for item in patch {
                match base[..generated].iter_mut().find(|known| known["name"] == item["name"]) {
                    Some(known) => merge(known, item),
                    None => base.push(item.clone()),
                }
            }
        }
        (base, patch) => *base = patch.clone(),
    }
}

/// The schema admits any object as a template, so a misspelt field is caught here.
pub fn check(pod: &Value) -> Result<(), Problem> {
    let parsed: Pod = serde_path_to_error::deserialize(pod).map_err(|error| {
        Problem::new(format!("spec.podTemplate.{}", error.path()), error.inner())
    })?;
    match first_dropped(pod, &json!(parsed)) {
        Some(path) => Err(Problem::new(
            format!("spec.podTemplate{path}"),
            "is not a field of a pod; see kubectl explain pod.spec",
        )),
        None => Ok(()),
    }
}

fn first_dropped(given: &Value, kept: &Value) -> Option<String> {
    let within = |step: String, given, kept| Some(step + &first_dropped(given, kept)?);
    match given {
        Value::Null => None,
        _ if kept.is_null() => Some(String::new()),
        Value::Object(fields) => {
            fields.iter().find_map(|(key, field)| within(format!(".{key}"), field, &kept[key]))
        }
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(n, item)| within(format!("[{n}]"), item, &kept[n]))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn named_items_merge_and_other_lists_replace() {
        let mut spec = json!({
            "containers": [{"name": "klamm", "image": "a", "args": ["x"]}],
            "securityContext": {"runAsUser": 1, "fsGroup": 1},
        });
        let patch = json!({
            "containers": [{"name": "side", "image": "b"}, {"name": "klamm", "args": ["y"]}],
            "securityContext": {"runAsUser": null},
        });
        merge(&mut spec, &patch);
        let expected = json!({
            "containers": [
                {"name": "klamm", "image": "a", "args": ["y"]},
                {"name": "side", "image": "b"},
            ],
            "securityContext": {"fsGroup": 1},
        });
        assert_eq!(spec, expected);
    }

    #[test]
    fn a_wrong_field_is_named() {
        let field = |spec| check(&json!({"spec": spec})).map_err(|problem| problem.field);
        let limited = json!({"name": "side", "resources": {"limits": {"cpu": 1}}});
        assert_eq!(field(json!({"containers": [limited]})), Ok(()));
        assert_eq!(
            field(json!({"containers": [], "tolerations": [{"kee": "a"}]})).unwrap_err(),
            "spec.podTemplate.spec.tolerations[0].kee"
        );
        assert_eq!(
            field(json!({"containers": [], "nodeSelector": ["a"]})).unwrap_err(),
            "spec.podTemplate.spec.nodeSelector"
        );
    }
}
