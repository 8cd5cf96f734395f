//! Writes to other people's objects without staying the manager of any field.
//!
//! The API server records whoever changes a field, and a later Helm 4 upgrade, rollback or takeover
//! would conflict with that record. No single write avoids it, so a second one removes our entry.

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
    let mut attempts = 0;
    loop {
        let json: Option<Bytes> = match current.take() {
            Some(json) => Some(json),
            None => api.get(key).await?,
        };
        let Some(object) = json.as_deref().and_then(|json| Object::parse(json).ok()) else { return Ok(()) };
        let give_back = patch::give_back_fields(&object);
        if give_back.0.is_empty() {
            return Ok(());
        }
        attempts += 1;
        match api.patch(key, "", &patch::conditional(&object, give_back)).await {
            Err(error) if error.is_not_found() => return Ok(()),
            Err(error) if error.is_stale() && attempts < 8 => {}
            result => return result.map(drop),
        }
    }
}
