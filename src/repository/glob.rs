//! Patterns for paths, and the folder that a pattern or a template cannot lead out of.

use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

/// `*` stops at a slash, and `**` does not.
pub fn by_folder(pattern: &str) -> anyhow::Result<GlobMatcher> {
    Ok(GlobBuilder::new(pattern).literal_separator(true).build()?.compile_matcher())
}

/// `*` matches a slash too, and `**` is no more than `*`. So `**/*.yaml` needs a slash.
pub fn across_folders(pattern: &str) -> anyhow::Result<GlobMatcher> {
    Ok(GlobBuilder::new(&pattern.replace("**", "*")).build()?.compile_matcher())
}

pub fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// The folders before the first wildcard, variable or action. All of the path, if it has none.
pub fn fixed_start(pattern: &str) -> PathBuf {
    let is_fixed = |part: &&str| !part.contains(['*', '?', '[', '{', '$', '<']);
    normal(&pattern.split('/').take_while(is_fixed).collect::<PathBuf>())
}

/// The path without `.` and `..`, and without a look at the disk. It never leads above where it starts.
pub fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => _ = normal.pop(),
            _ => {}
        }
    }
    normal
}
