//! Asks the API server what it would make of Helm's write, without making it.

use bytes::Bytes;
use http::{Request, header};
use serde_json::{Value, json};

use super::{Api, ApiError, api::read, resources::escape};
use crate::model::object::ObjectKey;

fn root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

/// How Helm writes an object. A `strict` write is refused for a field that the kind lacks, as an apply always is.
#[derive(Clone, Copy)]
pub enum DryRun {
    Create {
        strict: bool,
    },
    Apply {
        force: bool,
    },
    /// On the client: a strategic merge patch, or a plain one for a custom resource.
    Patch,
    /// With `--force`. The object must carry its resourceVersion.
    Overwrite {
        strict: bool,
    },
}

impl Api {
    /// The write as Helm's field manager, at the object's own apiVersion. Returns what would be stored.
    pub async fn dry_run(&self, key: &ObjectKey, object: &Value, how: DryRun) -> Result<Bytes, ApiError> {
        let verb = match how {
            DryRun::Create { .. } => "create",
            DryRun::Overwrite { .. } => "update",
            DryRun::Apply { .. } | DryRun::Patch => "patch",
        };
        let (resource, action) = self.resource(verb, &key.kind())?;
        let api_version = object.get("apiVersion").and_then(Value::as_str).unwrap_or_default();
        let scope = match key.namespace() {
            "" => String::new(),
            namespace => format!("/namespaces/{}", escape(namespace)),
        };
        let is_strict = matches!(how, DryRun::Create { strict: true } | DryRun::Overwrite { strict: true });
        let query =
            format!("dryRun=All&fieldManager=helm{}", if is_strict { "&fieldValidation=Strict" } else { "" });
        let collection = format!("{}{scope}/{}", root(api_version), resource.plural);
        let url = format!("{collection}/{}?{query}", escape(key.name()));
        let send = async |request: http::request::Builder, content_type: &str| {
            let request = request.header(header::CONTENT_TYPE, format!("application/{content_type}"));
            read(&action, self.open(&action, request, object.to_string().into()).await?).await
        };
        match how {
            DryRun::Create { .. } => send(Request::post(format!("{collection}?{query}")), "json").await,
            DryRun::Apply { force } => {
                send(Request::patch(format!("{url}&force={force}")), "apply-patch+yaml").await
            }
            DryRun::Overwrite { .. } => send(Request::put(&url), "json").await,
            DryRun::Patch => match send(Request::patch(&url), "strategic-merge-patch+json").await {
                Err(error) if error.code == 415 => send(Request::patch(&url), "merge-patch+json").await,
                sent => sent,
            },
        }
    }

    /// Whether the user has the right to delete the object, or with an empty name every one of its kind there.
    pub async fn may_delete(&self, key: &ObjectKey) -> Result<bool, ApiError> {
        let (resource, action) = self.resource("review the right to delete", &key.kind())?;
        let attributes = json!({
            "verb": "delete",
            "group": key.group(),
            "resource": resource.plural,
            "namespace": key.home(),
            "name": key.name(),
        });
        let review = json!({"spec": {"resourceAttributes": attributes}}).to_string();
        let request = Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
            .header(header::CONTENT_TYPE, "application/json");
        let answer = read(&action, self.open(&action, request, review.into()).await?).await?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        Ok(answer.pointer("/status/allowed") == Some(&Value::Bool(true)))
    }

    /// The OpenAPI document of one version of a group.
    pub async fn schema(&self, group: &str, version: &str) -> Result<Bytes, ApiError> {
        let path = format!("/openapi/v3/apis/{}/{}", escape(group), escape(version));
        self.fetch("read a schema", &path, "application/json").await
    }

    /// The API server's version, such as `v1.34.3`.
    pub async fn version(&self) -> Result<String, ApiError> {
        let body = self.fetch("read the API server's version", "/version", "application/json").await?;
        let version: Value = serde_json::from_slice(&body).unwrap_or_default();
        Ok(version.get("gitVersion").and_then(Value::as_str).unwrap_or_default().into())
    }
}
