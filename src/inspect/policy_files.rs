//! The OwnershipPolicies that a command is given with `--policy`.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};

use crate::{
    assess::files::put_policy,
    model::{cache::Index, document::Document, object::POLICY},
    system::manifests,
};

pub fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Document>> {
    let mut policies = Vec::new();
    for path in paths {
        let objects = manifests::read(path).and_then(manifests::objects).context("--policy")?;
        let documents = objects.into_iter().map(|(document, _)| document);
        let in_file: Vec<_> = documents.filter(|document| document.kind() == POLICY).collect();
        ensure!(!in_file.is_empty(), "--policy: {} holds no OwnershipPolicy", path.display());
        policies.extend(in_file);
    }
    Ok(policies)
}

/// Puts each policy in the place of the cluster's of the same name. A fault in one is an error.
pub fn put_all(index: &mut Index, policies: &[Document]) -> anyhow::Result<()> {
    for policy in policies {
        if let Some(fault) = put_policy(index, &policy.value).first() {
            bail!("--policy: {}: {fault}", policy.place);
        }
    }
    Ok(())
}
