//! An object's body as Helm sends it, and as the API server stores it.

use serde_json::{Value, json};

use super::{ManifestObject, Role};
use crate::model::{
    immutable::with_string_data_encoded,
    names,
    object::{ReleaseId, SECRET},
};

impl ManifestObject {
    /// The object's body, with a Secret's `stringData` put into `data` as the API server does.
    pub fn as_stored(&self) -> Option<Value> {
        let body = self.body()?;
        Some(if self.key().is(&SECRET) { with_string_data_encoded(body) } else { body.clone() })
    }

    /// The body that Helm sends. A template gets the ownership label and annotations of `release`.
    pub fn written(&self, release: Option<&ReleaseId>) -> Option<Value> {
        let mut body = self.body()?.clone();
        // In a merge patch, None removes the field.
        let namespace = match self.key().namespace() {
            "" => None,
            namespace => Some(namespace),
        };
        json_patch::merge(&mut body, &json!({"metadata": {"namespace": namespace}}));
        if let Some(ReleaseId { name, namespace }) = release
            && self.role == Role::Template
        {
            let annotations = json!({names::RELEASE_NAME: name, names::RELEASE_NAMESPACE: namespace});
            let metadata = json!({"labels": {names::MANAGED_BY: "Helm"}, "annotations": annotations});
            json_patch::merge(&mut body, &json!({"metadata": metadata}));
        }
        Some(body)
    }
}

/// A large number from values.yaml renders as `1.00066e+09`, and Helm sends that as an integer.
pub(super) fn make_numbers_whole(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(make_numbers_whole),
        Value::Array(items) => items.iter_mut().for_each(make_numbers_whole),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().and_then(|number| number.to_string().parse::<i64>().ok());
            if let Some(whole) = whole {
                *number = whole.into();
            }
        }
        _ => {}
    }
}
