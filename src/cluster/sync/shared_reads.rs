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
type Slot = Mutex<Option<(Instant, Arc<Answer>)>>;

#[derive(Default)]
pub struct SharedReads(parking_lot::Mutex<BTreeMap<Need, Weak<Slot>>>);

impl SharedReads {
    /// An answer whose read began after `asked`. An earlier one could miss what caused the review.
    pub async fn share(
        &self,
        need: &Need,
        asked: Instant,
        read: impl Future<Output = Arc<Answer>>,
    ) -> Arc<Answer> {
        let slot = self.slot(need);
        let mut last = slot.lock().await;
        if let Some((_, answer)) = last.as_ref().filter(|(began, _)| *began > asked) {
            return answer.clone();
        }
        let began = Instant::now();
        last.insert((began, read.await)).1.clone()
    }

    fn slot(&self, need: &Need) -> Arc<Slot> {
        let mut slots = self.0.lock();
        slots.get(need).and_then(Weak::upgrade).unwrap_or_else(|| {
            let slot = Arc::default();
            slots.retain(|_, slot| slot.strong_count() > 0);
            slots.insert(need.clone(), Arc::downgrade(&slot));
            slot
        })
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
