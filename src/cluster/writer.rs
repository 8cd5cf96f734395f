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

/// How often the second write is repeated when another writer gets in first.
const GIVE_BACK_RETRIES: usize = 7;

/// Applies `patch` if the object is still as it was `read`, and otherwise fails with a conflict.
///
/// An empty patch only finishes an earlier write that was cut short.
pub async fn write(api: &Api, key: &ObjectKey, read: &Object<'_>, patch: Patch) -> Result<(), ApiError> {
    let mut stored = None;
    if !patch.0.is_empty() {
        stored = Some(api.json_patch(key, &patch::conditional(read, patch)).await?);
    }
    // Only the first try can use the answer to the patch. The later ones read the object again.
    let result = (|| remove_our_manager(api, key, stored.take()))
        .retry(ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(GIVE_BACK_RETRIES))
        .when(ApiError::is_stale)
        .await;
    match result {
        Err(error) if error.is_not_found() => Ok(()),
        result => result,
    }
}

/// Removes our entry from the object's managedFields. It reads the object unless `stored` has it.
async fn remove_our_manager(api: &Api, key: &ObjectKey, stored: Option<Bytes>) -> Result<(), ApiError> {
    let json = if stored.is_some() { stored } else { api.get(key).await? };
    let Some(json) = json else { return Ok(()) };
    let Ok(object) = Object::parse(&json) else { return Ok(()) };
    let patch = patch::give_back_fields(&object);
    if !patch.0.is_empty() {
        api.json_patch(key, &patch::conditional(&object, patch)).await?;
    }
    Ok(())
}
