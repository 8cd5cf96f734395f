//! What a preview asks the API server: dry runs of Helm's writes, the user's rights, schemas and its version.

use bytes::Bytes;
use kube::core::params::{Patch, PatchParams, PostParams};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Api, ApiError,
    request::{ApiRequest, is_addressable},
    resources::escape,
};
use crate::model::object::ObjectKey;

const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

/// The ways in which Helm writes an object. With `strict`, the API server refuses an unknown field, as it always does
/// for a server-side apply.
#[derive(Clone, Copy)]
pub enum DryRun {
    Create {
        strict: bool,
    },
    Apply {
        force: bool,
    },
    /// Helm's client-side update: a strategic merge patch, or a JSON merge patch for a custom resource.
    Patch,
    /// The PUT that `--force` sends. The object must carry its resourceVersion.
    Overwrite {
        strict: bool,
    },
}

impl DryRun {
    fn verb(self) -> &'static str {
        match self {
            Self::Create { .. } => "create",
            Self::Overwrite { .. } => "update",
            Self::Apply { .. } | Self::Patch => "patch",
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AccessReview {
    status: AccessStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AccessStatus {
    allowed: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServerVersion {
    git_version: String,
}

impl Api {
    /// Tries the write as Helm's field manager, at the object's own apiVersion. Returns what would be stored.
    pub async fn dry_run(&self, key: &ObjectKey, object: &Value, write: DryRun) -> Result<Bytes, ApiError> {
        let (resource, action) = self.resource(write.verb(), &key.kind())?;
        let api_version = object.get("apiVersion").and_then(Value::as_str).unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let collection = resource.collection_at(group, version, key.namespace());
        let name = key.name();
        if !is_addressable(name) && !matches!(write, DryRun::Create { .. }) {
            // Callers take a 404 to mean that something else, such as the namespace, has to be created first.
            return Err(ApiError::invalid_name(&action));
        }

        let manager = self.dry_run_manager;
        let post_params = PostParams { dry_run: true, field_manager: Some(manager.into()) };
        let patch_params = PatchParams::apply(manager).dry_run();
        let built = match write {
            DryRun::Create { .. } => collection.create(&post_params, object.to_string().into()),
            DryRun::Overwrite { .. } => collection.replace(name, &post_params, object.to_string().into()),
            DryRun::Apply { force } => {
                collection.patch(name, &PatchParams { force, ..patch_params.clone() }, &Patch::Apply(object))
            }
            DryRun::Patch => collection.patch(name, &patch_params, &Patch::Strategic(object)),
        };
        let mut request = ApiRequest::new(&action, built)?;
        if matches!(write, DryRun::Create { strict: true } | DryRun::Overwrite { strict: true }) {
            request = request.with_parameter("fieldValidation=Strict")?;
        }
        match self.fetch(request).await {
            // Custom resources do not support strategic merge patches.
            Err(error) if error.code == 415 && matches!(write, DryRun::Patch) => {
                let built = collection.patch(name, &patch_params, &Patch::Merge(object));
                self.fetch(ApiRequest::new(&action, built)?).await
            }
            result => result,
        }
    }

    /// Whether the user may delete the object. An empty name stands for every object of the kind in that namespace.
    pub async fn may_delete(&self, key: &ObjectKey) -> Result<bool, ApiError> {
        let (resource, action) = self.resource("review the right to delete", &key.kind())?;
        let attributes = json!({
            "verb": "delete",
            "group": key.group(),
            "resource": resource.plural,
            "namespace": key.home(),
            "name": key.name(),
        });
        let review = json!({"spec": {"resourceAttributes": attributes}});
        let reviews = kube::core::Request::new(ACCESS_REVIEWS);
        let built = reviews.create(&PostParams::default(), review.to_string().into());
        let body = self.fetch(ApiRequest::new(&action, built)?).await?;
        let answer: AccessReview = serde_json::from_slice(&body).unwrap_or_default();
        Ok(answer.status.allowed)
    }

    /// The OpenAPI document of one version of a group.
    pub async fn schema(&self, group: &str, version: &str) -> Result<Bytes, ApiError> {
        let path = format!("/openapi/v3/apis/{}/{}", escape(group), escape(version));
        self.fetch(ApiRequest::get("read a schema", &path)?).await
    }

    /// The API server's version, such as `v1.34.3`.
    pub async fn version(&self) -> Result<String, ApiError> {
        let body = self.fetch(ApiRequest::get("read the API server's version", "/version")?).await?;
        let version: ServerVersion = serde_json::from_slice(&body).unwrap_or_default();
        Ok(version.git_version)
    }
}
