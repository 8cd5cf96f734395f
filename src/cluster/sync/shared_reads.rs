//! Lets reviews that need the same thing share one read.
//!
//! Helm deletes all objects of a kind at once. With a read for each of those reviews, most would time out.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use tokio::{sync::Mutex, time::Instant};

use crate::model::cache::{Answer, Need};

/// The last answer, and when its read began. Whoever holds the lock is reading.
type LastRead = Mutex<Option<(Instant, Arc<Answer>)>>;

#[derive(Default)]
pub struct SharedReads(parking_lot::Mutex<BTreeMap<Need, Weak<LastRead>>>);

impl SharedReads {
    /// Returns an answer whose read began after `asked`. An earlier read could miss the write that caused the review.
    pub async fn share(
        &self,
        need: &Need,
        asked: Instant,
        read: impl Future<Output = Arc<Answer>>,
    ) -> Arc<Answer> {
        let slot = self.slot(need);
        let mut last = slot.lock().await;
        if let Some((began, answer)) = last.as_ref()
            && *began > asked
        {
            return answer.clone();
        }
        let began = Instant::now();
        let answer = read.await;
        *last = Some((began, answer.clone()));
        answer
    }

    fn slot(&self, need: &Need) -> Arc<LastRead> {
        let mut slots = self.0.lock();
        if let Some(slot) = slots.get(need).and_then(Weak::upgrade) {
            return slot;
        }
        // A slot lives only while a review is using it.
        slots.retain(|_, slot| slot.strong_count() > 0);
        let slot = Arc::default();
        slots.insert(need.clone(), Arc::downgrade(&slot));
        slot
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{cell::Cell, time::Duration};

    #[tokio::test(start_paused = true)]
    async fn those_who_ask_during_a_read_all_share_the_next_one() {
        let reads = SharedReads::default();
        let count = Cell::new(0);
        let ask = async |after| {
            tokio::time::sleep(Duration::from_millis(after)).await;
            let read = async {
                count.set(count.get() + 1);
                tokio::time::sleep(Duration::from_secs(1)).await;
                Arc::new(Answer::Object(None))
            };
            reads.share(&Need::Policies, Instant::now(), read).await
        };
        let answers = futures::future::join_all((0..500).map(ask)).await;
        assert_eq!(count.get(), 2);
        assert!(!Arc::ptr_eq(&answers[0], &answers[1]) && Arc::ptr_eq(&answers[1], &answers[499]));
    }
}
