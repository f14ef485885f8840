//! Changes to the chart's values, and the values as text for the user's repository.

use serde_json::{Map, Value};

const HIDDEN: &str = "(hidden)";

pub fn text<'a>(values: &'a Value, pointer: &str) -> &'a str {
    values
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

pub fn list(values: &Value, key: &str) -> Vec<Value> {
    values
        .get(key)
        .and_then(Value::as_array)
        .cloned()
        .unwrap_or_default()
}

/// Sets the value at a path of keys, and makes the maps on the way.
pub fn set(values: &mut Value, path: &[&str], value: impl Into<Value>) {
    let Some((key, rest)) = path.split_first() else {
        *values = value.into();
        return;
    };
    if !values.is_object() {
        *values = Map::new().into();
    }
    if let Some(map) = values.as_object_mut() {
        set(map.entry(*key).or_insert(Value::Null), rest, value);
    }
}

/// Leaves what the user has chosen.
pub fn set_default(values: &mut Value, path: &[&str], value: impl Into<Value>) {
    if path
        .iter()
        .try_fold(&*values, |map, key| map.get(key))
        .is_none_or(Value::is_null)
    {
        set(values, path, value);
    }
}

pub fn add_to_list(values: &mut Value, key: &str, item: Value) {
    let mut items = list(values, key);
    if !items.contains(&item) {
        items.push(item);
    }
    set(values, &[key], items);
}

pub fn to_yaml(values: &Value) -> String {
    let mut shown = values.clone();
    for pointer in ["/env", "/sync/env"] {
        let variables = shown.pointer_mut(pointer).and_then(Value::as_array_mut);
        for variable in variables.into_iter().flatten() {
            if may_be_secret(text(variable, "/name"), text(variable, "/value")) {
                set(variable, &["value"], HIDDEN);
            }
        }
    }
    let mut out = String::new();
    write_block(&shown, "", &mut out);
    out
}

/// A proxy's URL can hold a login too.
fn may_be_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let sounds_secret = ["PASS", "SECRET", "TOKEN", "KEY", "AUTH"]
        .iter()
        .any(|word| name.contains(word));
    !value.is_empty() && (sounds_secret || value.contains('@'))
}

fn write_block(map: &Value, indent: &str, out: &mut String) {
    for (key, value) in map.as_object().into_iter().flatten() {
        *out += &format!("{indent}{}:", scalar(key));
        match value {
            Value::Object(inner) if !inner.is_empty() => {
                out.push('\n');
                write_block(value, &format!("{indent}  "), out);
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                out.push('\n');
                for item in items {
                    *out += &format!("{indent}  - {}\n", flow(item));
                }
            }
            _ => *out += &format!(" {}\n", flow(value)),
        }
    }
}

/// On one line.
pub fn flow(value: &Value) -> String {
    match value {
        Value::String(string) => scalar(string),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(flow).collect::<Vec<_>>().join(", ")
        ),
        Value::Object(map) => {
            let mut fields: Vec<_> = map.iter().collect();
            // A rule reads best in this order.
            fields.sort_by_key(|(key, _)| (*key != "from", *key != "to"));
            let fields = fields
                .iter()
                .map(|(key, value)| format!("{}: {}", scalar(key), flow(value)));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

/// Quoted unless every YAML reader would take it for this very string.
fn scalar(string: &str) -> String {
    let is_keyword = [
        "y", "n", "yes", "no", "on", "off", "true", "false", "null", "inf", "nan",
    ]
    .contains(&&*string.to_ascii_lowercase());
    let is_plain = string.starts_with(|c: char| c.is_ascii_alphabetic())
        && !string.ends_with(':')
        && string
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"._-/:".contains(&b));
    if is_plain && !is_keyword {
        string.into()
    } else {
        Value::from(string).to_string()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_printed_values_read_back_the_same() {
        let values = json!({"image": {"tag": "1.10", "digest": ""}, "replicas": 3, "affinity": {}, "resources": null,
            "podLabels": {"a.io/b": "no", "c": "x: #y\n"}, "copyPullSecrets": ["a", "007"],
            "rules": [{"from": "*", "to": ["m.test:5000/a", "10.0.0.1:5000"], "fallback": true}]});
        assert_eq!(
            serde_saphyr::from_str::<Value>(&to_yaml(&values)).unwrap(),
            values
        );
    }

    #[test]
    fn passwords_in_the_environment_are_not_printed() {
        let env = json!([{"name": "HTTPS_PROXY", "value": "http://me:hunter2@proxy.test"},
            {"name": "AWS_SECRET_ACCESS_KEY", "value": "hunter2"}, {"name": "NO_PROXY", "value": "corp.test"}]);
        let printed = to_yaml(&json!({"env": env, "sync": {"env": env}}));
        assert!(
            !printed.contains("hunter2") && printed.contains("corp.test"),
            "{printed}"
        );
    }
}
