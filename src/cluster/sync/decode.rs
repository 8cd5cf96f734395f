//! Decodes records off the async threads, within a fixed budget of memory.

use std::time::Instant;

use tokio::sync::Semaphore;

use crate::model::helm::{HistoryId, Listing, Payload, RecordError};

/// Nearly all real records unpack to less.
const ORDINARY_BYTES: usize = 4 << 20;

// Separate lanes, so that a flood of huge records cannot hold up ordinary ones. Decoding takes about
// the unpacked size, which makes 8 MiB for the first lane and 64 MiB for the second.
static ORDINARY: Semaphore = Semaphore::const_new(2);
static LARGE: Semaphore = Semaphore::const_new(1);

pub async fn run<T: Send + 'static>(
    payload: Payload,
    work: impl FnOnce(&Payload) -> Result<T, RecordError> + Send + 'static,
) -> Result<T, RecordError> {
    let lane = if payload.unpacked_size() <= ORDINARY_BYTES { &ORDINARY } else { &LARGE };
    // The permit goes with the work, which runs on even if the caller gives up.
    let permit = lane.acquire().await.map_err(|_| RecordError::OutOfTime)?;
    let task = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work(&payload)
    });
    task.await.unwrap_or(Err(RecordError::OutOfTime))
}

pub async fn listing(
    payload: Result<Payload, RecordError>,
    history: &HistoryId,
    deadline: Option<Instant>,
) -> Result<Listing, RecordError> {
    let history = history.clone();
    run(payload?, move |payload| payload.listing(&history, deadline)).await
}
