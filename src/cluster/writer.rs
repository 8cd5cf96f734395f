//! Writes to other people's objects without staying the manager of any field.
//!
//! The API server records the manager of each changed field in managedFields, and a later Helm 4 upgrade, rollback or
//! takeover would conflict with our entry. No single write avoids the entry, so a second write removes it.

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
const CLEANUP_RETRIES: usize = 7;

/// Applies `patch` if the object has not changed since `original` was read, and otherwise fails with a conflict.
///
/// An empty patch only removes the entry that an interrupted write left behind.
pub async fn write(api: &Api, key: &ObjectKey, original: &Object<'_>, patch: Patch) -> Result<(), ApiError> {
    let mut stored = None;
    if !patch.0.is_empty() {
        stored = Some(api.json_patch(key, &patch::conditional(original, patch)).await?);
    }
    // Only the first try can use the response to the patch. Later tries read the object again.
    let result = (|| remove_our_manager(api, key, stored.take()))
        .retry(ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(CLEANUP_RETRIES))
        .when(ApiError::is_stale)
        .await;
    match result {
        Err(error) if error.is_not_found() => Ok(()),
        result => result,
    }
}

/// Removes our entry from the object's managedFields. The object is read first, unless `stored` has its JSON.
async fn remove_our_manager(api: &Api, key: &ObjectKey, stored: Option<Bytes>) -> Result<(), ApiError> {
    let json = if stored.is_some() { stored } else { api.get(key).await? };
    let Some(json) = json else { return Ok(()) };
    let Ok(object) = Object::parse(&json) else { return Ok(()) };
    let patch = patch::remove_own_manager(&object);
    if !patch.0.is_empty() {
        api.json_patch(key, &patch::conditional(&object, patch)).await?;
    }
    Ok(())
}
