//! Asks the API server what it would make of Helm's write, without making it.

use http::{Request, header};
use serde_json::Value;

use super::{Api, ApiError, api::read, resources::escape};
use crate::object::ObjectKey;

fn root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

impl Api {
    /// The kinds served at exactly this version. Discovery keeps only each kind's preferred one.
    pub async fn kinds_at(&self, api_version: &str) -> Result<Vec<String>, ApiError> {
        let action = format!("discover {api_version}");
        let body = match self.fetch(&action, &root(api_version), "application/json").await {
            Err(error) if error.is_not_found() => return Ok(Vec::new()),
            body => body?,
        };
        let list: Value = serde_json::from_slice(&body).unwrap_or_default();
        let resources = list.get("resources").and_then(Value::as_array).into_iter().flatten();
        Ok(resources.filter_map(|resource| Some(resource.get("kind")?.as_str()?.to_owned())).collect())
    }

    /// A server-side apply of `object` as Helm's field manager, as a dry run.
    pub async fn rehearse_apply(&self, key: &ObjectKey, object: &Value, force: bool) -> Result<(), ApiError> {
        let (resource, action) = self.resource("patch", &key.kind())?;
        let api_version = object.get("apiVersion").and_then(Value::as_str).unwrap_or_default();
        let scope = match key.namespace() {
            "" => String::new(),
            namespace => format!("/namespaces/{}", escape(namespace)),
        };
        let (root, plural, name) = (root(api_version), &resource.plural, escape(key.name()));
        let request = Request::patch(format!(
            "{root}{scope}/{plural}/{name}?dryRun=All&fieldManager=helm&force={force}"
        ))
        .header(header::CONTENT_TYPE, "application/apply-patch+yaml");
        read(&action, self.open(&action, request, object.to_string().into()).await?).await.map(drop)
    }
}
