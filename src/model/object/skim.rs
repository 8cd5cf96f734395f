//! Walks through JSON, hands the wanted values to serde_json, and skips the others.
//!
//! Most of an object is long strings, in which serde_json stops at every escape. That took half the time of a large
//! review. Here a skipped string is only searched for its end. Everything else is checked as usual.

use std::fmt::Display;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Deserializer, Error, Result};

use super::Text;

/// Deeper values are left to serde_json, which skips them without recursion.
const MAX_DEPTH: usize = 16;
/// No key that we look for is longer, however it is escaped.
const MAX_KEY_BYTES: usize = 256;
/// How many bytes of a string with many escaped quotes are searched at once.
const BLOCK_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub struct Skimmer<'a> {
    json: &'a [u8],
    position: usize,
}

impl<'a> Skimmer<'a> {
    pub fn new(json: &'a [u8]) -> Self {
        Self { json, position: 0 }
    }

    /// Reads one value with `read`, and checks that nothing follows it.
    pub fn whole<T>(json: &'a [u8], read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut skimmer = Self::new(json);
        let value = read(&mut skimmer)?;
        if skimmer.peek().is_some() {
            return Err(skimmer.fault("trailing characters"));
        }
        Ok(value)
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// Parses the next value with serde_json.
    pub fn parse<T: Deserialize<'a>>(&mut self) -> Result<T> {
        let mut values = Deserializer::from_slice(self.rest()).into_iter();
        let value = values.next().ok_or_else(|| self.expected("a value"))?.map_err(|error| {
            // serde_json counts its line and column from our position, which would mislead.
            let message = error.to_string();
            self.fault(message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause))
        })?;
        self.position += values.byte_offset();
        Ok(value)
    }

    /// Returns the value, and the bytes that it was read from.
    pub fn parse_as_written<T: Deserialize<'a>>(&mut self) -> Result<(T, &'a [u8])> {
        let rest = self.rest();
        let start = self.position;
        let value = self.parse()?;
        Ok((value, rest.get(..self.position - start).unwrap_or_default()))
    }

    /// Skips the next value, and returns it as it is written.
    pub fn skip(&mut self) -> Result<&'a [u8]> {
        self.peek();
        let rest = self.rest();
        let start = self.position;
        self.skip_within(MAX_DEPTH)?;
        Ok(rest.get(..self.position - start).unwrap_or_default())
    }

    /// Reads the next value with `read`, or returns None if it is null.
    pub fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.peek() == Some(b'n') { self.parse().map(|()| None) } else { read(self).map(Some) }
    }

    /// Walks through a map. `read` gets each key, and must parse or skip its value.
    pub fn members(&mut self, mut read: impl FnMut(&mut Self, &[u8]) -> Result<()>) -> Result<()> {
        self.written_members(|json, key, _| read(json, key))
    }

    /// Like [`Self::members`], but `read` also gets the key as it is written, with its quotes and escapes.
    pub fn written_members(
        &mut self,
        mut read: impl FnMut(&mut Self, &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.sequence(*b"{}", |json| {
            let quoted = json.string()?;
            json.expect(b':')?;
            if quoted.len() <= MAX_KEY_BYTES && quoted.contains(&b'\\') {
                let key: Text = serde_json::from_slice(quoted).unwrap_or_default();
                return read(json, key.as_bytes(), quoted);
            }
            read(json, quoted.get(1..quoted.len() - 1).unwrap_or_default(), quoted)
        })
    }

    /// Walks through a list. `read` must parse or skip each element.
    pub fn elements(&mut self, read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.sequence(*b"[]", read)
    }

    /// Returns the string as it is written, quotes included.
    pub fn string(&mut self) -> Result<&'a [u8]> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("a string"));
        }
        let quoted = closing_quote(self.rest()).and_then(|end| self.rest().get(..=end));
        let quoted = quoted.ok_or_else(|| self.fault("EOF while parsing a string"))?;
        self.position += quoted.len();
        Ok(quoted)
    }

    pub fn fault(&self, cause: impl Display) -> Error {
        serde::de::Error::custom(format_args!("{cause} near byte {}", self.position))
    }

    fn skip_within(&mut self, depth: usize) -> Result<()> {
        match self.peek() {
            Some(b'"') => self.string().map(drop),
            Some(b'{') if depth > 0 => self.sequence(*b"{}", |json| {
                json.string()?;
                json.expect(b':')?;
                json.skip_within(depth - 1)
            }),
            Some(b'[') if depth > 0 => self.elements(|json| json.skip_within(depth - 1)),
            _ => self.parse().map(|IgnoredAny| ()),
        }
    }

    fn sequence(
        &mut self,
        [open, close]: [u8; 2],
        mut read: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.expect(open)?;
        let mut more = self.peek() != Some(close);
        while more {
            read(self)?;
            more = self.consume(b',');
        }
        self.expect(close)
    }

    fn rest(&self) -> &'a [u8] {
        self.json.get(self.position..).unwrap_or_default()
    }

    /// Moves past white space, and returns the next byte without consuming it.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.json.get(self.position)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.position += 1,
                byte => return Some(byte),
            }
        }
    }

    fn consume(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.position += usize::from(found);
        found
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.consume(byte) { Ok(()) } else { Err(self.expected(format_args!("`{}`", char::from(byte)))) }
    }

    fn expected(&self, what: impl Display) -> Error {
        let ended = if self.rest().trim_ascii_start().is_empty() { "EOF while parsing: " } else { "" };
        self.fault(format_args!("{ended}expected {what}"))
    }
}

/// The position of the quote that ends a string. `text` starts with the opening quote.
fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut from = 1;
    loop {
        let quote = from + memchr::memchr(b'"', text.get(from..)?)?;
        let backslashes = text.get(..quote)?.iter().rev().take_while(|byte| **byte == b'\\').count();
        if backslashes % 2 == 0 {
            return Some(quote);
        }
        // A string with one escaped quote usually has many, and stopping at each is slow. So whole blocks are skipped.
        from = quote + 1;
        while text.get(from - 2..)?.first_chunk().is_some_and(|window| !may_close(window)) {
            from += BLOCK_BYTES;
        }
    }
}

/// Whether a quote in the block follows anything but exactly one backslash. `window` starts two bytes
/// before the block. With no branch in it, this compiles to vector instructions.
fn may_close(window: &[u8; BLOCK_BYTES + 2]) -> bool {
    let [_, once_before @ ..] = window;
    let [_, _, block @ ..] = window;
    let triples = window.iter().zip(once_before).zip(block);
    triples.fold(false, |found, ((a, b), c)| found | ((*c == b'"') & ((*b != b'\\') | (*a == b'\\'))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};

    fn skips(json: &str) -> bool {
        Skimmer::whole(json.as_bytes(), Skimmer::skip).is_ok()
    }

    #[test]
    fn a_string_ends_at_the_same_quote_wherever_a_block_ends() {
        for ending in [r#"""#, r#"\\""#, r#"\"""#, r#"\\\"""#, r#"\\\\""#, r#"\"\\""#] {
            for length in 0..3 * BLOCK_BYTES {
                let string = format!(r#""\"{}{ending}"#, "x".repeat(length));
                let json = format!(r#"{string},"{}""#, "y".repeat(2 * BLOCK_BYTES));
                assert_eq!(Skimmer::new(json.as_bytes()).skip().unwrap(), string.as_bytes());
            }
        }
    }

    #[test]
    fn keys_are_unescaped_and_faults_name_their_place() {
        let mut found = Vec::new();
        let mut read = |json: &str| {
            let each =
                |json: &mut Skimmer, key: &[u8]| json.parse().map(|n: u8| found.push((key.to_vec(), n)));
            Skimmer::whole(json.as_bytes(), |json| json.members(each)).map_err(|error| error.to_string())
        };
        assert_eq!(read(r#" { "a" : 1 , "\u0062":2 } "#), Ok(()));
        assert_eq!(
            read(r#"{"c":true}"#).unwrap_err(),
            "invalid type: boolean `true`, expected u8 near byte 5"
        );
        assert_eq!(read(r#"{"c""#).unwrap_err(), "EOF while parsing: expected `:` near byte 4");
        assert_eq!(read("{} {}").unwrap_err(), "trailing characters near byte 3");
        assert_eq!(found, [(b"a".into(), 1), (b"b".into(), 2)]);
    }

    #[test]
    fn depth_takes_no_stack() {
        assert!(skips(&("[".repeat(1 << 20) + &"]".repeat(1 << 20))) && !skips(&"[".repeat(1 << 20)));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn it_accepts_the_structures_that_serde_json_accepts(
            tokens in prop::collection::vec(r#"[\[\]{},: ]|"k":|"\\""|\[\]|\{\}|1|-|null|nul"#, 0..8),
        ) {
            let json = tokens.concat();
            prop_assert_eq!(skips(&json), serde_json::from_str::<IgnoredAny>(&json).is_ok(), "{}", json);
        }
    }
}
