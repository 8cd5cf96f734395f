//! The paths in a managedFields entry, and the values that they lead to.

use std::fmt;

use serde_json::{Map, Value};

/// Whether a field manager's name shows that a person made the edit, with kubectl or a tool like it.
pub fn is_person(manager: &str) -> bool {
    const INTERACTIVE_TOOLS: [&str; 9] =
        ["helm", "before-first-apply", "k9s", "oc", "dashboard", "headlamp", "lens", "node-fetch", "Mozilla"];
    manager.starts_with("kubectl") || INTERACTIVE_TOOLS.iter().any(|tool| tool.eq_ignore_ascii_case(manager))
}

/// One field, in the API server's notation: `f:` starts a name, and `k:` the keys of a list item.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldPath(Vec<String>);

impl FieldPath {
    /// A path with no list in it.
    pub fn of(names: &[&str]) -> Self {
        Self(names.iter().map(|name| format!("f:{name}")).collect())
    }

    /// The leaf fields of a `fieldsV1` value. Members of sets (`v:`) are left out, since two writers of one member
    /// always agree.
    pub fn all_in(json: &str) -> Vec<Self> {
        fn walk(node: &Map<String, Value>, path: &mut Vec<String>, found: &mut Vec<FieldPath>) {
            for (step, below) in node.iter().filter(|(step, _)| step.starts_with(['f', 'k'])) {
                path.push(step.clone());
                match below.as_object().filter(|below| !below.is_empty()) {
                    Some(below) => walk(below, path, found),
                    None if step.starts_with('f') => found.push(FieldPath(path.clone())),
                    None => {}
                }
                path.pop();
            }
        }
        let mut found = Vec::new();
        walk(&serde_json::from_str(json).unwrap_or_default(), &mut Vec::new(), &mut found);
        found
    }

    /// The value that `object` has here. A null counts as none.
    pub fn value_in<'v>(&self, object: &'v Value) -> Option<&'v Value> {
        let found = self.0.iter().try_fold(object, |node, step| match step.split_at_checked(2)? {
            ("f:", name) => node.get(name),
            (_, keys) => list_item(node, keys),
        });
        found.filter(|value| !value.is_null())
    }

    /// Whether `other` is a field inside this one.
    pub fn contains(&self, other: &Self) -> bool {
        other.0.len() > self.0.len() && other.0.starts_with(&self.0)
    }
}

/// The item of `list` that has the `keys`, which are a JSON map such as `{"name":"app"}`.
fn list_item<'v>(list: &'v Value, keys: &str) -> Option<&'v Value> {
    let keys: Map<String, Value> = serde_json::from_str(keys).ok()?;
    let has_key = |item: &Value, key: &String, value: &Value| match item.get(key) {
        Some(own) => own == value,
        // A chart may leave out a port's protocol, which is part of its key.
        None => key == "protocol" && value == "TCP",
    };
    list.as_array()?.iter().find(|item| keys.iter().all(|(key, value)| has_key(item, key, value)))
}

/// As the API server prints it in a conflict: `spec.containers[name="app"].image`.
impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match step.split_at_checked(2).unwrap_or_default() {
                ("f:", name) => write!(f, "{}{name}", if position == 0 { "" } else { "." })?,
                (_, keys) => {
                    let keys: Map<String, Value> = serde_json::from_str(keys).unwrap_or_default();
                    let pairs: Vec<_> = keys.iter().map(|(key, value)| format!("{key}={value}")).collect();
                    write!(f, "[{}]", pairs.join(","))?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_path_finds_its_list_item_though_the_chart_omits_the_protocol() {
        let held = json!({"f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:targetPort": {}}}});
        let [path] = &FieldPath::all_in(&held.to_string())[..] else { panic!("one path") };
        assert_eq!(path.to_string(), r#"ports[port=80,protocol="TCP"].targetPort"#);
        let ports = json!({"ports": [{"port": 80, "protocol": "UDP", "targetPort": 1}, {"port": 80, "targetPort": 2}]});
        assert_eq!(path.value_in(&ports), Some(&json!(2)));
    }
}
