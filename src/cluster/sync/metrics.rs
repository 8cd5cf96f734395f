//! What the feeds count.

use prometheus::{
    IntCounter, IntCounterVec, Registry, register_int_counter_vec_with_registry as counters,
    register_int_counter_with_registry as counter,
};

use crate::model::{
    helm::{Listing, RecordError},
    object::ObjectKey,
    text::{self, printable},
};

#[derive(Clone)]
pub struct FeedMetrics {
    pub relists: IntCounterVec,
    pub watch_errors: IntCounterVec,
    undecodable_records: IntCounter,
    unreadable_documents: IntCounter,
}

impl FeedMetrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {
            relists: counters!(
                "titledeed_cache_relists_total",
                "Full lists of a source, the first included.",
                &["source"],
                registry
            )?,
            watch_errors: counters!(
                "titledeed_watch_errors_total",
                "Failed lists and watches.",
                &["source"],
                registry
            )?,
            undecodable_records: counter!(
                "titledeed_undecodable_records_total",
                "Release records skipped as corrupt or oversized.",
                registry
            )?,
            unreadable_documents: counter!(
                "titledeed_unreadable_documents_total",
                "Manifest documents skipped as unreadable.",
                registry
            )?,
        })
    }

    pub fn note_undecodable(&self, record: &ObjectKey, cause: &dyn std::fmt::Display) {
        self.undecodable_records.inc();
        tracing::warn!(record = %printable(&record.to_string()), %cause, "skipped a release record");
    }

    /// Counts and logs whatever could not be read of a record.
    pub fn note_record(&self, record: &ObjectKey, decoded: Result<&Listing, &RecordError>) {
        match decoded {
            Err(cause) => self.note_undecodable(record, cause),
            Ok(listing) if listing.unreadable.is_empty() => {}
            Ok(listing) => {
                self.unreadable_documents.inc_by(listing.unreadable.len() as u64);
                let documents = text::listed(&listing.unreadable);
                let record = record.to_string();
                tracing::warn!(record = %printable(&record), documents, "skipped unreadable manifest documents");
            }
        }
    }
}
