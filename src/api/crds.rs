//! The CustomResourceDefinitions.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{BrokerCluster, BrokerUser, ConsumerGroup, CoordinatorEnsemble, Topic};

pub fn all() -> [Value; 5] {
    [
        CoordinatorEnsemble::crd(),
        BrokerCluster::crd(),
        Topic::crd(),
        ConsumerGroup::crd(),
        BrokerUser::crd(),
    ]
    .map(complete)
}

/// Adds what every kind has.
fn complete(crd: CustomResourceDefinition) -> Value {
    let mut crd = json!(crd);
    // Helm would otherwise delete the CRDs on uninstall, and every resource with them.
    crd["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});

    let version = &mut crd["spec"]["versions"][0];
    let ready = |field| format!(r#".status.conditions[?(@.type=="Ready")].{field}"#);
    let columns = &mut version["additionalPrinterColumns"];
    *columns = [json!({"name": "Ready", "type": "string", "jsonPath": ready("status")})]
        .into_iter()
        .chain(columns.as_array().into_iter().flatten().cloned())
        .chain([
            json!({"name": "Reason", "type": "string", "jsonPath": ready("reason")}),
            json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
            json!({"name": "Message", "type": "string", "jsonPath": ready("message"), "priority": 1}),
        ])
        .collect();

    let schema = &mut version["schema"]["openAPIV3Schema"];
    // Without it, kstatus calls a resource current before the operator has seen it.
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    unwrap_descriptions(schema);
    crd
}

/// Doc comments are wrapped for the source; `kubectl explain` wraps them again for the terminal.
fn unwrap_descriptions(schema: &mut Value) {
    for (key, value) in schema.as_object_mut().into_iter().flatten() {
        match value {
            Value::String(text) if key == "description" => *text = text.replace('\n', " "),
            _ => unwrap_descriptions(value),
        }
    }
}
