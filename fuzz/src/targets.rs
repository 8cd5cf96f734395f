//! No input may panic, hang or take much memory, and each short cut must agree with the long way.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    arguments::Arguments,
    helm::helmfile,
    journal_format::JournalEntry,
    list_stream::ListStream,
    model::{
        helm::{Driver, HistoryId, Listing, Payload, RecordError, RecordHead, Status, manifest, rewrite},
        object::{Facts, Object, ObjectKey, Skimmer},
        yaml::{self, DocumentText},
    },
    review,
    system::input,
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
        let facts = Facts::read(&key, object).map(|facts| facts.owner().map(|owner| owner.to_string()));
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
            if manifest::list(DocumentText { text: &text, ..document }, "ui", false, &mut full).is_ok() {
                assert_eq!(quick, Some(full));
            }
        }
    }
}

/// A file given to a command: manifests, or the output of `helmfile build`.
pub fn input(bytes: &[u8]) {
    let Ok(input) = input::from_reader("input", bytes) else { return };
    if let Ok(states) = helmfile::states(&input, "default") {
        crate::model::helm::helmfile::sites(&states).keys().for_each(|release| drop(release.to_string()));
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

/// Helm's command line, one word to a line. What `plan` passes on to Helm must read back as what it understood.
pub fn arguments(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    let (line, ours): (Vec<_>, _) = (text.lines().map(String::from).collect(), ["take-from"]);
    let Ok(parsed) = Arguments::parse(&line, &ours) else { return };
    // The operation goes first, as it decides whether `--server-side` takes a value.
    let operation = parsed.words.first().filter(|word| *word == "install");
    let words = parsed.words.iter().skip(usize::from(operation.is_some())).cloned().collect();
    let rest = Arguments { words, flags: parsed.flags.clone() };
    let again: Vec<_> = operation.cloned().into_iter().chain(rest.line()).collect();
    assert_eq!(Arguments::parse(&again, &ours), Ok(parsed));
}

/// An entry that opens can be resumed, saved and opened again.
pub fn journal(bytes: &[u8]) {
    let (Ok(mut entry), Ok(rest)) = (JournalEntry::decode(bytes), JournalEntry::decode(bytes)) else {
        return;
    };
    let counts = |entry: &JournalEntry| (entry.objects.len(), entry.releases.len(), entry.state);
    let before = counts(&entry);
    entry.resume_with(rest);
    let saved = JournalEntry::decode(&serde_json::to_vec(&entry).unwrap()).unwrap();
    assert_eq!((counts(&saved), saved.releases), (before, entry.releases));
}

/// Takes the input as a release, and again as the manifest of one. The next revision must list exactly the
/// objects that stay, since Helm deletes what it lists and forgets what it does not.
pub fn rewrite(bytes: &[u8]) {
    rewrite_release(bytes);
    if let Ok(manifest) = str::from_utf8(bytes) {
        rewrite_release(
            json!({"name": "web", "namespace": "ui", "manifest": manifest}).to_string().as_bytes(),
        );
    }
}

fn rewrite_release(json: &[u8]) {
    let leaves = |key: &ObjectKey| key.name().starts_with('l');
    let next = rewrite::NextRevision {
        number: 2,
        now: Some("2026-01-01T00:00:00Z"),
        description: "moved",
        leaves: &leaves,
        drops_delete_hooks: true,
        versions: None,
    };
    let (failed, next) =
        (rewrite::with_status(json, Status::Failed, None), rewrite::next_revision(json, &next));
    // Commands rewrite only a record that they have read.
    let Ok(before) = listing(json) else { return };
    if let Ok(failed) = &failed {
        assert_eq!(listing(failed).unwrap().objects, before.objects);
    }
    let Ok(next) = next else { return };
    let keys = |listing: &Listing| {
        listing.objects.iter().filter(|it| !it.is_hook()).map(|it| it.key.clone()).collect()
    };
    let (mut staying, after): (Vec<_>, Vec<_>) = (keys(&before), keys(&listing(&next).unwrap()));
    staying.retain(|key| !leaves(key));
    assert_eq!(after, staying);

    if let (Ok(Value::Object(old)), Ok(new)) =
        (serde_json::from_slice(json), serde_json::from_slice::<Value>(&next))
    {
        let is_changed = |key: &str| ["manifest", "version", "info", "hooks"].contains(&key);
        assert!(old.iter().all(|(key, value)| is_changed(key) || new[key] == *value));
    }
}
