//! The settings that change what the rules decide.

use std::{collections::BTreeSet, time::Duration};

use clap::ValueEnum;
use kube::core::{Selector, SelectorExt};

use crate::model::object::{CLUSTER_ISSUER, CONFIG_MAP, HELM_RELEASE, Kind, Metadata, ObjectKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    Enforce,
    Audit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OnTakeover {
    Warn,
    Deny,
}

/// These names are public: flags, logs, metrics and audit annotations use them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Rule {
    Preserve,
    Stamp,
    FreeFields,
    RestoreData,
    Wait,
    Takeover,
    ReservedIssuer,
    ClaimedIssuer,
    ReleaseGate,
    DeleteGuard,
    #[value(name = "duplicate-helmrelease")]
    #[strum(serialize = "duplicate-helmrelease")]
    DuplicateHelmRelease,
    Backfill,
    ReleaseTarget,
    EditWarning,
}

impl Rule {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Most fields come from the flag of the same name.
#[derive(Clone, Debug)]
pub struct Settings {
    pub mode: Mode,
    pub audit_rules: Vec<Rule>,
    /// Guarded besides [`ALWAYS_GUARDED`].
    pub guard: Vec<Kind>,
    /// Repaired at admission only, and only where no controller owns the object.
    pub common_kinds: Vec<Kind>,
    pub exclude_namespaces: Vec<String>,
    pub namespace_selector: Option<Selector>,
    pub object_selector: Option<Selector>,
    pub on_takeover: OnTakeover,
    pub trusted_namespaces: Vec<String>,
    pub remember: Duration,
    /// Where titledeed's own state lives.
    pub own_namespace: String,
}

pub const ALWAYS_GUARDED: [Kind; 3] = [CONFIG_MAP, HELM_RELEASE, CLUSTER_ISSUER];

impl Settings {
    pub fn guarded_kinds(&self) -> BTreeSet<Kind> {
        ALWAYS_GUARDED.into_iter().chain(self.guard.iter().cloned()).collect()
    }

    pub fn guards(&self, key: &ObjectKey) -> bool {
        ALWAYS_GUARDED.iter().chain(&self.guard).any(|kind| key.is(kind))
    }

    /// The guarded and the common kinds.
    pub fn watched_kinds(&self) -> BTreeSet<Kind> {
        self.guarded_kinds().into_iter().chain(self.common_kinds.iter().cloned()).collect()
    }

    pub fn watches(&self, key: &ObjectKey) -> bool {
        self.guards(key) || self.common_kinds.iter().any(|kind| key.is(kind))
    }

    /// Whether `namespace` is in `--exclude-namespaces`. The claims of its releases on cluster-scoped objects still
    /// count.
    pub fn lists_as_excluded(&self, namespace: &str) -> bool {
        namespace != self.own_namespace
            && self.exclude_namespaces.iter().any(|excluded| excluded == namespace)
    }

    pub fn trusts(&self, namespace: &str) -> bool {
        self.trusted_namespaces.iter().any(|trusted| trusted == "*" || trusted == namespace)
    }

    pub fn selects_object(&self, meta: &Metadata) -> bool {
        self.object_selector.as_ref().is_none_or(|selector| selector.matches(&meta.label_map()))
    }

    pub fn selects_namespace(&self, meta: &Metadata) -> bool {
        self.namespace_selector.as_ref().is_none_or(|selector| selector.matches(&meta.label_map()))
    }
}
