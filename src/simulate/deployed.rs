//! What [`simulate`](super::simulate) is given: each deployer with its objects, before and after a change.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::{
    deployer::{ArgoHook, Deployer},
    gitops::Tool,
    manifest::{ManifestObject, Marks, Role},
    object::ObjectKey,
};

/// The name of the cluster that the kube context reaches, and that has a repository's first deployers.
pub const HOME_CLUSTER: &str = "";

/// The cluster that has a deployer's own object, and that object.
pub type DeployerId = (String, ObjectKey);

/// The deployers of one cluster, and of the clusters that it deploys to.
pub type Deployers = BTreeMap<DeployerId, Deployed>;

/// One deployer, without its objects.
#[derive(Debug)]
pub struct DeployerRef {
    pub id: DeployerId,
    /// What messages call the deployer.
    pub name: String,
    pub settings: Deployer,
    /// None for the first manifests, which something outside the repository applies.
    pub definition: Option<ManifestObject>,
    /// The cluster that gets the objects.
    pub destination: String,
}

impl DeployerRef {
    /// A deployer that was read from the home cluster, and deploys there.
    pub fn live(key: &ObjectKey, settings: Deployer) -> Self {
        Self {
            id: (HOME_CLUSTER.into(), key.clone()),
            name: key.to_string(),
            settings,
            definition: None,
            destination: HOME_CLUSTER.into(),
        }
    }

    /// Whether its `titledeed.dev/accept` lists this finding.
    pub fn accepts(&self, code: &str) -> bool {
        self.definition.as_ref().and_then(ManifestObject::body).is_some_and(|body| body.accepts(code))
    }
}

/// A deployer and its manifest.
pub struct Deployed {
    pub deployer: Arc<DeployerRef>,
    pub objects: BTreeMap<ObjectKey, ManifestObject>,
    /// The hooks of a Helm release. Those of an Application are among its `objects`.
    pub hooks: Vec<ManifestObject>,
    /// The name of its chart, if that is known.
    pub chart: Option<String>,
    /// Why `objects` may not be all, with the cause in words that can follow "since".
    pub incomplete: Option<(Incomplete, String)>,
    /// A hash of everything that the objects are made from.
    pub digest: u64,
}

/// Why some of a deployer's objects may be unknown, from the fewest that can be missing to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Incomplete {
    /// A remote base or a plugin was left out, and the rest was built.
    Partial,
    /// Its manifests are in another repository.
    Elsewhere,
    /// It has a chart, which nobody has needed so far.
    Untried,
    /// Its chart could not be pulled or rendered.
    Unrendered,
    /// Its files could not be built.
    Unbuilt,
}

impl Deployed {
    /// A deployer that has no objects yet.
    pub fn new(deployer: DeployerRef) -> Self {
        Self {
            deployer: Arc::new(deployer),
            objects: BTreeMap::new(),
            hooks: Vec::new(),
            chart: None,
            incomplete: None,
            digest: 0,
        }
    }

    pub fn add(&mut self, object: ManifestObject) {
        if object.is_hook() && self.settings().tool() == Tool::HelmRelease {
            self.hooks.push(object);
        } else {
            self.objects.insert(object.key.clone(), object);
        }
    }

    pub fn settings(&self) -> &Deployer {
        &self.deployer.settings
    }

    pub fn is_incomplete_as(&self, extent: Incomplete) -> bool {
        self.incomplete.as_ref().is_some_and(|(own, _)| *own == extent)
    }

    /// The hooks that its next upgrade or sync runs, and that delete an object of their name.
    pub(super) fn deleting_hooks(&self) -> Vec<&ManifestObject> {
        let helm_deletes = |object: &&ManifestObject| matches!(object.role, Role::Hook(hook) if hook.runs_in("upgrade") && hook.deletes());
        let argo_deletes =
            |object: &&ManifestObject| ArgoHook::of(object).is_some_and(ArgoHook::deletes_on_sync);
        match self.settings() {
            Deployer::HelmRelease(release) if release.runs_upgrade_hooks => {
                self.hooks.iter().filter(helm_deletes).collect()
            }
            Deployer::Application(_) => self.objects.values().filter(argo_deletes).collect(),
            _ => Vec::new(),
        }
    }

    /// The object of this name that its deploys have left in the cluster, as an ordinary object or as a hook.
    pub(super) fn left_in_cluster(&self, key: &ObjectKey) -> Option<&ManifestObject> {
        let object = self.objects.get(key).or_else(|| self.hooks.iter().find(|hook| hook.key == *key))?;
        let is_left = match (self.settings().tool(), object.role) {
            (Tool::Application, _) => {
                ArgoHook::of(object).is_none_or(|hook| hook.runs_on_sync && !hook.deletes_after)
            }
            (_, Role::Hook(hook)) => {
                (hook.runs_in("install") || hook.runs_in("upgrade")) && !hook.deletes_after
            }
            _ => true,
        };
        is_left.then_some(object)
    }
}
