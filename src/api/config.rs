//! Settings under Kafka's names.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Problem;
use crate::wire::kafka::settings::Scope;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Config(pub BTreeMap<String, Value>);

impl Config {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The values as brokers store and report them.
    pub fn checked(&self, scope: Scope) -> Result<BTreeMap<String, String>, Problem> {
        let check = |(name, value): (&String, &Value)| {
            let field = format!("spec.config[{name:.100}]");
            let text = as_text(value)
                .ok_or_else(|| Problem::new(&field, "must be a string, a number or a boolean"))?;
            let value = scope.check(name, &text).map_err(|error| Problem::new(field, error))?;
            Ok((name.clone(), value))
        };
        self.0.iter().map(check).collect()
    }
}

/// Helm holds every number as a float, and renders 604800000 as `6.048e+08`, quoted or not.
fn as_text(value: &Value) -> Option<String> {
    let text = match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ => return None,
    };
    // The cast saturates, which undoes the rounding of i64::MAX to a float.
    let whole = |float: &f64| float.fract() == 0.0 && float.abs() <= i64::MAX as f64;
    let float = text.parse().ok().filter(whole).filter(|_| text.contains(['.', 'e', 'E']));
    Some(float.map_or(text, |float| (float as i64).to_string()))
}

impl JsonSchema for Config {
    fn schema_name() -> Cow<'static, str> {
        "Config".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "maxProperties": 200,
            "additionalProperties": {"x-kubernetes-preserve-unknown-fields": true},
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn retention(value: Value) -> Result<String, String> {
        let config = Config([("retention.ms".to_owned(), value)].into());
        let checked = config.checked(Scope::Topic).map_err(|problem| problem.to_string())?;
        Ok(checked["retention.ms"].clone())
    }

    #[test]
    fn a_number_means_the_same_however_it_is_written() {
        for value in [json!(604800000), json!("604800000"), json!(6.048e+08), json!("6.048e+08")] {
            assert_eq!(retention(value).unwrap(), "604800000");
        }
        for value in [json!(i64::MAX), json!("9.223372036854776e+18")] {
            assert_eq!(retention(value).unwrap(), i64::MAX.to_string());
        }
        assert_eq!(retention(json!("9007199254740993")).unwrap(), "9007199254740993");
    }

    #[test]
    fn other_values_are_refused_by_field() {
        for value in [json!(1.5), json!("1e30"), json!("inf"), json!([1]), json!(null), json!(true)]
        {
            assert!(retention(value).unwrap_err().starts_with("spec.config[retention.ms]: "));
        }
    }
}
