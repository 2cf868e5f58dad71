//! What the API server does to a resource before the operator sees it, from the same schema.

use serde_json::Value;

use crate::api::Problem;

/// Names an unknown field, drops empty ones, and reads `"3"` and `3` alike.
pub fn conform(value: &mut Value, schema: &Value, path: &str) -> Result<(), Problem> {
    if let Some(converted) = convert(value, schema["type"].as_str()) {
        *value = converted;
    }
    match value {
        Value::Object(fields) => {
            let below =
                |name: &str| format!("{path}.{name:.100}").trim_start_matches('.').to_owned();
            if let Some(known) = schema["properties"].as_object()
                && let Some(name) = fields.keys().find(|name| !known.contains_key(*name))
            {
                let nearest = nearest(name, known.keys().map(String::as_str));
                let advice = format!("no such field; the nearest is {nearest}");
                return Err(Problem::new(below(name), advice));
            }
            fields.retain(|_, field| !field.is_null());
            for (name, field) in fields {
                let schema =
                    schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
                conform(field, schema, &below(name))?;
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                conform(item, &schema["items"], &format!("{path}[{index}]"))?;
            }
        }
        Value::Number(_) | Value::Bool(_) if schema["type"] == "string" => {
            return Err(Problem::new(path, "must be text; put it in quotes"));
        }
        _ => {}
    }
    Ok(())
}

pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> &'a str {
    let name = format!("{name:.100}").to_lowercase();
    let likeness =
        |known: &str| strsim::normalized_damerau_levenshtein(&name, &known.to_lowercase());
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

fn convert(value: &Value, kind: Option<&str>) -> Option<Value> {
    match (kind, value) {
        (Some("integer"), Value::String(text)) => whole_number(text.trim()),
        // Also without a type, as in `config`: the API server stores 6.0 as 6.
        (Some("integer") | None, Value::Number(number)) => whole_number(&number.to_string()),
        (Some("boolean"), Value::String(text)) => text.parse::<bool>().ok().map(Value::from),
        // A fraction has lost its spelling: 1.10 and 1.1 are different names.
        (Some("string"), Value::Number(number)) if !number.is_f64() => {
            Some(number.to_string().into())
        }
        _ => None,
    }
}

/// Helm renders large integers as floats.
fn whole_number(text: &str) -> Option<Value> {
    let exact = |float: &f64| float.fract() == 0.0 && float.abs() < 2_f64.powi(53);
    let from_float = || text.parse().ok().filter(exact).map(|float| float as i64);
    text.parse::<i64>().ok().or_else(from_float).map(Value::from)
}
