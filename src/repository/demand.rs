//! Decides which deployers `check --base` must build, so that its cost follows the change.
//!
//! A deployer is built if its inputs differ, or if it may apply other deployers. The rest are deferred. A deferred
//! one is built after all if it may list an object that another refers to, or that has come, gone or changed. Once
//! something may be lost, all are built, since any of them can decide what that destroys.

use std::{collections::BTreeSet, path::PathBuf};

use super::{
    argo_clusters::CLUSTER_LABEL,
    build_inputs::BuildInputs,
    chart::{self, Chart},
    flux,
};
use crate::model::{document::Document, gitops::Tool};

/// Every object of these kinds is read, whatever its name, so a deployer that lists one is never deferred.
const READ_BY_KIND: [&str; 3] = ["ArtifactGenerator", "OwnershipPolicy", "ResourceSetInputProvider"];

pub enum Demand {
    Everything,
    Only {
        /// The changed files, with their paths in both revisions.
        changed_files: BTreeSet<PathBuf>,
        /// The digests of the inputs of other deployers that must be built.
        builds: BTreeSet<u64>,
    },
}

impl Demand {
    pub fn defers(&self, inputs: &BuildInputs) -> bool {
        let Self::Only { changed_files, builds } = self else { return false };
        inputs.runs_a_program()
            && !inputs.files.iter().any(|file| changed_files.contains(file))
            && !may_lead_further(inputs)
            && !builds.contains(&inputs.digest())
    }
}

/// Whether the objects may include a deployer, a source or another object that decides what else is deployed.
fn may_lead_further(inputs: &BuildInputs) -> bool {
    let leads_further = |object: &Document| match object.tool() {
        Some(Tool::HelmRelease) => {
            let is_pulled = object.text("/spec/chart/spec/sourceRef/kind") == "HelmRepository"
                || object.text("/spec/chartRef/kind") == "OCIRepository";
            !is_pulled
                || object.text("/spec/chart/spec/chart") == chart::APPS_CHART
                || chart::holds_deployer(object.at("/spec/values"))
        }
        _ => {
            flux::deployer(object).is_some()
                || READ_BY_KIND.contains(&object.text("/kind"))
                || object.at("/metadata/labels").get(CLUSTER_LABEL).is_some()
                || object.text("/spec/url").ends_with(chart::APPS_CHART)
        }
    };
    let signs = [
        "/kind",
        "allowKindChange",
        "GitRepository",
        "ExternalArtifact",
        "HelmChart",
        "Bucket",
        CLUSTER_LABEL,
    ];
    inputs.written().any(leads_further)
        || inputs.charts().any(Chart::renders_deployers)
        || inputs.stages().any(|stage| signs.iter().any(|sign| stage.edits.contains(sign)))
}
