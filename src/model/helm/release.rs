//! The release inside a record, read in hardly more memory than its JSON takes.

use std::ops::Range;

use super::Status;
use crate::model::{
    clock::{self, Millis},
    object::Skimmer,
};

/// The longest name, time or status that is accepted.
const MAX_SHORT_BYTES: usize = 4096;
const MAX_HOOKS: usize = 50_000;
/// A manifest is unescaped in pieces of this size, so that it is never in memory twice.
const PIECE_BYTES: usize = 1 << 20;
/// The longest escape in JSON is a surrogate pair, such as `\ud83d\ude00`.
const LONGEST_ESCAPE: usize = 12;

/// The times in a release, by the clock of the machine that ran Helm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    /// When the release's first install began.
    pub first_deployed: Option<Millis>,
    /// When this revision's operation began.
    pub last_deployed: Option<Millis>,
    /// When an uninstall of this revision began. After a reinstall over kept history, the status no longer shows that.
    pub deleted: Option<Millis>,
}

impl Times {
    fn read_member(&mut self, json: &mut Skimmer, key: &[u8]) -> serde_json::Result<()> {
        let time = match key {
            b"first_deployed" => &mut self.first_deployed,
            b"last_deployed" => &mut self.last_deployed,
            b"deleted" => &mut self.deleted,
            _ => return json.skip().map(drop),
        };
        *time = clock::parse(&short_string(json)?);
        Ok(())
    }
}

/// The parts of a release that titledeed reads.
#[derive(Default)]
pub struct Release {
    pub name: String,
    pub namespace: String,
    pub times: Times,
    /// Helm 4 applied this revision with server-side apply.
    pub server_side: bool,
    /// The JSON, with each manifest unescaped where it stood.
    buffer: Vec<u8>,
    manifest: Range<usize>,
    hooks: Vec<StoredHook>,
    /// An upgrade or rollback is deploying this revision now.
    is_update: bool,
}

#[derive(Default)]
struct StoredHook {
    manifest: Range<usize>,
    is_install_only: bool,
}

impl StoredHook {
    fn read_member(&mut self, json: &mut Skimmer, key: &[u8]) -> serde_json::Result<()> {
        match key {
            b"manifest" => self.manifest = string_range(json)?,
            b"events" => {
                self.is_install_only = true;
                let event = |json: &mut Skimmer| {
                    self.is_install_only &= short_string(json)?.ends_with("-install");
                    Ok(())
                };
                json.optional(|json| json.elements(event))?;
            }
            _ => drop(json.skip()?),
        }
        Ok(())
    }
}

impl Release {
    /// Parses a release. The error is the position of the byte at fault.
    pub fn read(mut json: Vec<u8>) -> Result<Self, usize> {
        let mut release = Self::default();
        let mut position = 0;
        let skimmed = Skimmer::whole(&json, |json| {
            let result = json.members(|json, key| release.read_member(json, key));
            position = json.position();
            result
        });
        skimmed.map_err(|_| position)?;
        for range in release.hooks.iter_mut().map(|hook| &mut hook.manifest).chain([&mut release.manifest]) {
            let length = json.get_mut(range.clone()).and_then(unescape).ok_or(range.start)?;
            range.end = range.start + length;
        }
        Ok(Self { buffer: json, ..release })
    }

    fn read_member(&mut self, json: &mut Skimmer, key: &[u8]) -> serde_json::Result<()> {
        match key {
            b"name" => self.name = short_string(json)?,
            b"namespace" => self.namespace = short_string(json)?,
            b"apply_method" => self.server_side = short_string(json)? == "ssa",
            b"manifest" => self.manifest = string_range(json)?,
            b"info" => {
                json.optional(|json| json.members(|json, key| self.read_info_member(json, key)))?;
            }
            b"hooks" => {
                self.hooks.clear();
                let hook = |json: &mut Skimmer| {
                    let mut hook = StoredHook::default();
                    json.optional(|json| json.members(|json, key| hook.read_member(json, key)))?;
                    self.hooks.push(hook);
                    if self.hooks.len() > MAX_HOOKS { Err(json.fault("too many hooks")) } else { Ok(()) }
                };
                json.optional(|json| json.elements(hook))?;
            }
            _ => drop(json.skip()?),
        }
        Ok(())
    }

    fn read_info_member(&mut self, json: &mut Skimmer, key: &[u8]) -> serde_json::Result<()> {
        if key != b"status" {
            return self.times.read_member(json, key);
        }
        let status = Status::parse(&short_string(json)?);
        self.is_update = matches!(status, Status::PendingUpgrade | Status::PendingRollback);
        Ok(())
    }

    pub fn manifest(&self) -> &str {
        self.text(&self.manifest)
    }

    /// The manifest of each hook.
    pub fn hooks(&self) -> impl Iterator<Item = &str> {
        self.hooks.iter().map(|hook| self.text(&hook.manifest))
    }

    /// Like [`Self::hooks`], without the install hooks of an upgrade or rollback, which Helm stores but does not run.
    pub fn hooks_to_come(&self) -> impl Iterator<Item = &str> {
        let hooks = self.hooks.iter().filter(|hook| !(self.is_update && hook.is_install_only));
        hooks.map(|hook| self.text(&hook.manifest))
    }

    fn text(&self, range: &Range<usize>) -> &str {
        self.buffer.get(range.clone()).and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_default()
    }
}

fn short_string(json: &mut Skimmer) -> serde_json::Result<String> {
    match json.optional(Skimmer::string)? {
        Some(quoted) if quoted.len() > MAX_SHORT_BYTES => Err(json.fault("too long")),
        Some(quoted) => serde_json::from_slice(quoted),
        None => Ok(String::new()),
    }
}

/// Skips a string, and returns where its content is in the JSON, without the quotes.
fn string_range(json: &mut Skimmer) -> serde_json::Result<Range<usize>> {
    let Some(quoted) = json.optional(Skimmer::string)? else { return Ok(0..0) };
    let start = json.position() - quoted.len();
    Ok(start + 1..json.position() - 1)
}

/// Rewrites a JSON string's content in place, piece by piece, and returns its new length.
fn unescape(text: &mut [u8]) -> Option<usize> {
    let mut read = 0;
    let mut written = 0;
    while read < text.len() {
        // A piece that ends inside an escape or a character does not parse, and a slightly longer one does.
        let (piece, end) = (PIECE_BYTES..PIECE_BYTES + LONGEST_ESCAPE).find_map(|length| {
            let end = text.len().min(read + length);
            let quoted = [b"\"", text.get(read..end)?, b"\""].concat();
            Some((serde_json::from_slice::<String>(&quoted).ok()?, end))
        })?;
        text.get_mut(written..written + piece.len())?.copy_from_slice(piece.as_bytes());
        read = end;
        written += piece.len();
    }
    Some(written)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_manifest_reads_the_same_wherever_a_piece_ends() {
        let ending = r#"\\\"é\ud83d\ude00\n"#;
        for shortfall in 0..=ending.len() {
            let string = format!("\"\\n{}{ending}\"", "x".repeat(PIECE_BYTES - 2 - shortfall));
            let release = Release::read(format!(r#"{{"manifest":{string}}}"#).into()).unwrap();
            assert!(release.manifest() == serde_json::from_str::<String>(&string).unwrap());
        }
    }

    #[test]
    fn hooks_and_nulls_are_read() {
        let json = r#"{"hooks":[{"manifest":"a\n"},{},{"name":"x","manifest":"\"b"}],"name":"w\u0065b",
                       "namespace":null,"manifest":"c\td","info":{"deleted":"1970-01-01T01:00:02+01:00"},"chart":{"name":1}}"#;
        let release = Release::read(json.into()).unwrap();
        assert_eq!(release.hooks().collect::<Vec<_>>(), ["a\n", "", "\"b"]);
        assert_eq!((&*release.name, &*release.namespace, release.times.deleted), ("web", "", Some(2000)));
        assert_eq!(release.manifest(), "c\td");
        let empty = Release::read(r#"{"hooks":null,"info":null,"manifest":null}"#.into()).unwrap();
        assert_eq!((empty.manifest(), empty.hooks().count()), ("", 0));
    }

    #[test]
    fn a_fault_has_its_position() {
        let long = format!(r#"{{"name":"{}"}}"#, "x".repeat(MAX_SHORT_BYTES));
        let hooks = format!(r#"{{"hooks":[{}{{}}]}}"#, "{},".repeat(MAX_HOOKS));
        for (json, position) in [
            (r#"{"manifest":"\ud83d"}"#, 13),
            (r#"{"manifest":1}"#, 12),
            ("{} x", 2),
            (&long, long.len() - 1),
            (&hooks, hooks.len() - 2),
        ] {
            assert_eq!(Release::read(json.into()).err(), Some(position));
        }
    }
}
