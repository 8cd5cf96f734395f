//! Makes untrusted text safe to print in warnings, logs and terminals.

use std::borrow::Cow;

/// Whether `c` is a control character, a line separator, or a mark that reorders text on screen.
fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with anything that a terminal or header would act on written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    // `fold` is used in place of `all`, because a loop with no early exit is vectorised.
    let is_plain_ascii = text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if is_plain_ascii || !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if needs_escape(c) { out.extend(c.escape_default()) } else { out.push(c) }
    }
    Cow::Owned(out)
}

/// At most `max` characters, ending in `...` if any were cut.
pub fn clipped(text: &str, max: usize) -> Cow<'_, str> {
    if text.len() <= max || text.chars().nth(max).is_none() {
        return Cow::Borrowed(text);
    }
    Cow::Owned(text.chars().take(max.saturating_sub(3)).chain("...".chars()).collect())
}

/// The items, separated by commas.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The first eight items, and how many more there are.
pub fn first_few(items: impl IntoIterator<Item = impl ToString>) -> String {
    listed_up_to(8, items)
}

/// The first `max` items, and how many more there are.
pub fn listed_up_to(max: usize, items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let first = listed(items.by_ref().take(max));
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn active_characters_become_escapes() {
        assert_eq!(printable("a\r\nb\u{1b}[2J\u{202e}é"), r"a\r\nb\u{1b}[2J\u{202e}é");
    }

    #[test]
    fn a_long_list_ends_in_a_count() {
        assert_eq!(first_few(1..=8), "1, 2, 3, 4, 5, 6, 7, 8");
        assert_eq!(first_few(1..=10), "1, 2, 3, 4, 5, 6, 7, 8 and 2 more");
    }

    #[test]
    fn clipping_counts_characters() {
        assert_eq!(clipped("ééééé", 5), "ééééé");
        assert_eq!(clipped("éééééé", 5), "éé...");
    }
}
