//! Keeps what each command wrote in a file under XDG_STATE_HOME, so that `undo` can reverse it.

use std::{fs, io::Write, path::PathBuf};

use anyhow::{Context, ensure};
use k8s_openapi::jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::{
    journal_format::{Entry, FieldEntry, ObjectEntry, Progress, ReleaseEntry},
    object::{self, ObjectChange},
};
use crate::model::{helm::HistoryId, names};

/// The entries for one cluster. An entry's ID is the time at which its command began, so they sort by age.
pub struct Journal {
    folder: PathBuf,
}

#[derive(Clone)]
pub struct Saved {
    pub id: String,
    pub entry: Entry,
    /// This run began it, and does not continue an earlier one.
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

    /// Newest first.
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

    pub fn read(&self, id: &str) -> anyhow::Result<Saved> {
        ensure!(self.ids()?.iter().any(|known| known == id), "the journal of this cluster has no entry {id}");
        let path = self.folder.join(format!("{id}.json"));
        let entry = fs::read(&path).map_err(anyhow::Error::from).and_then(|json| Ok(Entry::decode(&json)?));
        Ok(Saved { id: id.into(), is_new: false, entry: entry.with_context(|| path.display().to_string())? })
    }

    /// The last entry, if it is an interrupted run of `command`.
    pub fn interrupted(&self, command: &str) -> Option<Saved> {
        let last = self.read(self.ids().ok()?.first()?).ok()?;
        (last.entry.state == Progress::Started && last.entry.command == command).then_some(last)
    }

    pub fn begin(&self, entry: Entry) -> anyhow::Result<Saved> {
        let saved = match self.interrupted(&entry.command) {
            Some(mut saved) => {
                saved.entry.resume_with(entry);
                saved
            }
            // Two commands at once must not get the same ID.
            None => {
                Saved { id: Timestamp::now().strftime("%Y%m%d-%H%M%S-%6f").to_string(), entry, is_new: true }
            }
        };
        self.save(&saved).map(|()| saved)
    }

    /// For a command that wrote nothing after all. An entry that stays has nothing to reverse.
    pub fn forget(&self, saved: &Saved) {
        if saved.is_new {
            let _ = fs::remove_file(self.folder.join(format!("{}.json", saved.id)));
        }
    }

    /// The file is replaced whole, so that a kill leaves the old one or the new one.
    pub fn save(&self, saved: &Saved) -> anyhow::Result<()> {
        let save = || {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&serde_json::to_vec_pretty(&saved.entry)?)?;
            file.as_file().sync_all()?;
            file.persist(self.folder.join(format!("{}.json", saved.id)))?;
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
            let interim = change.prepare.iter().filter_map(object::setting).find(|(first, _)| *first == key);
            let interim = interim.and_then(|(_, value)| value.clone());
            FieldEntry {
                key: key.into(),
                previous: object::value_of(&object, key),
                new: new.clone(),
                interim,
            }
        };
        let mut fields: Vec<_> = change.lasting().filter_map(object::setting).map(field).collect();
        // The webhook may add this one to our write.
        if fields.iter().all(|field| field.key != names::FORMER_OWNERS) {
            fields.push(field((names::FORMER_OWNERS, &object::value_of(&object, names::FORMER_OWNERS))));
        }
        let [group, kind, namespace, name] =
            [key.group(), key.kind_name(), key.namespace(), key.name()].map(Into::into);
        let mut managed_fields = object::managers_of(&object);
        managed_fields.retain(|entry| entry.get("manager").is_none_or(|name| name != names::FIELD_MANAGER));
        Self {
            group,
            kind,
            namespace,
            name,
            uid: change.live.object().metadata.uid.to_string(),
            fields,
            managed_fields,
        }
    }
}
