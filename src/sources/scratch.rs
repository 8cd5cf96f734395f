//! Temporary folders for what may hold secrets.

use std::fs;

use anyhow::Context;

/// Rendered Secrets go here, and Helm makes its files readable by all.
pub fn private_folder() -> anyhow::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    #[cfg(unix)]
    fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    Ok(folder)
}
