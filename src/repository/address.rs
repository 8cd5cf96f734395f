//! References to what is not in the repository.

use std::path::{Path, PathBuf};

use super::{git::GitReference, glob};

/// The host and path of a remote reference. The user and the query are cut off, as they can hold a token.
pub fn remote(reference: &str) -> Option<&str> {
    let start = reference.split('/').next()?;
    let is_host = !start.starts_with('.') && start.contains(['.', ':']) && reference.contains(['/', ':']);
    if !is_host {
        return None;
    }
    let address = reference.split(['?', '#']).next()?;
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let user = address.split('/').next()?.rfind('@').map_or(0, |at| at + 1);
    address.get(user..)
}

/// The Git revision and the path in it that a remote base names. None for a plain download.
pub fn in_git(reference: &str) -> Option<((String, GitReference), PathBuf)> {
    let (location, query) = reference.split_once('?').unwrap_or((reference, ""));
    let location = location.trim_start_matches("git::");
    let found = |url: String, revision: &str, path: &str| {
        Some(((url, GitReference::guess(revision)), glob::normal(Path::new(path))))
    };
    if let Some(rest) = location.strip_prefix("https://raw.githubusercontent.com/") {
        let rest = rest.replacen("/refs/tags/", "/", 1).replacen("/refs/heads/", "/", 1);
        let [owner, name, revision, path] = rest.splitn(4, '/').collect::<Vec<_>>()[..] else { return None };
        return found(format!("https://github.com/{owner}/{name}"), revision, path);
    }
    let (scheme, rest) = match location.split_once("://") {
        Some((scheme, rest)) => (format!("{scheme}://"), rest),
        None if location.starts_with("github.com/") => ("https://".into(), location),
        None if location.starts_with("git@") => (String::new(), location),
        None => return None,
    };
    let (repository, path) = match rest.split_once("//").or_else(|| rest.split_once(".git/")) {
        Some(parts) => parts,
        None if [".yaml", ".yml", ".json"].iter().any(|ending| rest.ends_with(ending)) => return None,
        // The host, the owner and the name come first.
        None => rest.split_at(rest.match_indices(['/', ':']).nth(2).map_or(rest.len(), |(at, _)| at)),
    };
    let revision =
        query.split('&').find_map(|item| item.strip_prefix("ref=").or(item.strip_prefix("version=")));
    found(scheme + repository.trim_end_matches(".git"), revision.unwrap_or_default(), path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_base_is_split_as_kustomize_splits_it() {
        for (reference, expected) in [
            ("github.com/a/b/c/d?ref=v1.0.0", Some("https://github.com/a/b v1.0.0 c/d")),
            ("https://git.invalid/a/b/c.git//d?timeout=9&ref=x", Some("https://git.invalid/a/b/c x d")),
            ("git@git.invalid:a/b/c", Some("git@git.invalid:a/b HEAD c")),
            (
                "https://raw.githubusercontent.com/a/b/refs/tags/v1/c/d.yaml",
                Some("https://github.com/a/b v1 c/d.yaml"),
            ),
            ("https://github.com/a/b/releases/download/v1/all.yaml", None),
            ("../base", None),
        ] {
            let found = in_git(reference)
                .map(|((url, revision), path)| format!("{url} {revision} {}", path.display()));
            assert_eq!(found.as_deref(), expected);
        }
    }
}
