//! The objects with which Flux and Argo CD deploy, reduced to the settings that decide what they delete.
//!
//! Each question below is answered here alone, for the webhook, `audit` and `check --base`. What a deployer builds is
//! not this module's concern: see `repository`.

mod argo;
mod flux;
mod switch;

pub use argo::{Application, ApplicationSet, ArgoHook};
pub use flux::{FluxRelease, Kustomization, ResourceSet};
use serde::Deserialize;
use serde_json::Value;

use crate::model::{
    gitops::Tool,
    manifest::{Keep, ManifestObject, Marks},
    names,
    object::{CRD, NAMESPACE, ObjectKey},
};

#[derive(Clone, Debug)]
pub enum Deployer {
    /// Something outside the repository applies these files. It is taken to prune as this tool does.
    Outside(Tool),
    HelmRelease(Box<FluxRelease>),
    Kustomization(Kustomization),
    Application(Box<Application>),
    ApplicationSet(ApplicationSet),
    ResourceSet(ResourceSet),
}

/// Why a deployer deletes an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionTrigger {
    /// The deployer stays, and no longer lists the object.
    Dropped,
    /// The deployer itself is deleted.
    Removed,
}

/// When a deployer deletes an object in order to create it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecreatePolicy {
    Never,
    /// If the API server finds the update invalid.
    OnRefusal,
    OnEachSync,
}

impl Deployer {
    /// Fails if `object` is no deployer, or has a setting of the wrong type. The error quotes no value.
    pub fn read(key: &ObjectKey, object: &Value) -> Result<Self, String> {
        let tool = Tool::of(&key.kind()).ok_or_else(|| format!("{key} deploys nothing"))?;
        let wrong_type = |field: String| format!("{key} has a value of the wrong type at {field}");
        let deployer = match tool {
            Tool::HelmRelease => FluxRelease::read(key, object).map(Box::new).map(Self::HelmRelease),
            Tool::Kustomization => spec_of(object).map(Self::Kustomization),
            Tool::Application => Application::read(key, object).map(Box::new).map(Self::Application),
            Tool::ApplicationSet => ApplicationSet::read(object).map(Self::ApplicationSet),
            Tool::ResourceSet => Ok(Self::ResourceSet(ResourceSet::read(object))),
        };
        deployer.map_err(wrong_type)
    }

    pub fn tool(&self) -> Tool {
        match self {
            Self::Outside(tool) => *tool,
            Self::HelmRelease(_) => Tool::HelmRelease,
            Self::Kustomization(_) => Tool::Kustomization,
            Self::Application(_) => Tool::Application,
            Self::ApplicationSet(_) => Tool::ApplicationSet,
            Self::ResourceSet(_) => Tool::ResourceSet,
        }
    }

    pub fn as_release(&self) -> Option<&FluxRelease> {
        if let Self::HelmRelease(release) = self { Some(release) } else { None }
    }

    pub fn as_application(&self) -> Option<&Application> {
        if let Self::Application(application) = self { Some(application) } else { None }
    }

    pub fn is_suspended(&self) -> bool {
        match self {
            Self::HelmRelease(release) => release.is_suspended,
            Self::Kustomization(kustomization) => kustomization.suspend.is_on(),
            Self::ResourceSet(set) => set.is_suspended,
            Self::Outside(_) | Self::Application(_) | Self::ApplicationSet(_) => false,
        }
    }

    /// Whether the deployer deletes objects for this reason. A suspended deployer still prunes once it is resumed.
    pub fn deletes(&self, trigger: DeletionTrigger) -> bool {
        if trigger == DeletionTrigger::Removed && self.is_suspended() {
            return false;
        }
        match (self, trigger) {
            (Self::Outside(_) | Self::HelmRelease(_) | Self::ResourceSet(_), _) => true,
            (Self::Kustomization(kustomization), _) => kustomization.deletes(trigger),
            (Self::Application(application), DeletionTrigger::Dropped) => application.prunes,
            (Self::Application(application), DeletionTrigger::Removed) => application.has_finalizer,
            (Self::ApplicationSet(set), DeletionTrigger::Dropped) => set.deletes_applications(),
            // The garbage collector follows the owner references of its Applications.
            (Self::ApplicationSet(_), DeletionTrigger::Removed) => true,
        }
    }

    /// Whether the deployer's deletions leave behind the objects that the deleted ones own.
    pub fn orphans(&self, trigger: DeletionTrigger) -> bool {
        match (self, trigger) {
            (Self::HelmRelease(release), DeletionTrigger::Removed) => release.orphans_on_uninstall,
            (Self::Application(application), DeletionTrigger::Dropped) => {
                application.has_option("PrunePropagationPolicy=orphan")
            }
            _ => false,
        }
    }

    /// Whether the deployer's objects stay when `parent` prunes it, although it [`deletes`](Self::deletes) them
    /// otherwise.
    pub fn is_orphaned_by(&self, parent: &Self) -> bool {
        let Self::ApplicationSet(set) = self else { return false };
        // A deletion in the foreground takes the Applications before their controller can let go of them.
        let is_in_foreground = parent
            .as_application()
            .is_some_and(|application| !application.has_option("PrunePropagationPolicy=background"));
        parent.orphans(DeletionTrigger::Dropped) || (set.releases_applications() && !is_in_foreground)
    }

    /// Whether a mark keeps the deployer from deleting a listed object. `live` has the marks of the live object.
    pub fn spares(&self, listed: &ManifestObject, live: Keep, trigger: DeletionTrigger) -> bool {
        let defaults = self.as_application().map(|application| application.keep).unwrap_or_default();
        match (self.tool(), trigger) {
            (Tool::HelmRelease, DeletionTrigger::Dropped) => live.on_upgrade,
            (Tool::HelmRelease, DeletionTrigger::Removed) => listed.keep.on_uninstall,
            (Tool::Kustomization, _) => live.from_flux_prune || live.is_ignored_by_flux,
            (Tool::ResourceSet, _) => live.from_resource_set,
            // Argo CD does not track CRDs.
            (Tool::Application, _) if listed.key.is(&CRD) => true,
            (Tool::Application, DeletionTrigger::Dropped) => {
                ArgoHook::of(listed).is_some()
                    || live.from_argo_prune.or(defaults.from_argo_prune) == Some(true)
            }
            (Tool::Application, DeletionTrigger::Removed) => {
                live.on_upgrade || live.from_argo_delete.or(defaults.from_argo_delete) == Some(true)
            }
            (Tool::ApplicationSet, _) => false,
        }
    }

    /// The mark, if the object has one, that keeps the deployer from updating the live object.
    pub fn skipping_mark(&self, object: &ManifestObject) -> Option<&'static str> {
        let body = object.body()?;
        match self.tool() {
            Tool::Kustomization
                if object.keep.is_ignored_by_flux || body.has_flux_mark(names::FLUX_SSA, "IfNotPresent") =>
            {
                let has_ssa_mark = body.annotation(names::FLUX_SSA).or(body.label(names::FLUX_SSA)).is_some();
                Some(if has_ssa_mark { names::FLUX_SSA } else { names::FLUX_RECONCILE })
            }
            Tool::Application if body.annotation(argo::HOOK) == Some("Skip") => Some(argo::HOOK),
            _ => None,
        }
    }

    /// When the deployer deletes the object in order to write it. `copies` are the live object and the one in Git,
    /// since both tools heed a forcing mark on either.
    pub fn recreation(&self, key: &ObjectKey, copies: [&Value; 2]) -> RecreatePolicy {
        let has_flux_mark = |name| copies.iter().any(|copy| copy.has_flux_mark(name, "enabled"));
        let has_option = |option: &str| {
            self.as_application().is_some_and(|application| application.has_option(option))
                || copies.iter().any(|copy| copy.sync_options().any(|own| own == option))
        };
        let is_forced = match self {
            Self::Kustomization(own) => own.force.may_be_on() || has_flux_mark(names::FLUX_FORCE),
            Self::Outside(Tool::Kustomization) => has_flux_mark(names::FLUX_FORCE),
            Self::ResourceSet(set) => set.is_forced || has_flux_mark(names::RESOURCE_SET_FORCE),
            Self::Application(_) | Self::Outside(Tool::Application) => {
                // Under `Replace`, Argo CD updates these two kinds in place, for the sake of what they hold.
                if has_option("Replace=true") && has_option("Force=true") {
                    return if key.is(&CRD) || key.is(&NAMESPACE) {
                        RecreatePolicy::Never
                    } else {
                        RecreatePolicy::OnEachSync
                    };
                }
                has_option("Force=true")
            }
            _ => false,
        };
        if is_forced { RecreatePolicy::OnRefusal } else { RecreatePolicy::Never }
    }

    /// Whether the deployer restores an object that someone else has deleted.
    pub fn heals(&self) -> bool {
        match self {
            Self::HelmRelease(release) => release.corrects_drift,
            Self::Application(application) => application.heals,
            Self::Outside(tool) => *tool != Tool::Application,
            Self::Kustomization(_) | Self::ApplicationSet(_) | Self::ResourceSet(_) => true,
        }
    }
}

/// Fails with the path of a field of the wrong type.
fn spec_of<'a, T: Deserialize<'a> + Default>(object: &'a Value) -> Result<T, String> {
    let Some(spec) = object.get("spec") else { return Ok(T::default()) };
    let read = serde_path_to_error::deserialize::<_, Option<T>>(spec);
    read.map(Option::unwrap_or_default).map_err(|error| format!("spec.{}", error.path()))
}
