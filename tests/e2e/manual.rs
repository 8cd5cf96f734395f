//! Commands taken from the documentation, so that the tests run what readers will type.

use std::fs;

use crate::support::repository;

/// The first command in a page's `sh` blocks that has all these words.
#[track_caller]
pub fn documented(page: &str, words: &[&str]) -> String {
    let text = fs::read_to_string(repository().join(page)).unwrap().replace("\\\n", " ");
    let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let has_words = |line: &&str| words.iter().all(|word| line.split_whitespace().any(|it| it == *word));
    let found = blocks.flat_map(str::lines).find(has_words);
    found.unwrap_or_else(|| panic!("{page} shows no command with {words:?}")).into()
}
