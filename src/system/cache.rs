//! Keeps downloads that never change, such as a chart of an exact version, in a folder that CI can save.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use super::scratch::{self, PrivateFolder};

/// A release that stores something else under the same key takes another name.
const FORMAT: &str = "v1";

/// A folder that holds a download.
pub struct Download {
    pub path: PathBuf,
    /// Removes what is not kept.
    _temporary: Option<PrivateFolder>,
}

fn root() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let usual = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let folder = variable("TITLEDEED_CACHE_DIR").or_else(|| Some(usual()?.join("titledeed")))?;
    Some(std::path::absolute(folder).ok()?.join(FORMAT))
}

/// `download` fills an empty folder. With a `key`, which must name the content for good, that happens only once.
/// A cache that cannot be written is done without.
pub fn get(
    key: Option<&str>,
    download: impl FnOnce(&Path) -> anyhow::Result<()>,
) -> anyhow::Result<Download> {
    let entry = key.zip(root()).map(|(key, root)| {
        root.join(Sha256::digest(key).iter().map(|byte| format!("{byte:02x}")).collect::<String>())
    });
    if let Some(path) = entry.as_ref().and_then(|entry| entry.canonicalize().ok()) {
        return Ok(Download { path, _temporary: None });
    }
    // An entry appears whole or not at all, since it is filled beside its place and then renamed.
    let beside = entry.as_deref().and_then(Path::parent).and_then(|root| {
        fs::create_dir_all(root).ok()?;
        scratch::private_folder_in(root).ok()
    });
    let temporary = beside.map_or_else(scratch::private_folder, Ok)?;
    download(temporary.path())?;
    let path = match entry {
        Some(entry) if fs::rename(temporary.path(), &entry).is_ok() => entry,
        _ => temporary.path().into(),
    };
    Ok(Download { path: path.canonicalize()?, _temporary: Some(temporary) })
}
