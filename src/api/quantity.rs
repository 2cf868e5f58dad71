//! Amounts such as `10Gi` and `50m`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Value")]
pub struct Quantity(pub String);

impl From<Value> for Quantity {
    fn from(value: Value) -> Self {
        Self(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }
}

impl Quantity {
    /// `None` unless it is a well-formed amount that is not negative.
    pub fn amount(&self) -> Option<f64> {
        let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..);
        let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
        binary
            .map(|(suffix, power)| (suffix, 1024_f64.powi(power)))
            .chain(decimal.map(|(suffix, power)| (suffix, 1000_f64.powi(power))))
            .find_map(|(suffix, unit)| {
                Some(self.0.strip_suffix(suffix)?.parse::<f64>().ok()? * unit)
            })
            .filter(|amount| amount.is_finite() && *amount >= 0.0)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_follow_their_suffix() {
        let amount = |text: &str| Quantity(text.to_owned()).amount();
        assert_eq!(amount("2Gi"), amount("2048Mi"));
        assert_eq!(amount("1.5k"), Some(1500.0));
        assert_eq!(amount("1e3"), Some(1000.0));
        assert_eq!(amount("500m"), Some(0.5));
        for bad in ["", "Gi", "10GB", "-1", "inf", "NaN"] {
            assert_eq!(amount(bad), None, "{bad}");
        }
    }
}
