//! No input may panic, hang or take much memory, and each short cut must agree with the long way.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    helm::{Driver, HistoryId, Listing, Payload, RecordError, RecordHead, manifest},
    helmfile, input,
    list_stream::ListStream,
    object::{Facts, Object, Skimmer},
    review,
    yaml::{self, Document},
};

pub fn review(bytes: &[u8]) {
    let skimmed = Skimmer::whole(bytes, Skimmer::skip);
    match serde_json::from_slice::<IgnoredAny>(bytes) {
        Ok(_) => assert_eq!(skimmed.unwrap(), bytes.trim_ascii()),
        // Only the inside of a skipped string goes unchecked.
        Err(error) => assert!(
            skimmed.is_err()
                || ["invalid escape", "control character"].iter().any(|it| error.to_string().contains(it))
        ),
    }
    let Ok(request) = review::parse(bytes) else { return };
    for object in request.object.iter().chain(&request.old_object) {
        let key = request.key(object);
        let facts = Facts::read(&key, object).map(|facts| facts.identity().map(|owner| owner.to_string()));
        drop((facts, key.to_string(), object.data_entries(), object.binary_entries()));
        if let Ok(head) = RecordHead::read(&key, &object.metadata) {
            drop(Payload::of(head.history.driver(), object).and_then(|it| it.listing(&head.history, None)));
        }
    }
}

fn listing(payload: &[u8]) -> Result<Listing, RecordError> {
    let record = json!({"metadata": {}, "data": {"release": BASE64_STANDARD.encode(payload)}}).to_string();
    let payload = Payload::of(Driver::ConfigMap, &Object::parse(record.as_bytes()).unwrap())?;
    payload.listing(&HistoryId::new(Driver::ConfigMap, "ui", "web"), None)
}

/// Takes the input as a record's payload, and again as what the payload unpacks to.
pub fn record(bytes: &[u8]) {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
    gzip.write_all(bytes).unwrap();
    let (plain, packed) = (listing(bytes), listing(&gzip.finish().unwrap()));
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        assert_eq!(plain, packed);
    }
}

pub fn manifest(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    let list = |document| {
        let mut found = Vec::new();
        manifest::list(document, "ui", false, &mut found).ok().map(|()| found)
    };
    drop(manifest::config_map_data(text, "ui", |_| true));
    for document in yaml::documents(text) {
        let quick = list(document);
        // A quoted key at the top sends a document to the full parser.
        if document.text.starts_with(|c: char| c.is_ascii_alphabetic()) {
            let text = format!("\"first\": 1\n{}", document.text);
            let mut full = Vec::new();
            if manifest::list(Document { text: &text, ..document }, "ui", false, &mut full).is_ok() {
                assert_eq!(quick, Some(full));
            }
        }
    }
}

/// A file given to a command: manifests, or the output of `helmfile build`.
pub fn input(bytes: &[u8]) {
    let Ok(input) = input::from_reader("input", bytes) else { return };
    if let Ok(states) = helmfile::states(&input, "default") {
        helmfile::sites(&states).keys().for_each(|release| drop(release.to_string()));
    }
    for object in input.objects().into_iter().flatten() {
        drop(object.key("default", |_| None).to_string());
    }
}

/// A page of a list from the API server, which arrives in pieces.
pub fn list(bytes: &[u8]) {
    let Ok(objects) = serde_json::from_slice::<Vec<serde_json::Map<String, Value>>>(bytes) else { return };
    let page = [br#"{"items":"#, bytes.trim_ascii(), b"}"].concat();
    let (mut items, mut found) = (ListStream::default(), Vec::new());
    for piece in page.chunks(bytes.len() % 61 + 1) {
        items.push(piece);
        found.extend(
            items.take().iter().map(|json| serde_json::from_slice::<serde_json::Map<_, _>>(json).unwrap()),
        );
    }
    assert_eq!((found, &items.rest()[..]), (objects, &br#"{"items":[]}"#[..]));
}
