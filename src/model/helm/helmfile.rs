//! The releases that Helmfile states declare.

use std::{collections::BTreeMap, fmt};

use crate::model::document::Place;

/// What makes two declarations the same release. Empty parts are those that the state leaves open.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeclaredId {
    pub context: String,
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for DeclaredId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.namespace, self.name)?;
        if self.context.is_empty() { Ok(()) } else { write!(f, " (context {})", self.context) }
    }
}

/// One item of a state file's `releases`.
#[derive(Debug)]
pub struct Declaration {
    pub id: DeclaredId,
    /// What can switch the release off, such as `condition a.enabled`.
    pub switch: Option<String>,
    /// The release has `installed: false`, and no condition makes Helmfile skip it.
    pub is_uninstalled: bool,
    pub needs: Vec<DeclaredId>,
    /// The line in the state file, if that file could be read.
    pub place: Option<Place>,
}

#[derive(Debug)]
pub struct StateFile {
    pub path: String,
    pub releases: Vec<Declaration>,
    /// Selectors apply to this file, so `releases` may be only some of those that it declares.
    pub is_filtered: bool,
}

/// A declaration, and the state that makes it.
pub type Site<'a> = (&'a StateFile, &'a Declaration);

/// Where each release is declared. A release that is switched off counts too: Helmfile uninstalls a release with
/// `installed: false`, and a change of one value can make a condition true.
pub fn sites(states: &[StateFile]) -> BTreeMap<&DeclaredId, Vec<Site<'_>>> {
    let mut sites = BTreeMap::<_, Vec<_>>::new();
    for state in states {
        for release in &state.releases {
            sites.entry(&release.id).or_default().push((state, release));
        }
    }
    sites
}
