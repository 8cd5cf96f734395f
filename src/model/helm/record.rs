//! Release records: the Secrets and ConfigMaps in which Helm stores each revision.

use std::{
    cell::RefCell,
    io::{Cursor, Read, Write},
    sync::Arc,
    time::Instant,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use flate2::{bufread::GzDecoder, write::GzEncoder};
use serde::Deserialize;

use super::{Release, Status, Times, manifest};
use crate::model::{
    clock::Millis,
    manifest::ManifestObject,
    names::RECORD_PREFIX,
    object::{CONFIG_MAP, FormerOwner, Kind, Metadata, Object, ObjectKey, ReleaseId, SECRET, Text},
    yaml,
};

/// Helm sets no bound, and a megabyte of gzip can unpack to a gigabyte.
pub const MAX_UNPACKED_BYTES: usize = 64 << 20;
/// Bounds what one forged record can add to the cache.
const MAX_OBJECTS: usize = 20_000;
const MAX_UNREADABLE: usize = 100;

/// No variant carries any of the record's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("its name and its name, version and status labels are not those of a Helm record")]
    Labels,
    #[error("it has no `release` key")]
    Empty,
    #[error("it is not valid base64")]
    Base64,
    #[error("it is not valid gzip")]
    Gzip,
    #[error("it unpacks to more than {} MiB", MAX_UNPACKED_BYTES >> 20)]
    TooLarge,
    #[error("it lists more than {MAX_OBJECTS} objects")]
    TooManyObjects,
    #[error("the records of its namespace list too many objects, and the namespace is not trusted")]
    NamespaceFull,
    #[error("it is not a release in JSON (byte {0})")]
    Json(usize),
    #[error("the release inside has an invalid name or namespace, or another name than its label")]
    Identity,
    #[error("reading it took too long")]
    OutOfTime,
}

/// Helm's storage driver, which is the kind of object that holds the records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Driver {
    Secret,
    ConfigMap,
}

impl Driver {
    pub const BOTH: [Self; 2] = [Self::Secret, Self::ConfigMap];

    pub fn kind(self) -> Kind {
        match self {
            Self::Secret => SECRET,
            Self::ConfigMap => CONFIG_MAP,
        }
    }

    pub fn of(key: &ObjectKey) -> Option<Self> {
        Self::BOTH.into_iter().find(|driver| key.is(&driver.kind()))
    }
}

/// Names the records that Helm treats as one release's history: those with one driver, namespace and release name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HistoryId(Arc<(Driver, Box<str>, Box<str>)>);

impl HistoryId {
    pub fn new(driver: Driver, namespace: &str, name: &str) -> Self {
        Self(Arc::new((driver, namespace.into(), name.into())))
    }

    /// Where the Helm command would store `release`.
    pub fn usual(release: &ReleaseId) -> [Self; 2] {
        Driver::BOTH.map(|driver| Self::new(driver, &release.namespace, &release.name))
    }

    /// Where the records of a former owner would be.
    pub fn of_former(former: &FormerOwner) -> [Self; 2] {
        Driver::BOTH.map(|driver| Self::new(driver, &former.storage, &former.release.name))
    }

    /// The history and revision number that a record's name stands for.
    pub fn of_record(key: &ObjectKey) -> Option<(Self, u32)> {
        let (name, digits) = key.name().strip_prefix(RECORD_PREFIX)?.rsplit_once(".v")?;
        let number = digits.parse::<u32>().ok().filter(|number| number.to_string() == digits)?;
        Some((Self::new(Driver::of(key)?, key.namespace(), name), number))
    }

    pub fn record(&self, number: u32) -> ObjectKey {
        self.driver().kind().key(self.namespace(), &format!("{RECORD_PREFIX}{}.v{number}", self.name()))
    }

    pub fn driver(&self) -> Driver {
        self.0.0
    }

    /// Where the records are stored. Under Flux this need not be the release's namespace.
    pub fn namespace(&self) -> &str {
        &self.0.1
    }

    pub fn name(&self) -> &str {
        &self.0.2
    }
}

/// What a record's metadata says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordHead {
    pub history: HistoryId,
    pub number: u32,
    pub status: Status,
    pub resource_version: Box<str>,
    /// When the record was created. Helm copies its `modifiedAt` label into each new revision, so that label is not
    /// used.
    pub created_at: Millis,
}

impl RecordHead {
    pub fn read(key: &ObjectKey, meta: &Metadata) -> Result<Self, RecordError> {
        let (history, number) = HistoryId::of_record(key).ok_or(RecordError::Labels)?;
        let labels_match_name = meta.label("name") == Some(history.name())
            && meta.label("version").and_then(|version| version.parse().ok()) == Some(number);
        if !labels_match_name {
            return Err(RecordError::Labels);
        }
        let status = meta.label("status").ok_or(RecordError::Labels)?;
        let seconds = |label| meta.label(label)?.parse::<Millis>().ok()?.checked_mul(1000);
        Ok(Self {
            history,
            number,
            status: Status::parse(status),
            resource_version: (*meta.resource_version).into(),
            created_at: meta.created_at().or_else(|| seconds("createdAt")).unwrap_or(0),
        })
    }
}

/// A record's content with the base64 removed: gzip, or plain JSON.
#[derive(Clone)]
pub struct Payload(Bytes);

/// What the index keeps of a record: the names of its objects, and none of their content.
#[derive(Debug, PartialEq, Eq)]
pub struct Listing {
    pub release: ReleaseId,
    /// Ordered by key.
    pub objects: Box<[ManifestObject]>,
    pub times: Times,
    /// Helm 4 applied this revision on the server.
    pub server_side: bool,
    /// The numbers of the documents that could not be read (the first hundred).
    pub unreadable: Box<[usize]>,
}

impl Listing {
    /// `objects` may come in any order.
    pub fn new(release: ReleaseId, mut objects: Vec<ManifestObject>) -> Self {
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        ObjectKey::pack(objects.iter_mut().map(|listed| &mut listed.key));
        Self {
            release,
            objects: objects.into(),
            times: Times::default(),
            server_side: false,
            unreadable: [].into(),
        }
    }

    /// Roughly how many bytes the listing takes in the cache.
    pub fn weight(&self) -> usize {
        self.objects.iter().map(|listed| listed.key.size() + 100).sum()
    }

    pub fn find(&self, key: &ObjectKey) -> Option<&ManifestObject> {
        self.entries(key).find(|listed| !listed.is_hook())
    }

    pub fn find_hook(&self, key: &ObjectKey) -> Option<&ManifestObject> {
        self.entries(key).find(|listed| listed.is_hook())
    }

    /// The objects from `first` on.
    pub fn starting_at(&self, first: &ObjectKey) -> &[ManifestObject] {
        self.objects.split_at(self.objects.partition_point(|listed| listed.key < *first)).1
    }

    fn entries<'a>(&'a self, key: &ObjectKey) -> impl Iterator<Item = &'a ManifestObject> {
        self.starting_at(key).iter().take_while(|listed| key.covers(&listed.key))
    }
}

impl Payload {
    pub fn of(driver: Driver, record: &Object) -> Result<Self, RecordError> {
        #[derive(Deserialize)]
        struct RecordData<'a> {
            #[serde(borrow)]
            release: Option<Text<'a>>,
        }
        let data = record.data.ok_or(RecordError::Empty)?;
        let data: RecordData = serde_json::from_slice(data).map_err(|_| RecordError::Base64)?;
        let text = data.release.ok_or(RecordError::Empty)?;
        let bytes = base64(text.as_bytes())?;
        // Helm encodes the release in base64, and a Secret's JSON encodes it again.
        Ok(Self(if driver == Driver::Secret { base64(&bytes)? } else { bytes }.into()))
    }

    /// The value of a record's `release` key, as the API server's JSON has it.
    pub fn encode(driver: Driver, json: &[u8]) -> std::io::Result<String> {
        let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::best());
        gzip.write_all(json)?;
        let text = STANDARD.encode(gzip.finish()?);
        Ok(if driver == Driver::Secret { STANDARD.encode(text) } else { text })
    }

    fn is_gzip(&self) -> bool {
        self.0.starts_with(&[0x1f, 0x8b, 0x08])
    }

    /// The size that gzip's trailer declares. Unpacking stops at that size, so memory can be budgeted by it.
    pub fn unpacked_size(&self) -> usize {
        match self.0.last_chunk() {
            Some(trailer) if self.is_gzip() => u32::from_le_bytes(*trailer) as usize,
            _ => self.0.len(),
        }
    }

    pub fn unpack(&self) -> Result<Release, RecordError> {
        Release::read(self.json()?).map_err(RecordError::Json)
    }

    /// The release as Helm wrote it.
    pub fn json(&self) -> Result<Vec<u8>, RecordError> {
        let size = self.unpacked_size();
        if size > MAX_UNPACKED_BYTES {
            return Err(RecordError::TooLarge);
        }
        if !self.is_gzip() {
            return Ok(self.0.to_vec());
        }
        match gunzip(self.0.clone(), size + 1) {
            Ok(json) if json.len() == size => Ok(json),
            _ => Err(RecordError::Gzip),
        }
    }

    /// Unpacks the record, and lists the objects of its manifest and hooks.
    pub fn listing(&self, history: &HistoryId, deadline: Option<Instant>) -> Result<Listing, RecordError> {
        let record = self.unpack()?;
        let release = ReleaseId::new(&record.namespace, &record.name);
        if record.name != history.name() || !release.is_valid() {
            return Err(RecordError::Identity);
        }
        let templates = yaml::documents(record.manifest()).map(|document| (document, false));
        let hooks = record.hooks_to_come().flat_map(yaml::documents).map(|document| (document, true));
        let mut objects = Vec::new();
        let mut unreadable = Vec::new();
        for (position, (document, is_hook)) in templates.chain(hooks).enumerate() {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(RecordError::OutOfTime);
            }
            let is_readable = manifest::list(document, &record.namespace, is_hook, &mut objects).is_ok();
            if !is_readable && unreadable.len() < MAX_UNREADABLE {
                unreadable.push(position + 1);
            }
            if objects.len().max(position) > MAX_OBJECTS {
                return Err(RecordError::TooManyObjects);
            }
        }
        Ok(Listing {
            times: record.times,
            server_side: record.server_side,
            unreadable: unreadable.into(),
            ..Listing::new(release, objects)
        })
    }
}

fn gunzip(gzip: Bytes, limit: usize) -> std::io::Result<Vec<u8>> {
    thread_local! {
        // The decoder is reused because its state is an aligned allocation, and glibc does not reuse the hole that a
        // freed one leaves. A new decoder for each record cost 32 KiB of memory for each release.
        static DECODER: RefCell<GzDecoder<Cursor<Bytes>>> = GzDecoder::new(Cursor::default()).into();
    }
    DECODER.with_borrow_mut(|decoder| {
        let mut unpacked = Vec::with_capacity(limit);
        decoder.reset(Cursor::new(gzip));
        let read = decoder.take(limit as u64).read_to_end(&mut unpacked);
        *decoder.get_mut() = Cursor::default();
        read.map(|_| unpacked)
    })
}

/// Go's decoder skips line breaks, which `base64` adds when someone edits a record by hand.
fn base64(text: &[u8]) -> Result<Vec<u8>, RecordError> {
    if let Ok(bytes) = STANDARD.decode(text) {
        return Ok(bytes);
    }
    let one_line: Vec<u8> = text.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect();
    STANDARD.decode(one_line).map_err(|_| RecordError::Base64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::gzip;
    use serde_json::json;

    fn listing(payload: Vec<u8>) -> Result<Listing, RecordError> {
        Payload(payload.into()).listing(&HistoryId::new(Driver::Secret, "ui", "web"), None)
    }

    fn release(manifest: &str) -> Vec<u8> {
        json!({"name": "web", "namespace": "ui", "manifest": manifest, "info": {"deleted": ""}})
            .to_string()
            .into()
    }

    #[test]
    fn one_unreadable_document_costs_one_object() {
        let manifest = "metadata: [\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
        for payload in [release(manifest), gzip(&release(manifest))] {
            let listing = listing(payload).unwrap();
            assert_eq!(*listing.unreadable, [1]);
            assert!(listing.find(&CONFIG_MAP.key("ui", "a")).is_some() && listing.times.deleted.is_none());
        }
    }

    #[test]
    fn each_fault_has_its_cause() {
        let bomb = gzip(&vec![b' '; MAX_UNPACKED_BYTES + 1]);
        let mut understated = bomb.clone();
        understated.splice(bomb.len() - 4.., 10u32.to_le_bytes());
        for (payload, error) in [
            (bomb, RecordError::TooLarge),
            (understated, RecordError::Gzip),
            (vec![0x1f, 0x8b, 0x08, 0, 0, 0, 0], RecordError::Gzip),
            (b"{\"name\": 1}".to_vec(), RecordError::Json(9)),
            (br#"{"name": "other", "namespace": "ui"}"#.to_vec(), RecordError::Identity),
            (br#"{"name": "web", "namespace": "ui\n"}"#.to_vec(), RecordError::Identity),
            (release(&"---\n{}\n".repeat(MAX_OBJECTS + 2)), RecordError::TooManyObjects),
        ] {
            assert_eq!(listing(payload).unwrap_err(), error);
        }
    }

    #[test]
    fn a_release_name_may_hold_dots() {
        let key = SECRET.key("ui", "sh.helm.release.v1.a.v2.v10");
        let (history, number) = HistoryId::of_record(&key).unwrap();
        assert_eq!((history.name(), number, history.record(10)), ("a.v2", 10, key));
    }
}
