//! Takes the objects out of a list's JSON while it arrives, so that a page is never in memory whole.

use bytes::{Buf, Bytes, BytesMut};

use crate::model::object::Skimmer;

/// These bytes cannot occur inside a JSON string, where the quotes would be escaped.
const ITEMS_OPENING: &[u8] = br#""items":["#;
const BATCH_BYTES: usize = 256 << 10;

/// One page of a list. Call `push` with each chunk of the body, `take` for the objects so far, and `rest` at the end.
#[derive(Default)]
pub struct ListStream {
    pending: BytesMut,
    /// The list up to its first item, once that has arrived.
    head: Option<BytesMut>,
    /// How many bytes of an unfinished object the last `take` left pending.
    unfinished_bytes: usize,
}

impl ListStream {
    /// Returns whether enough has arrived for a `take`. Each `take` scans an unfinished object again, so it waits
    /// until that object's bytes have doubled.
    pub fn push(&mut self, data: &[u8]) -> bool {
        self.pending.extend_from_slice(data);
        self.pending.len() >= BATCH_BYTES.max(self.unfinished_bytes * 2)
    }

    /// The objects that have arrived in full.
    pub fn take(&mut self) -> Vec<Bytes> {
        if self.head.is_none()
            && let Some(start) = memchr::memmem::find(&self.pending, ITEMS_OPENING)
        {
            // The head is copied, so that it does not keep the first batch's buffer alive.
            self.head = Some(self.pending.split_to(start + ITEMS_OPENING.len())[..].into());
        }
        let mut objects = Vec::new();
        if self.head.is_some() {
            objects.extend(std::iter::from_fn(|| self.take_object()));
        }
        self.unfinished_bytes = self.pending.len();
        objects
    }

    /// Returns None at the end of the items, or at an unfinished item. Malformed JSON stays pending, so that the result
    /// of `rest` fails to parse.
    fn take_object(&mut self) -> Option<Bytes> {
        let separators = self.pending.iter().take_while(|byte| **byte == b',' || byte.is_ascii_whitespace());
        self.pending.advance(separators.count());
        let length = Skimmer::new(&self.pending).skip().ok()?.len();
        Some(self.pending.split_to(length).freeze())
    }

    /// The list without the objects that were taken. If the JSON was not compact, no objects were taken.
    pub fn rest(self) -> Bytes {
        [self.head.unwrap_or_default(), self.pending].concat().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde::de::IgnoredAny;

    #[test]
    fn a_list_splits_the_same_wherever_it_is_cut() {
        let objects = [r#"{"a":"\"items\":[}"}"#, r#"{"items":[{"b":"é"}]}"#];
        let head = r#"{"kind":"List","items":["#;
        let tail = r#"],"metadata":{"continue":"x"}}"#;
        let list = format!("{head}{}\n{tail}", objects.join("\n,"));
        for size in 1..=list.len() {
            let mut items = ListStream::default();
            let mut found = Vec::new();
            for chunk in list.as_bytes().chunks(size) {
                items.push(chunk);
                found.extend(items.take());
            }
            assert_eq!(found, objects);
            assert_eq!(items.rest(), format!("{head}{tail}"));
        }
    }

    #[test]
    fn a_list_that_is_cut_short_does_not_pass_for_a_whole_one() {
        for list in [r#"{"items":[{},"#, r#"{"items":[{},{"a":"#, r#"{"items":[{"a"},{}]}"#] {
            let mut items = ListStream::default();
            items.push(list.as_bytes());
            items.take();
            assert!(serde_json::from_slice::<IgnoredAny>(&items.rest()).is_err(), "{list}");
        }
    }
}
