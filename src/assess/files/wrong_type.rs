//! Names the fields that make an object unreadable.
//!
//! The parser's own message would quote the value. So each field is tried alone, which also needs no
//! second description of what the parser expects.

use serde_json::{Value, json};

pub struct Field<'a> {
    /// As in `spec.install.disableWait`.
    pub name: String,
    pub pointer: String,
    pub value: &'a Value,
}

pub fn fields<'a>(object: &'a Value, is_readable: impl Fn(&Value) -> bool) -> Vec<Field<'a>> {
    let accepts = |mut part: Value| {
        part.as_object_mut().into_iter().for_each(|fields| _ = fields.entry("metadata").or_insert(json!({})));
        is_readable(&part)
    };
    let mut found = Vec::new();
    search(Field { name: String::new(), pointer: String::new(), value: object }, &accepts, &mut found);
    found
}

/// `accepts` says whether an object that has only this field, with the given value, can be read.
fn search<'a>(field: Field<'a>, accepts: &dyn Fn(Value) -> bool, found: &mut Vec<Field<'a>>) {
    match field.value {
        value if accepts(value.clone()) => {}
        Value::Object(members) if accepts(json!({})) => {
            for (key, value) in members {
                let name = if field.name.is_empty() { key.clone() } else { format!("{}.{key}", field.name) };
                let pointer = format!("{}/{}", field.pointer, key.replace('~', "~0").replace('/', "~1"));
                search(Field { name, pointer, value }, &|value| accepts(json!({key: value})), found);
            }
        }
        Value::Array(items) if accepts(json!([])) => {
            for (position, value) in items.iter().enumerate() {
                let (name, pointer) =
                    (format!("{}[{position}]", field.name), format!("{}/{position}", field.pointer));
                search(Field { name, pointer, value }, &|value| accepts(json!([value])), found);
            }
        }
        _ => found.push(field),
    }
}
