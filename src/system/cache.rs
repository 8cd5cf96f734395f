//! Keeps downloads that never change, such as a chart of an exact version, in a folder that CI can save.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use super::scratch::{self, PrivateFolder};

/// The subfolder of this layout. A release that stores something else under the same key must change it.
const FORMAT: &str = "v1";

/// A folder that holds a download.
pub struct Download {
    pub path: PathBuf,
    /// Dropping this removes a download that did not go into the cache.
    _temporary: Option<PrivateFolder>,
}

fn root() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = if let Some(folder) = variable("TITLEDEED_CACHE_DIR") {
        folder
    } else if let Some(cache_home) = variable("XDG_CACHE_HOME") {
        cache_home.join("titledeed")
    } else {
        variable("HOME")?.join(".cache").join("titledeed")
    };
    Some(std::path::absolute(folder).ok()?.join(FORMAT))
}

/// Where the download with this key is kept.
fn entry_path(key: &str) -> Option<PathBuf> {
    let digest: String = Sha256::digest(key).iter().map(|byte| format!("{byte:02x}")).collect();
    Some(root()?.join(digest))
}

/// Calls `download` to fill an empty folder. With a `key`, the result is cached, so the key must always name the same
/// content. If the cache cannot be written, the download goes to a temporary folder.
pub fn get(
    key: Option<&str>,
    download: impl FnOnce(&Path) -> anyhow::Result<()>,
) -> anyhow::Result<Download> {
    let entry = key.and_then(entry_path);
    if let Some(path) = entry.as_ref().and_then(|entry| entry.canonicalize().ok()) {
        return Ok(Download { path, _temporary: None });
    }
    // An entry appears whole or not at all, since it is filled beside its place and then renamed.
    let beside = entry.as_deref().and_then(Path::parent).and_then(|root| {
        fs::create_dir_all(root).ok()?;
        scratch::private_folder_in(root).ok()
    });
    let temporary = match beside {
        Some(folder) => folder,
        None => scratch::private_folder()?,
    };
    download(temporary.path())?;
    let path = match entry {
        Some(entry) if fs::rename(temporary.path(), &entry).is_ok() => entry,
        _ => temporary.path().into(),
    };
    Ok(Download { path: path.canonicalize()?, _temporary: Some(temporary) })
}
