//! YAML, read as leniently as Helm reads it.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

/// The API server takes no object over 3 MiB. This leaves room for comments and lists.
pub const MAX_DOCUMENT_BYTES: usize = 8 << 20;

/// The most parser events in a document of a file. The parser holds about 200 bytes for each scalar or bracket, with
/// aliases expanded.
const FILE_EVENTS: usize = 1_000_000;
/// The most events for each byte of a document, so that aliases cannot make a small file take much memory. Without
/// aliases a byte gives at most two events, and in real manifests about a tenth of one.
const EVENTS_PER_BYTE: usize = 4;
/// The most bytes of scalars, with aliases expanded, for each byte of a document.
const TEXT_PER_BYTE: usize = 200;
/// How many comments that touch their value one document may have. Each costs another pass.
const MAX_TIGHT_COMMENTS: usize = 32;
/// The most events in a document of a release record. This is lower, because anyone who can write a Secret can make the
/// server parse a record, and three are parsed at once.
const RECORD_EVENTS: usize = 100_000;

/// One document of a YAML stream, not yet parsed.
#[derive(Clone, Copy, Debug)]
pub struct DocumentText<'a> {
    /// Position in the stream, from 1. Documents with no content do not count.
    pub number: usize,
    /// The line of the stream on which `text` starts, from 1.
    pub line: usize,
    pub text: &'a str,
    /// It comes after `...` with no `---` between. Kubernetes' tools pass such a document over without a word.
    pub lacks_start_marker: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("document {document}, line {line}: {cause}")]
pub struct Error {
    pub document: usize,
    pub line: usize,
    /// Can quote the input, so it must not be shown for a release's manifest.
    pub cause: String,
}

/// Splits a stream into documents without parsing them, so that one bad document does not make the others unreadable.
pub fn documents(stream: &str) -> impl Iterator<Item = DocumentText<'_>> {
    let mut rest = stream;
    let mut next_line = 1;
    let mut number = 0;
    let mut follows_end_marker = false;
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let line = next_line;
            let mut length = 0;
            let mut has_content = false;
            let mut marker_length = 0;
            for text in lines(rest) {
                if is_marker(text) {
                    marker_length = "---".len();
                    break;
                }
                has_content = has_content || !(is_blank(text) || text.starts_with('%'));
                length += text.len();
                next_line += usize::from(text.ends_with('\n'));
            }
            let text = rest.get(..length)?;
            let lacks_start_marker = follows_end_marker;
            follows_end_marker = rest.get(length..)?.starts_with("...");
            rest = rest.get(length + marker_length..)?;
            if has_content {
                number += 1;
                return Some(DocumentText { number, line, text, lacks_start_marker });
            }
        }
        None
    })
}

/// Each line with its ending, faster than `split_inclusive` finds them.
pub fn lines(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let length = memchr::memchr(b'\n', text.as_bytes()).map_or(text.len(), |end| end + 1);
        if length == 0 {
            return None;
        }
        let (line, rest) = text.split_at_checked(length)?;
        text = rest;
        Some(line)
    })
}

/// Whether a line starts with `---` or `...`, which separate documents.
fn is_marker(line: &str) -> bool {
    let after = line.strip_prefix("---").or_else(|| line.strip_prefix("..."));
    after.is_some_and(|after| after.chars().next().is_none_or(|c| c.is_ascii_whitespace() || c == '#'))
}

/// Whether a line is empty or only a comment.
pub fn is_blank(line: &str) -> bool {
    line.trim_start().chars().next().is_none_or(|c| c == '#')
}

/// Where the comment starts, if the parser stopped at one that touches its value, as in `tag: "1.2"# pinned`.
/// YAML forbids that, and Kubernetes' parser reads it.
fn tight_comment(text: &str, error: &serde_saphyr::Error) -> Option<usize> {
    let at = error.location()?;
    // The parser counts lines and columns from 1.
    let line = usize::try_from(at.line()).ok()?.checked_sub(1)?;
    let column = usize::try_from(at.column()).ok()?.checked_sub(1)?;
    let line_start: usize = lines(text).take(line).map(str::len).sum();
    let (offset, _) = text.get(line_start..)?.char_indices().nth(column)?;
    let start = line_start + offset;
    let (before, rest) = text.split_at_checked(start)?;
    if rest.starts_with('#') && !before.ends_with(char::is_whitespace) { Some(start) } else { None }
}

impl DocumentText<'_> {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.parse_file(DuplicateKeyPolicy::LastWins)
    }

    /// Refuses a key that a map has twice, as kustomize does.
    pub fn parse_unique<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.parse_file(DuplicateKeyPolicy::Error)
    }

    fn parse_file<T: DeserializeOwned>(&self, repeats: DuplicateKeyPolicy) -> Result<T, Error> {
        let events = FILE_EVENTS.min(100 + EVENTS_PER_BYTE * self.text.len());
        let bytes = (1000 + TEXT_PER_BYTE * self.text.len()).min(2 * MAX_DOCUMENT_BYTES);
        self.parse_within(events, bytes, repeats)
    }

    /// Parses a document of a release record, within tighter limits.
    pub fn parse_recorded<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.parse_within(RECORD_EVENTS, 2 * MAX_DOCUMENT_BYTES, DuplicateKeyPolicy::LastWins)
    }

    fn parse_within<T: DeserializeOwned>(
        &self,
        events: usize,
        bytes: usize,
        repeats: DuplicateKeyPolicy,
    ) -> Result<T, Error> {
        if self.text.len() > MAX_DOCUMENT_BYTES {
            return Err(self.error(format!("larger than {} MiB", MAX_DOCUMENT_BYTES >> 20)));
        }
        let budget = serde_saphyr::budget! {
            max_depth: 128,
            max_nodes: events,
            max_events: events,
            max_recorded_anchor_events: events,
            max_total_scalar_bytes: bytes,
            enforce_alias_anchor_ratio: false,
        };
        let options = serde_saphyr::options! {
            duplicate_keys: repeats,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            // `defaultMode: 0644` is 420 to Helm.
            legacy_octal_numbers: true,
            // A snippet would quote the lines around the fault, which may be a Secret's.
            with_snippet: false,
            emit_comments: false,
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: events },
            budget: budget,
        };
        let mut text = Cow::Borrowed(self.text);
        let mut parsed = serde_saphyr::from_str_with_options(&text, options.clone());
        // Put a space before each comment that touches its value, and parse again.
        for _ in 0..MAX_TIGHT_COMMENTS {
            let Err(error) = &parsed else { break };
            let Some(start) = tight_comment(&text, error) else { break };
            text.to_mut().insert(start, ' ');
            parsed = serde_saphyr::from_str_with_options(&text, options.clone());
        }
        parsed.map_err(|error| {
            let line_in_document = error.location().and_then(|at| usize::try_from(at.line()).ok()).unwrap_or(1);
            // The parser counts lines from the start of the document, which would mislead.
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
            let cause = match error {
                serde_saphyr::Error::Budget { .. }
                | serde_saphyr::Error::AliasError { .. }
                | serde_saphyr::Error::AliasReplayLimitExceeded { .. } => {
                    &format!("with its aliases expanded, it is past the limit of {events} values, {bytes} bytes or 128 levels")
                }
                _ => cause,
            };
            Error { document: self.number, line: self.line + line_in_document.saturating_sub(1), cause: cause.into() }
        })
    }

    /// The line of the stream on which the content starts.
    pub fn first_line(&self) -> usize {
        self.line + self.text.lines().take_while(|line| is_blank(line)).count()
    }

    pub fn error(&self, cause: impl Into<String>) -> Error {
        Error { document: self.number, line: self.first_line(), cause: cause.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn read(stream: &str) -> Vec<(usize, Value)> {
        documents(stream).map(|doc| (doc.first_line(), doc.parse().unwrap())).collect()
    }

    #[test]
    fn splits_on_markers_and_skips_empty_documents() {
        let stream = "---\n# only a comment\n---\r\na: 1\r\n--- # note\nb: |\n  ---\n...\n---\n--- {c: 3}";
        assert_eq!(read(stream), [(4, json!({"a": 1})), (6, json!({"b": "---\n"})), (10, json!({"c": 3}))]);
    }

    #[test]
    fn accepts_what_helm_accepts() {
        assert_eq!(read("a: 1\na: 2\n")[0].1, json!({"a": 2}));
        assert_eq!(read("mode: 0644\n")[0].1, json!({"mode": 420}));
        assert_eq!(
            read("é: \"1.2\"# pinned\nb: ['#']#\nc: d#e")[0].1,
            json!({"é": "1.2", "b": ["#"], "c": "d#e"})
        );
        assert!(read("sha: 123e4567\n")[0].1["sha"].is_string());
    }

    #[test]
    fn aliases_cannot_blow_up_a_recorded_document() {
        let stream = format!("{{a: &a [{}], b: [{}]}}", "1,".repeat(20_000), "*a,".repeat(5));
        let document = documents(&stream).next().unwrap();
        assert!(document.parse::<Value>().is_ok() && document.parse_recorded::<Value>().is_err());
    }

    #[test]
    fn aliases_cannot_make_a_document_much_larger_than_its_text() {
        for anchored in [format!("[{}]", "1,".repeat(400)), "x".repeat(8000)] {
            let parses = |count| {
                let stream = format!("{{a: &a {anchored}, b: [{}]}}", "*a,".repeat(count));
                documents(&stream).next().unwrap().parse::<Value>().is_ok()
            };
            assert!(parses(5) && !parses(500));
        }
    }

    #[test]
    fn an_error_names_the_line_in_the_stream_and_quotes_no_neighbour() {
        let stream = "a: 1\n---\npassword: hunter2\nb: c: d\n";
        let error = documents(stream).nth(1).unwrap().parse::<Value>().unwrap_err();
        assert_eq!((error.document, error.line), (2, 4));
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}
