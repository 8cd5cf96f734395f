//! Two versions of one chart, as `scripts/trial-charts` leaves them.

use std::{fs, path::PathBuf};

pub struct Pair {
    pub folder: PathBuf,
    /// For every install and upgrade.
    pub flags: Vec<String>,
    /// The flag `--kube-version`, if the old version was installed before the cluster was upgraded.
    pub earlier_cluster: Option<String>,
}

impl Pair {
    pub fn all_in(folder: &str) -> Vec<Self> {
        let entries = fs::read_dir(folder).unwrap_or_else(|cause| panic!("cannot read {folder}: {cause}"));
        let mut pairs: Vec<_> = entries.filter_map(|entry| Self::read(entry.unwrap().path())).collect();
        pairs.sort_by_key(|pair| pair.folder.clone());
        pairs
    }

    fn read(folder: PathBuf) -> Option<Self> {
        let flags = fs::read_to_string(folder.join("flags")).ok()?;
        let mut flags: Vec<_> = flags.split_whitespace().map(String::from).collect();
        let earlier_cluster = flags.extract_if(.., |flag| flag.starts_with("--kube-version=")).last();
        Some(Self { folder: folder.canonicalize().unwrap(), flags, earlier_cluster })
    }

    /// The path of `old` or `new`.
    pub fn chart(&self, version: &str) -> String {
        self.folder.join(version).display().to_string()
    }
}
