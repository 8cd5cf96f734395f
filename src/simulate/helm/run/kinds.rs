//! Helm must know every kind of both manifests before it starts, and installs only `crds/` ahead of that.

use std::collections::BTreeSet;

use super::{Presence, Run};
use crate::{
    model::{
        crd::Definition,
        manifest::{ManifestObject, Role},
        object::Kind,
        ownership::removal,
    },
    simulate::helm::{Action, Cause},
};

impl<'a> Run<'a> {
    /// The kind's CRD from `crds/`, if that will have replaced the cluster's by the time that Helm reads the manifests.
    fn early_crd(&self, kind: &Kind) -> Option<Definition<'a>> {
        let change = self.forecast.redefinitions.get(kind).filter(|change| change.comes())?;
        let crd = self.deploy.next.get(change.position).filter(|crd| crd.role == Role::Crd)?;
        crd.body().map(Definition)
    }

    pub(super) fn is_served(&self, object: &ManifestObject) -> bool {
        let kind = object.key().kind();
        match self.early_crd(&kind) {
            Some(crd) => crd.serves(object.api_version()),
            None => self.state.serves(object) || self.deploy.coming_kinds.contains(&kind),
        }
    }

    /// The apiVersion of a stored template. If that is no longer served, the fix gives the record the chart's.
    pub(super) fn stored_version(&self, stored: &'a ManifestObject) -> &'a str {
        if self.is_served(stored) {
            return stored.api_version();
        }
        let next = self.deploy.templates().find(|next| next.key() == stored.key() && self.is_served(next));
        next.unwrap_or(stored).api_version()
    }

    /// An apiVersion at which a stored template can be read. None if its whole kind is gone.
    fn served_version(&self, stored: &'a ManifestObject) -> Option<String> {
        let in_chart = self.stored_version(stored);
        if in_chart != stored.api_version() {
            return Some(in_chart.into());
        }
        let kind = stored.key().kind();
        let version = match self.early_crd(&kind) {
            Some(crd) => crd.best_version()?,
            None => self.state.preferred_version(&kind)?,
        };
        Some(format!("{}/{version}", kind.group).trim_start_matches('/').into())
    }

    /// The objects of `crds/`, each with its position, unless this operation skips that folder.
    pub(super) fn crds_to_install(&self) -> Vec<(usize, &'a ManifestObject)> {
        if !self.forecast.writes_crd(self.deploy, false) {
            return Vec::new();
        }
        self.deploy.next.iter().enumerate().filter(|(_, object)| object.role == Role::Crd).collect()
    }

    pub(super) fn install_crds(&mut self) {
        for (position, crd) in self.crds_to_install() {
            match self.presence(crd.key()) {
                _ if !self.is_served(crd) => self.fail_as_unserved(crd),
                Some(Presence::Absent) => {
                    self.add_step(crd.key(), Action::Create);
                    self.add_write(position, Presence::Absent);
                    self.changed.insert(crd.key(), Presence::Written);
                }
                Some(Presence::Live(live)) if self.forecast.writes_crd(self.deploy, true) => {
                    self.add_step(crd.key(), Action::Update);
                    self.add_write(position, Presence::Live(live));
                    self.check_write(crd, live);
                }
                _ => {}
            }
        }
    }

    pub(super) fn check_kinds(&mut self) {
        let deploy = self.deploy;
        for stored in deploy.current_templates() {
            let is_read = !deploy.is_uninstall() || removal::uninstall_deletes(stored);
            if is_read && !self.is_served(stored) {
                self.fail_as_stored_unserved(stored);
            }
        }
        // An audit has no chart, and cannot tell which apiVersions the chart would render now.
        if deploy.repeats_stored {
            return self.check_kinds_of_delete_hooks();
        }
        for object in deploy.templates() {
            if !self.is_served(object) {
                self.fail_as_unserved(object);
            }
        }
    }

    /// An audit repeats an upgrade, and should also tell of the hooks that would stop an uninstall.
    fn check_kinds_of_delete_hooks(&mut self) {
        let objects = &self.deploy.next;
        let defined: BTreeSet<Kind> = objects.iter().filter_map(ManifestObject::defines).collect();
        for object in objects {
            let is_delete_hook = matches!(object.role, Role::Hook(hook) if hook.runs_in("delete"));
            if is_delete_hook && !self.is_served(object) && !defined.contains(&object.key().kind()) {
                self.fail_as_stored_unserved(object);
            }
        }
    }

    pub(super) fn fail_as_unserved(&mut self, object: &ManifestObject) {
        self.forecast
            .fail(object.key(), Cause::KindNotServed { api_version: object.api_version().to_owned() });
    }

    pub(super) fn fail_as_stored_unserved(&mut self, object: &'a ManifestObject) {
        let api_version = object.api_version().to_owned();
        let successor = self.served_version(object);
        self.forecast.fail(object.key(), Cause::StoredKindNotServed { api_version, successor });
    }
}
