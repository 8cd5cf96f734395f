//! What names a release.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// A release, as Helm's two annotations name it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReleaseId {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl ReleaseId {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Reads `NAME` or `NAMESPACE/NAME`.
    pub fn named(text: &str, default_namespace: &str) -> anyhow::Result<Self> {
        let (namespace, name) = text.split_once('/').unwrap_or((default_namespace, text));
        let release = Self::new(namespace, name);
        anyhow::ensure!(
            release.is_valid(),
            "{release} is not a Helm release: a name has at most 53 lowercase letters, digits, hyphens and dots"
        );
        Ok(release)
    }

    /// Whether Helm could have made a release of this name in this namespace.
    pub fn is_valid(&self) -> bool {
        let fits = |text: &str, max, extra: char| {
            (1..=max).contains(&text.len())
                && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-') || c == extra)
                && !text.starts_with(['-', '.'])
        };
        fits(&self.name, 53, '.') && fits(&self.namespace, 63, '-')
    }
}

impl FromStr for ReleaseId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let identity = text.trim().split_once('/').map(|(namespace, name)| Self::new(namespace, name));
        identity.filter(Self::is_valid).ok_or("expected NAMESPACE/NAME of a Helm release")
    }
}

impl fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The names may come from annotations, which can hold any amount of text.
        write!(f, "{:.63}/{:.63}", self.namespace, self.name)
    }
}

/// Parses a flag's namespace. An empty value is allowed, so that a default list can be emptied.
pub fn namespace_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let valid = name.len() <= 63 && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    if valid {
        Ok(name.into())
    } else {
        Err("a namespace has at most 63 lowercase letters, digits and hyphens")
    }
}
