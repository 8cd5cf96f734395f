//! Decodes records off the async threads, within a fixed budget of memory.

use std::time::Instant;

use tokio::sync::Semaphore;

use crate::model::helm::{HistoryId, Listing, Payload, RecordError};

/// Nearly all real records unpack to less.
const ORDINARY_BYTES: usize = 4 << 20;

// Large records wait in their own queue, so that a flood of them cannot hold up ordinary ones. Decoding takes about the
// unpacked size in memory: at most 8 MiB for the ordinary records, and 64 MiB for a large one.
static ORDINARY: Semaphore = Semaphore::const_new(2);
static LARGE: Semaphore = Semaphore::const_new(1);

/// Runs `work` on a blocking thread, once the budget has room for the record.
pub async fn run<T: Send + 'static>(
    payload: Payload,
    work: impl FnOnce(&Payload) -> Result<T, RecordError> + Send + 'static,
) -> Result<T, RecordError> {
    let queue = if payload.unpacked_size() <= ORDINARY_BYTES { &ORDINARY } else { &LARGE };
    // The thread holds the permit, because the work continues even if the caller gives up.
    let permit = queue.acquire().await.map_err(|_| RecordError::OutOfTime)?;
    let task = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work(&payload)
    });
    task.await.unwrap_or(Err(RecordError::OutOfTime))
}

/// Decodes the list of objects in a record.
pub async fn listing(
    payload: Result<Payload, RecordError>,
    history: &HistoryId,
    deadline: Option<Instant>,
) -> Result<Listing, RecordError> {
    let history = history.clone();
    run(payload?, move |payload| payload.listing(&history, deadline)).await
}
