//! Reads YAML and JSON files as people save them.

use std::{io::Read, path::Path, sync::Arc};

use anyhow::{Context, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;

use crate::model::{
    document::{Document, Place},
    yaml,
};

pub const MAX_BYTES: u64 = 64 << 20;

/// The most memory that the parsed documents of one file may take. A check holds a few copies of them.
const MAX_PARSED_BYTES: usize = 256 << 20;
/// What serde_json allocates for a map, however few keys it has, and for any other value with its key.
const MAP_BYTES: usize = 640;
const VALUE_BYTES: usize = 64;

/// The documents of one file that have content.
#[derive(Default)]
pub struct Input {
    pub documents: Vec<Document>,
    pub sources: SourceComments,
    /// The first line that repeats a key of its map. Helm and kubectl take the last value, and so do we.
    pub repeated_key: Option<usize>,
}

/// The `# Source:` comments that Helm and Helmfile put above what they print, with their lines.
#[derive(Default)]
pub struct SourceComments(Vec<(usize, String)>);

impl SourceComments {
    fn find(text: &str) -> Self {
        let path = |line: &str| Some(line.strip_prefix('#')?.trim().strip_prefix("Source: ")?.to_owned());
        let numbered_lines = (1..).zip(text.lines());
        Self(numbered_lines.filter_map(|(number, line)| Some((number, path(line)?))).collect())
    }

    /// The path in the nearest comment above `place`.
    pub fn of(&self, place: &Place) -> Option<&str> {
        let above = self.0.partition_point(|(line, _)| *line < place.line).checked_sub(1)?;
        self.0.get(above).map(|(_, path)| path.as_str())
    }
}

/// Reads and parses a file. The path `-` means standard input.
pub fn read(path: &Path) -> anyhow::Result<Input> {
    if path == Path::new("-") {
        return from_reader("standard input", std::io::stdin().lock());
    }
    let name = path.display().to_string();
    let file = std::fs::File::open(path).with_context(|| format!("cannot open {name}"))?;
    from_reader(&name, file)
}

pub fn from_reader(name: &str, reader: impl Read) -> anyhow::Result<Input> {
    parse(name, &text(name, reader)?)
}

/// Reads a whole file as text. `name` is what an error calls the file.
pub fn text(name: &str, reader: impl Read) -> anyhow::Result<String> {
    text_of(name, &decoded(reader).with_context(|| format!("cannot read {name}"))?)
}

/// Reads at most one byte more than the limit, so that the caller can tell a file that is too large. A file with a
/// UTF-16 byte order mark, as Windows PowerShell writes it, is converted to UTF-8.
pub fn decoded(reader: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(reader);
    decoder.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Checks that the result of [`decoded`] is text within the limit, and tidies it.
pub fn text_of(name: &str, decoded: &[u8]) -> anyhow::Result<String> {
    ensure!(decoded.len() as u64 <= MAX_BYTES, "{name} is larger than the limit of {} MiB", MAX_BYTES >> 20);
    let first_bad_byte = match str::from_utf8(decoded) {
        Ok(text) => match text.find('\0') {
            Some(position) => position,
            None => return Ok(tidy(text)),
        },
        Err(error) => error.valid_up_to(),
    };
    let line = decoded.iter().take(first_bad_byte).filter(|byte| **byte == b'\n').count() + 1;
    bail!("{name}, line {line}: not UTF-8 text, nor UTF-16 with a byte order mark")
}

pub fn parse(name: &str, text: &str) -> anyhow::Result<Input> {
    let file: Arc<str> = name.into();
    let mut documents = Vec::new();
    let mut repeated_key = None;
    let mut parsed_bytes = 0;
    let too_large = || {
        anyhow!("{name} has too many values: they would take over {} MiB; split it", MAX_PARSED_BYTES >> 20)
    };
    for document in yaml::documents(text) {
        let place = Place::new(file.clone(), document.number, document.first_line());
        ensure!(
            !document.lacks_start_marker,
            "{place}: only `...` comes before this document, so Kubernetes' tools pass it over; put `---` there"
        );
        if parsed_bytes + size_as_json(document.text) > MAX_PARSED_BYTES {
            return Err(too_large());
        }
        // JSON is tried first. It may be several values in a row, as jq prints them, and YAML's size limit does not
        // apply to it.
        let values: Vec<Value> = match serde_json::Deserializer::from_str(document.text).into_iter().collect()
        {
            Ok(values) => values,
            Err(_) => {
                let value = document.parse_unique::<Value>().or_else(|repeat| {
                    repeated_key.get_or_insert(repeat.line);
                    document.parse()
                });
                vec![value.map_err(|error| anyhow!("{name}, {error}"))?]
            }
        };
        parsed_bytes += values.iter().map(size_of_value).sum::<usize>();
        if parsed_bytes > MAX_PARSED_BYTES {
            return Err(too_large());
        }
        for value in values.into_iter().filter(|value| !value.is_null()) {
            documents.push(Document { place: place.clone(), value });
        }
    }
    Ok(Input { documents, sources: SourceComments::find(text), repeated_key })
}

/// Estimates the memory that the text would take once parsed as JSON. The JSON parser has no limit of its own.
fn size_as_json(text: &str) -> usize {
    let mut size = 0;
    let mut is_in_string = false;
    let mut previous = b' ';
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if is_in_string => _ = bytes.next(),
            b'"' if is_in_string => is_in_string = false,
            _ if is_in_string => {}
            b'"' => {
                is_in_string = true;
                size += VALUE_BYTES / 2;
            }
            b'{' => size += MAP_BYTES,
            b'[' => size += 2 * VALUE_BYTES,
            // The start of a number, a boolean or null.
            _ if byte.is_ascii_alphanumeric() && !previous.is_ascii_alphanumeric() => size += VALUE_BYTES,
            _ => {}
        }
        previous = byte;
    }
    // YAML is measured once it is parsed, which is safe, since its parser has limits.
    let may_be_json = text.trim_start().starts_with(['{', '[', '"']);
    if may_be_json || text.len() > yaml::MAX_DOCUMENT_BYTES { size } else { 0 }
}

fn size_of_value(value: &Value) -> usize {
    match value {
        Value::Object(fields) => MAP_BYTES + fields.values().map(size_of_value).sum::<usize>(),
        Value::Array(items) => 2 * VALUE_BYTES + items.iter().map(size_of_value).sum::<usize>(),
        Value::String(text) => VALUE_BYTES + text.len(),
        _ => VALUE_BYTES,
    }
}

/// Removes what is not content, and keeps the line numbers: byte order marks (also where files were joined), carriage
/// returns, and the lines that Helm prints above a chart that it pulls.
fn tidy(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut out = String::with_capacity(text.len());
    for line in text.lines().map(|line| line.trim_start_matches('\u{feff}')) {
        if !(line.starts_with("Pulled: ") || line.starts_with("Digest: sha256:")) {
            out.push_str(line);
        }
        out.push('\n');
    }
    out
}

impl Input {
    /// Every Kubernetes object, taken out of any lists. Anything else is an error.
    pub fn objects(self) -> anyhow::Result<Vec<Document>> {
        let mut found = Vec::new();
        for document in self.documents {
            document.flatten(&mut found)?;
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: café\n";
    const JSON: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "café"}}"#;

    fn values(bytes: &[u8]) -> anyhow::Result<Vec<Value>> {
        Ok(from_reader("in.yaml", bytes)?.objects()?.into_iter().map(|entry| entry.value).collect())
    }

    #[test]
    fn files_as_people_save_them_read_like_clean_ones() {
        let utf16 =
            |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for variant in [
            CLEAN.replace('\n', "\r\n").into_bytes(),
            CLEAN.replace('\n', "\r").into(),
            format!("\u{feff}{CLEAN}").into(),
            utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes),
            utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes),
            format!("Pulled: charts/web:1.0\nDigest: sha256:ab\n---\n# a\n---\n\n---\n{CLEAN}---\n").into(),
            JSON.into(),
            format!("[{JSON}]").into(),
            format!("apiVersion: v1\nkind: List\nitems:\n- {JSON}\n").into(),
            r#"{"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "café"}}]}"#
                .into(),
        ] {
            assert_eq!(values(&variant).unwrap(), values(CLEAN.as_bytes()).unwrap(), "{variant:?}");
        }
    }

    #[test]
    fn errors_name_file_document_and_line() {
        for (bytes, expected) in [
            (format!("{CLEAN}---\na: b: c\n").into_bytes(), "in.yaml, document 2, line 6: "),
            (
                format!("{CLEAN}---\nkind: A\n").into(),
                "in.yaml, document 2, line 6: not a Kubernetes object: apiVersion",
            ),
            (b"a: 1\nb: caf\xe9\n".into(), "in.yaml, line 2: not UTF-8"),
            (b"a\0:\0 \x001\0".into(), "in.yaml, line 1: not UTF-8 text, nor UTF-16 with a byte order mark"),
        ] {
            let error = values(&bytes).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
        let error = from_reader("big", std::io::repeat(b' ')).err().unwrap();
        assert_eq!(error.to_string(), "big is larger than the limit of 64 MiB");
    }
}
