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
pub struct Loaded {
    /// How many objects were left out as unreadable.
    pub skipped: usize,
}

/// Brings one topic of `index` up to date. With a namespace, it adds to the index and removes nothing.
pub async fn load(
    api: &Api,
    index: &mut Index,
    topic: Topic,
    namespace: Option<&str>,
) -> Result<Loaded, ApiError> {
    let empty = Index::new(index.settings.clone());
    let lent = Lent { cache: Cache::new(std::mem::replace(index, empty), &[]), home: index };
    let mut intake = Intake::new(api, &lent.cache, None, topic);
    // Remembered claims are stored in our own namespace, whichever one they are about.
    if let Some(namespace) = namespace.filter(|_| intake.topic != Topic::Remembered) {
        intake.query.namespace = namespace.into();
    }
    let unseen = if namespace.is_some() { Unseen::default() } else { Unseen::everything(&intake) };
    match api.resource("list", &intake.query.kind) {
        Ok((resource, _)) => drop(list(&intake, &resource, unseen).await?),
        // A kind that is not served has no objects.
        Err(error) if error.is_not_found() => {}
        Err(error) => return Err(error),
    }
    Ok(Loaded { skipped: intake.skipped() })
}

/// Gives the index back, even if the caller gives up on the list.
struct Lent<'a> {
    cache: Cache,
    home: &'a mut Index,
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.cache.write(|index| std::mem::swap(index, self.home));
    }
}
