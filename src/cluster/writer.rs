//! Writes to other people's objects without staying the manager of any field.
//!
//! The API server records whoever changes a field, and a later Helm 4 upgrade, rollback or takeover
//! would conflict with that record. No single write avoids it, so a second one removes our entry.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use json_patch::Patch;

use super::{Api, ApiError};
use crate::model::{
    object::{Object, ObjectKey},
    patch,
};

/// Applies `patch` if the object is still as it was `read`; otherwise fails with a conflict.
///
/// An empty patch only finishes an earlier write that was cut short.
pub async fn write(api: &Api, key: &ObjectKey, read: &Object<'_>, patch: Patch) -> Result<(), ApiError> {
    let mut current = if patch.0.is_empty() {
        None
    } else {
        Some(api.patch(key, "", &patch::conditional(read, patch)).await?)
    };
    let again = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(7);
    let given = (|| give_back(api, key, current.take())).retry(again).when(ApiError::is_stale).await;
    given.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}

/// Removes our entry from the object, which is read unless it is `known`.
async fn give_back(api: &Api, key: &ObjectKey, known: Option<Bytes>) -> Result<(), ApiError> {
    let json = if known.is_some() { known } else { api.get(key).await? };
    let Some(object) = json.as_deref().and_then(|json| Object::parse(json).ok()) else { return Ok(()) };
    let patch = patch::give_back_fields(&object);
    if !patch.0.is_empty() {
        api.patch(key, "", &patch::conditional(&object, patch)).await?;
    }
    Ok(())
}
