//! What [`simulate`](super::simulate) finds. It is data only: `assess` and the rules make the sentences.

use std::{collections::BTreeSet, sync::Arc};

use super::{DeployerId, DeployerRef, helm::Forecast, losses::Harm};
use crate::model::{
    manifest::ManifestObject,
    object::{FieldEdit, ObjectKey},
};

#[derive(Debug, Default)]
pub struct Outcome {
    /// What each Helm command does, step by step. The other fields tell of the GitOps tools.
    pub forecasts: Vec<Forecast>,
    /// Every object that is deleted, harmful or not.
    pub deletions: Vec<Deletion>,
    /// The writes that the API server will refuse.
    pub refusals: Vec<Refusal>,
    pub losses: Vec<Loss>,
    pub unknowns: Vec<Unknown>,
    /// The edits that leave objects behind, each with those objects if they are known.
    pub orphans: Vec<(Arc<Origin>, Vec<ObjectKey>)>,
    /// The deployers whose charts decide the result. If there are any, render them and simulate again.
    pub wanted: BTreeSet<DeployerId>,
    /// The deployers that are deleted from the cluster.
    pub removed: BTreeSet<DeployerId>,
}

/// The one edit from which deletions follow, directly or through other deployers.
#[derive(Debug)]
pub struct Origin {
    pub edit: DeployerEdit,
    pub before: Arc<DeployerRef>,
    /// None if the deployer is gone from the files.
    pub after: Option<Arc<DeployerRef>>,
}

/// What happens to a deployer.
#[derive(Debug, strum::IntoStaticStr)]
pub enum DeployerEdit {
    /// It is upgraded, or prunes.
    Update,
    /// An Application gives its objects other names or another namespace, and so prunes the old ones.
    Redirect(FieldEdit),
    /// A HelmRelease names another release or chart, so Flux uninstalls the old one.
    Retarget(FieldEdit),
    /// It deletes objects to create them again.
    Force,
    /// Its hooks delete the objects of their names.
    Hooks,
    /// A HelmRelease is upgraded, and Flux uninstalls it if that fails.
    Remediation,
    /// It goes to another cluster.
    Leave,
    /// It is deleted directly, and not by way of the files.
    Delete,
    /// Its parent prunes it.
    Remove {
        parent: Arc<DeployerRef>,
        /// Others deploy some of its objects afterwards, or deployers under it stay in the files.
        is_taken_over: bool,
        /// The new deployer that is this one under another name.
        successor: Option<Arc<DeployerRef>>,
        /// The release name of an Application's chart, if the successor does not keep it.
        lost_release_name: Option<String>,
    },
    /// It passes to another parent, and the first can prune it before the second has it.
    Move { from: Arc<DeployerRef>, to: Arc<DeployerRef> },
}

#[derive(Clone, Debug)]
pub struct Deletion {
    pub key: ObjectKey,
    pub origin: Arc<Origin>,
}

#[derive(Clone, Debug)]
pub struct Loss {
    /// As it is deployed now.
    pub object: ManifestObject,
    /// The object of its name in the next manifest, if there is one.
    pub next: Option<ManifestObject>,
    pub harm: Harm,
    pub origin: Arc<Origin>,
    /// The deployers from the origin's down to the one that lists the object, each before and after the change.
    pub chain: Vec<(Arc<DeployerRef>, Option<Arc<DeployerRef>>)>,
    /// The deleted object that Kubernetes follows with this one.
    pub owner: Option<ManifestObject>,
    /// Another deployer that lists the object afterwards.
    pub taker: Option<Arc<DeployerRef>>,
    /// The cluster that has the object.
    pub cluster: String,
}

#[derive(Debug)]
pub struct Refusal {
    /// As the next manifest has it.
    pub object: ManifestObject,
    /// The immutable fields that change.
    pub fields: Vec<String>,
    pub deployer: Arc<DeployerRef>,
}

#[derive(Debug)]
pub struct Unknown {
    pub doubt: Doubt,
    pub origin: Arc<Origin>,
    /// The deployer whose objects are not known.
    pub deployer: Arc<DeployerRef>,
}

#[derive(Debug)]
pub enum Doubt {
    /// Its objects could not be built, for this reason.
    Unbuilt(String),
    /// A variable of unknown value decides the edit.
    VariableEdit,
    /// A variable of unknown value decides the name of this object, so it may stay.
    VariableName(ObjectKey),
    /// This deleted object deploys others, which were not worked out.
    NotFollowed(ObjectKey),
    /// Its operator may refuse the change of this custom resource, which is then recreated.
    ForcedCustomResource(ObjectKey),
    /// An Application starts to prune, and so deletes whatever Git has dropped in the past.
    PruningStarts,
}
