//! Lists a topic once, for a command.

use super::{
    intake::Intake,
    list::{Unseen, list},
};
use crate::{
    cluster::{Api, ApiError},
    model::cache::{Cache, Index, Topic},
};

#[derive(Clone, Copy, Debug, Default)]
pub struct LoadSummary {
    /// How many objects were left out as unreadable.
    pub skipped: usize,
}

/// Brings one topic of `index` up to date. With a namespace, it adds to the index and removes nothing.
pub async fn load(
    api: &Api,
    index: &mut Index,
    topic: Topic,
    namespace: Option<&str>,
) -> Result<LoadSummary, ApiError> {
    let empty = Index::new(index.settings.clone());
    let borrowed = BorrowedIndex { cache: Cache::new(std::mem::replace(index, empty), &[]), original: index };
    let mut intake = Intake::new(api, &borrowed.cache, None, topic);
    // Remembered claims are stored in our own namespace, whichever one they are about.
    if let Some(namespace) = namespace
        && intake.topic != Topic::Remembered
    {
        intake.query.namespace = namespace.into();
    }
    let unseen = if namespace.is_some() { Unseen::default() } else { Unseen::everything(&intake) };
    match api.resource("list", &intake.query.kind) {
        Ok((resource, _)) => drop(list(&intake, &resource, unseen).await?),
        // A kind that is not served has no objects.
        Err(error) if error.is_not_found() => {}
        Err(error) => return Err(error),
    }
    Ok(LoadSummary { skipped: intake.skipped() })
}

/// Holds the caller's index in a `Cache`, which is what a list writes to. Dropping this puts the index back, even if
/// the caller gives up on the list.
struct BorrowedIndex<'a> {
    cache: Cache,
    original: &'a mut Index,
}

impl Drop for BorrowedIndex<'_> {
    fn drop(&mut self) {
        self.cache.write(|index| std::mem::swap(index, self.original));
    }
}
