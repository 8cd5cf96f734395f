//! Keeps what each command wrote in a file under XDG_STATE_HOME, so that `undo` can reverse it.

use std::{fs, io::Write, path::PathBuf};

use anyhow::{Context, ensure};
use k8s_openapi::jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::{
    journal_format::{FieldEntry, JournalEntry, ObjectEntry, Progress, ReleaseEntry},
    object::{self, ObjectChange},
};
use crate::model::{helm::HistoryId, names};

/// The entries for one cluster. An entry's ID is the time at which its command began, so they sort by age.
pub struct Journal {
    folder: PathBuf,
}

#[derive(Clone)]
pub struct SavedEntry {
    pub id: String,
    pub entry: JournalEntry,
    /// False if this run continues an entry that an earlier run began.
    is_new: bool,
}

impl Journal {
    pub fn of(server: &str) -> anyhow::Result<Self> {
        let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let state = state
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
            .context("XDG_STATE_HOME and HOME are not set")?;
        let cluster = format!("{:.16}", format!("{:x}", Sha256::digest(server.trim_end_matches('/'))));
        Ok(Self { folder: state.join("titledeed/journal").join(cluster) })
    }

    fn path_of(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.json"))
    }

    /// The IDs of all entries, newest first.
    pub fn ids(&self) -> anyhow::Result<Vec<String>> {
        let files = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
            files => files.with_context(|| format!("cannot read {}", self.folder.display()))?,
        };
        let mut ids: Vec<_> = files
            .flatten()
            .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned()))
            .collect();
        ids.sort_by(|a, b| b.cmp(a));
        Ok(ids)
    }

    pub fn read(&self, id: &str) -> anyhow::Result<SavedEntry> {
        ensure!(self.ids()?.iter().any(|known| known == id), "the journal of this cluster has no entry {id}");
        let path = self.path_of(id);
        let read = || anyhow::Ok(JournalEntry::decode(&fs::read(&path)?)?);
        let entry = read().with_context(|| path.display().to_string())?;
        Ok(SavedEntry { id: id.into(), entry, is_new: false })
    }

    /// The last entry, if it is an interrupted run of `command`.
    pub fn interrupted(&self, command: &str) -> Option<SavedEntry> {
        let last = self.read(self.ids().ok()?.first()?).ok()?;
        (last.entry.state == Progress::Started && last.entry.command == command).then_some(last)
    }

    /// Saves the entry as started. If the last entry is an interrupted run of the same command, this continues it.
    pub fn begin(&self, entry: JournalEntry) -> anyhow::Result<SavedEntry> {
        let saved = match self.interrupted(&entry.command) {
            Some(mut saved) => {
                saved.entry.resume_with(entry);
                saved
            }
            None => {
                // The microseconds keep two commands that start together from getting the same ID.
                let id = Timestamp::now().strftime("%Y%m%d-%H%M%S-%6f").to_string();
                SavedEntry { id, entry, is_new: true }
            }
        };
        self.save(&saved)?;
        Ok(saved)
    }

    /// Removes the entry of a command that wrote nothing after all. If that fails, the entry does no harm.
    pub fn forget(&self, saved: &SavedEntry) {
        if saved.is_new {
            let _ = fs::remove_file(self.path_of(&saved.id));
        }
    }

    /// The file is replaced whole, so that a kill leaves the old one or the new one.
    pub fn save(&self, saved: &SavedEntry) -> anyhow::Result<()> {
        let save = || {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&serde_json::to_vec_pretty(&saved.entry)?)?;
            file.as_file().sync_all()?;
            file.persist(self.path_of(&saved.id))?;
            anyhow::Ok(())
        };
        save().with_context(|| format!("cannot write the journal in {}", self.folder.display()))
    }
}

pub fn release_entry(id: &HistoryId, newest: u32) -> ReleaseEntry {
    let kind = id.driver().kind().to_string();
    let namespace = id.namespace().into();
    let name = id.name().into();
    ReleaseEntry { kind, namespace, name, newest, rewritten: false, deployed: None }
}

impl From<&ObjectChange> for ObjectEntry {
    fn from(change: &ObjectChange) -> Self {
        let key = change.key();
        let object = change.live.value();
        let field = |(key, new): (&str, &Option<String>)| {
            let interim =
                change.prepare.iter().filter_map(object::key_and_value).find(|(first, _)| *first == key);
            let interim = interim.and_then(|(_, value)| value.clone());
            FieldEntry {
                key: key.into(),
                previous: object::value_of(&object, key),
                new: new.clone(),
                interim,
            }
        };
        let mut fields: Vec<_> = change.final_edits().filter_map(object::key_and_value).map(field).collect();
        // The webhook may add this annotation to our write, so `undo` must know its earlier value.
        if fields.iter().all(|field| field.key != names::FORMER_OWNERS) {
            fields.push(field((names::FORMER_OWNERS, &object::value_of(&object, names::FORMER_OWNERS))));
        }
        let mut managed_fields = object::managers_of(&object);
        managed_fields.retain(|entry| entry.get("manager").is_none_or(|name| name != names::FIELD_MANAGER));
        Self {
            group: key.group().into(),
            kind: key.kind_name().into(),
            namespace: key.namespace().into(),
            name: key.name().into(),
            uid: change.live.object().metadata.uid.to_string(),
            fields,
            managed_fields,
        }
    }
}
