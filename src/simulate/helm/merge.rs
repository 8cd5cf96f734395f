//! The object that one of Helm's writes leaves stored, as far as that can be told with no dry run.

use serde_json::Value;

use super::{Deploy, Forecast};
use crate::model::{immutable, object::ObjectKey};

impl Forecast {
    /// Helm sets what it writes, removes what only the earlier manifest had, and leaves the rest of the `stored`
    /// object. A removed field is null here, and a list is taken to be replaced whole.
    pub fn after_write(&self, deploy: &Deploy, key: &ObjectKey, stored: &Value, written: &Value) -> Value {
        let written = immutable::with_string_data_encoded(written);
        if self.overwrites {
            return written;
        }
        let earlier = deploy.current_templates().find(|object| object.key() == key);
        let earlier = earlier.and_then(|object| object.as_stored()).unwrap_or_default();
        let mut result = three_way(&earlier, stored, &written);
        if !self.server_side {
            return result;
        }
        // A server-side apply replaces these fields whole.
        for path in immutable::atomic_fields(key) {
            let pointer = format!("/{}", path.replace('.', "/"));
            if let Some((target, value)) = result.pointer_mut(&pointer).zip(written.pointer(&pointer)) {
                target.clone_from(value);
            }
        }
        result
    }
}

fn three_way(earlier: &Value, stored: &Value, written: &Value) -> Value {
    let (Value::Object(stored), Value::Object(written)) = (stored, written) else { return written.clone() };
    let mut result = stored.clone();
    for (name, before) in earlier.as_object().into_iter().flatten() {
        if !written.contains_key(name) && !before.is_null() {
            result.insert(name.clone(), Value::Null);
        }
    }
    for (name, value) in written {
        let before = earlier.get(name).unwrap_or(&Value::Null);
        let held = stored.get(name).unwrap_or(&Value::Null);
        result.insert(name.clone(), three_way(before, held, value));
    }
    result.into()
}
