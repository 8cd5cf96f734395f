//! What deploys from a repository, and when it deletes.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::{
    entry::Entry,
    gitops::Tool,
    names,
    object::{CRD, HelmRelease, Live, ObjectKey, VOLUME_CLAIM},
};

/// An object in a cluster. The cluster's name is empty for the one in which it all starts.
pub type Id = (String, ObjectKey);

/// A Kustomization, HelmRelease, Application or ApplicationSet, in one revision of the repository.
pub struct Deployer {
    /// None for the first manifests, which something outside the repository applies. It is taken to prune.
    pub definition: Option<Entry>,
    pub tool: Tool,
    /// As messages call it.
    pub name: String,
    /// The cluster that gets the objects.
    pub destination: String,
    pub objects: BTreeMap<ObjectKey, Entry>,
    /// The name of its chart, if that is known.
    pub chart: Option<String>,
    /// Why `objects` may not be all, with the cause in words.
    pub gap: Option<(Gap, String)>,
    /// Of everything that the objects are made from.
    pub digest: u64,
}

/// From the least that can be missing to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Gap {
    /// A remote base or a plugin was left out, and the rest was built.
    Partial,
    /// Its manifests are in another repository.
    Elsewhere,
    /// It has a chart, which nobody has needed so far.
    Untried,
    Unrendered,
    Unbuilt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The deployer stays, and no longer lists the object.
    Dropped,
    /// The deployer itself is deleted.
    Removed,
}

impl Deployer {
    /// One that is in the cluster. Its objects are not known.
    pub fn of(live: &Live) -> Option<Self> {
        let (tool, name) = (Tool::of(&live.key.kind())?, live.key.to_string());
        let (destination, objects, chart, gap, digest) = Default::default();
        Some(Self { definition: Some(Entry::of(live)), tool, name, destination, objects, chart, gap, digest })
    }

    pub fn at(&self, pointer: &str) -> &Value {
        self.definition.as_ref().map_or(&Value::Null, |definition| definition.at(pointer))
    }

    pub fn has_gap(&self, gap: Gap) -> bool {
        self.gap.as_ref().is_some_and(|(own, _)| *own == gap)
    }

    pub fn is_suspended(&self) -> bool {
        self.at("/spec/suspend") == true
    }

    pub fn release(&self) -> Option<HelmRelease> {
        let definition = self.definition.as_ref().filter(|_| self.tool == Tool::HelmRelease)?;
        Live::new(definition.key("default", |_| None), definition.json().into())
            .ok()?
            .facts
            .helm_release
            .map(|it| *it)
    }

    /// The release name with which an Application renders its chart. Most charts name their objects after it.
    pub fn rendered_as(&self) -> Option<&str> {
        let sources = self.at("/spec/sources").as_array();
        let sources = sources.map_or(std::slice::from_ref(self.at("/spec/source")), Vec::as_slice);
        let given = sources.iter().find_map(|source| source.pointer("/helm/releaseName")?.as_str());
        given
            .or(self.at("/metadata/name").as_str())
            .filter(|_| self.tool == Tool::Application && self.chart.is_some())
    }

    /// Whether it deletes objects on this occasion at all.
    pub fn cleans_up(&self, occasion: Occasion) -> bool {
        let automated = |field| self.at(&format!("/spec/syncPolicy/automated/{field}"));
        match (self.tool, occasion) {
            _ if self.definition.is_none() => true,
            (_, Occasion::Removed) if self.is_suspended() => false,
            (Tool::HelmRelease | Tool::ResourceSet, _) | (Tool::ApplicationSet, Occasion::Removed) => true,
            (Tool::Kustomization, _) => match self.at("/spec/deletionPolicy").as_str() {
                Some(policy) if occasion == Occasion::Removed && policy != "MirrorPrune" => {
                    policy != "Orphan"
                }
                // A variable of unknown value may be true.
                _ => !matches!(self.at("/spec/prune"), Value::Null | Value::Bool(false)),
            },
            (Tool::Application, Occasion::Dropped) => {
                automated("prune") == true && automated("enabled") != false
            }
            (Tool::Application, Occasion::Removed) => strings(self.at("/metadata/finalizers"))
                .any(|name| name.starts_with("resources-finalizer.argocd.")),
            (Tool::ApplicationSet, Occasion::Dropped) => !matches!(
                self.at("/spec/syncPolicy/applicationsSync").as_str(),
                Some("create-only" | "create-update")
            ),
        }
    }

    /// Whether a mark on the object, as it is deployed now, keeps the deployer from deleting it.
    pub fn spares(&self, object: &Entry, occasion: Occasion) -> bool {
        let policy = object.annotation(names::RESOURCE_POLICY);
        let is_off = |option: &str| {
            let own = object.annotation("argocd.argoproj.io/sync-options").split(',');
            let mut options = own.chain(strings(self.at("/spec/syncPolicy/syncOptions")));
            // With `confirm`, a person is asked.
            matches!(options.find_map(|it| it.trim().strip_prefix(option)), Some("false" | "confirm"))
        };
        match (self.tool, occasion) {
            (Tool::HelmRelease, Occasion::Dropped) => policy == "keep",
            (Tool::HelmRelease, Occasion::Removed) => !policy.is_empty(),
            (Tool::Kustomization, _) => {
                object.has_flux_mark("prune", "disabled") || object.is_left_alone_by_flux()
            }
            // Argo CD does not track CRDs.
            (Tool::Application, _) if object.kind() == CRD || object.is_argo_hook() => true,
            (Tool::Application, Occasion::Dropped) => is_off("Prune="),
            (Tool::Application, Occasion::Removed) => is_off("Delete=") || policy == "keep",
            (Tool::ApplicationSet, _) => false,
            (Tool::ResourceSet, _) => object.annotation("fluxcd.controlplane.io/prune") == "disabled",
        }
    }

    /// Whether Flux deletes a volume claim to make a change that the API server refuses.
    pub fn replaces(&self, old: &Entry, new: &Entry) -> bool {
        let is_forced = || self.at("/spec/force") == true || new.has_flux_mark("force", "enabled");
        let is_changed =
            |field: &&str| old.at(&format!("/spec/{field}")) != new.at(&format!("/spec/{field}"));
        self.tool == Tool::Kustomization
            && old.kind() == VOLUME_CLAIM
            && is_forced()
            && !(new.is_left_alone_by_flux() || new.has_flux_mark("ssa", "ifnotpresent"))
            && ["accessModes", "dataSource", "dataSourceRef", "selector", "storageClassName", "volumeMode"]
                .iter()
                .any(is_changed)
    }

    /// Whether it puts back an object that someone else has deleted.
    pub fn heals(&self) -> bool {
        match self.tool {
            Tool::HelmRelease => self.at("/spec/driftDetection/mode") == "enabled",
            Tool::Application => self.at("/spec/syncPolicy/automated/selfHeal") == true,
            Tool::Kustomization | Tool::ApplicationSet | Tool::ResourceSet => true,
        }
    }

    /// The commit that makes it spare `what`. It must be deployed before the one that would delete.
    pub fn sparing_commit(&self, what: &str) -> String {
        let edit = match self.tool {
            Tool::HelmRelease => format!("has the chart annotate {what} `{}: keep`", names::RESOURCE_POLICY),
            Tool::Kustomization => format!("annotates {what} `kustomize.toolkit.fluxcd.io/prune: disabled`"),
            Tool::ResourceSet => format!("annotates {what} `fluxcd.controlplane.io/prune: disabled`"),
            // Without the second, the Application stays OutOfSync for as long as the object is there.
            Tool::Application => format!(
                "annotates {what} `argocd.argoproj.io/sync-options: Prune=false,Delete=false` and \
                 `argocd.argoproj.io/compare-options: IgnoreExtraneous`"
            ),
            Tool::ApplicationSet => format!(
                "sets `syncPolicy.preserveResourcesOnDeletion: true` in {}, with no finalizer in its template",
                self.name
            ),
        };
        format!("first deploy a commit that {edit}")
    }

    /// The commit after which its own deletion by `parent` deletes nothing else.
    pub fn orphaning_commit(&self, parent: &Self) -> Option<String> {
        let edit = match self.tool {
            Tool::Kustomization => "sets `deletionPolicy: Orphan` in",
            Tool::Application if parent.tool != Tool::ApplicationSet => "removes the finalizer of",
            _ => return None,
        };
        Some(format!("first deploy a commit that {edit} {}", self.name))
    }
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}
