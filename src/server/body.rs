//! Reads a request body within limits of size, time and total memory.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use http::StatusCode;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

/// A review holds two copies of an object, and JSON escapes can make a 1 MiB ConfigMap six times larger.
const MAX_BYTES: usize = 16 << 20;
const READ_TIME: Duration = Duration::from_secs(10);
/// How long a body waits for memory. This leaves most of the API server's timeout for the answer.
const QUEUE_TIME: Duration = Duration::from_secs(1);

// A body waits for its share of a pool of bytes. Small bodies need no share, and the largest have their own pool, so
// that large reviews cannot starve ordinary writes.
const SMALL_BYTES: usize = 64 << 10;
const MEDIUM_BYTES: usize = 3 << 20;
static MEDIUM: Semaphore = Semaphore::const_new(24 << 20);
static LARGE: Semaphore = Semaphore::const_new(2 * MAX_BYTES);

/// The capacity of a large body's buffer. glibc gives an allocation of this size back to the system when it is freed.
/// Smaller allocations stay with their thread, which kept 100 MiB after a flood. Only the part of the buffer that is
/// written takes memory.
const MMAP_BYTES: usize = 32 << 20;

/// Buffers of medium bodies, kept because fresh pages add a tenth or more to such a review's CPU time.
static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
const MAX_SPARE: usize = 8;

/// The HTTP status and the message with which a body is refused.
pub type BodyRefusal = (StatusCode, String);

/// A body in memory. It holds its share of a pool until it is dropped.
pub struct BufferedBody {
    pub bytes: Vec<u8>,
    _permit: Option<SemaphorePermit<'static>>,
}

impl Drop for BufferedBody {
    fn drop(&mut self) {
        let is_medium = (SMALL_BYTES + 1..=MEDIUM_BYTES).contains(&self.bytes.capacity());
        if !is_medium {
            return;
        }
        let mut spare = SPARE.lock();
        if spare.len() < MAX_SPARE {
            self.bytes.clear();
            spare.push(std::mem::take(&mut self.bytes));
        }
    }
}

fn buffer(size: usize) -> Vec<u8> {
    match size {
        ..=SMALL_BYTES => Vec::with_capacity(size),
        _ if size <= MEDIUM_BYTES => {
            let spare = SPARE.lock().pop();
            spare.filter(|spare| spare.capacity() >= size).unwrap_or_else(|| Vec::with_capacity(size))
        }
        _ => Vec::with_capacity(MMAP_BYTES),
    }
}

fn too_large() -> BodyRefusal {
    (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than the limit of {} MiB", MAX_BYTES >> 20))
}

/// Waits for `size` bytes of the pool for that size. Returns None for a small body, which needs no pool.
async fn reserve(size: usize) -> Result<Option<SemaphorePermit<'static>>, BodyRefusal> {
    let pool = match size {
        ..=SMALL_BYTES => return Ok(None),
        _ if size <= MEDIUM_BYTES => &MEDIUM,
        _ if size <= MAX_BYTES => &LARGE,
        _ => return Err(too_large()),
    };
    let size = u32::try_from(size).map_err(|_| too_large())?;
    match timeout(QUEUE_TIME, pool.acquire_many(size)).await {
        Ok(Ok(permit)) => Ok(Some(permit)),
        _ => {
            Err((StatusCode::SERVICE_UNAVAILABLE, "overloaded: too many large reviews at once; retry".into()))
        }
    }
}

pub async fn read(mut body: Body) -> Result<BufferedBody, BodyRefusal> {
    let declared = usize::try_from(body.size_hint().lower()).map_err(|_| too_large())?;
    let mut permit = reserve(declared).await?;
    let mut allowed = declared.max(SMALL_BYTES);
    let mut bytes = buffer(declared);
    let reading = async {
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|cause| (StatusCode::BAD_REQUEST, format!("cannot read the body: {cause}")))?;
            let Some(data) = frame.data_ref() else { continue };
            // Only a body with no declared length can outgrow its share.
            if bytes.len() + data.len() > allowed {
                if bytes.len() + data.len() > MAX_BYTES {
                    return Err(too_large());
                }
                permit = reserve(MAX_BYTES).await?;
                allowed = MAX_BYTES;
            }
            bytes.extend_from_slice(data);
        }
        Ok(())
    };
    let slow = |_| {
        (StatusCode::REQUEST_TIMEOUT, format!("the body did not arrive within {} s", READ_TIME.as_secs()))
    };
    let result = timeout(READ_TIME, reading).await.map_err(slow)?;
    result?;
    Ok(BufferedBody { bytes, _permit: permit })
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytes::Bytes;
    use futures::stream;

    #[tokio::test]
    async fn a_reused_buffer_holds_nothing_of_the_last_body() {
        for body in [vec![1; SMALL_BYTES + 2], vec![2; SMALL_BYTES + 1]] {
            assert!(read(body.clone().into()).await.unwrap().bytes == body);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_body_times_out_and_an_endless_one_is_cut_off() {
        let stalled = Body::from_stream(stream::pending::<std::io::Result<Bytes>>());
        assert_eq!(read(stalled).await.err().unwrap().0, StatusCode::REQUEST_TIMEOUT);
        let endless =
            Body::from_stream(stream::repeat_with(|| std::io::Result::Ok(Bytes::from(vec![0; 1 << 16]))));
        assert_eq!(read(endless).await.err().unwrap(), too_large());

        let held = [reserve(MAX_BYTES).await.unwrap(), reserve(MAX_BYTES).await.unwrap()];
        assert_eq!(reserve(MAX_BYTES).await.unwrap_err().0, StatusCode::SERVICE_UNAVAILABLE);
        assert!(reserve(MEDIUM_BYTES).await.is_ok(), "large reviews must not starve smaller ones");
        drop(held);
    }
}
