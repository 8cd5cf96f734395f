//! Helm's writes: the release's Namespace, the hooks and the templates.

use std::collections::BTreeSet;

use super::{Presence, Run};
use crate::{
    model::{
        immutable,
        manifest::{ManifestObject, Role},
        object::{Kind, Live, NAMESPACE},
    },
    simulate::helm::{Action, Cause, Deploy, Operation, conflicts},
};

impl Run<'_> {
    /// `--create-namespace` matters only to a chart that has the release's own Namespace among its templates.
    pub(super) fn create_namespace(&mut self) {
        let namespace = NAMESPACE.key("", &self.deploy.release.namespace);
        let Some(template) = self.deploy.templates().find(|object| *object.key() == namespace) else {
            return;
        };
        let creates = self.forecast.is_install && self.deploy.options.creates_namespace;
        if creates && matches!(self.presence(&namespace), Some(Presence::Absent)) {
            self.add_step(&namespace, Action::Create);
            self.changed.insert(template.key(), Presence::Written);
        }
    }

    /// `phase` is `pre` or `post`.
    pub(super) fn run_hooks(&mut self, phase: &str) {
        if !self.deploy.options.runs_hooks {
            return;
        }
        let objects = self.deploy.objects();
        let event = format!("{phase}-{}", self.forecast.event);
        let may_be_written_by_now = |object: &&ManifestObject| match object.role {
            Role::Template => !self.is_before_templates,
            Role::Hook(_) => true,
            Role::Crd => false,
        };
        let defined: BTreeSet<Kind> =
            objects.iter().filter(may_be_written_by_now).filter_map(ManifestObject::defines).collect();
        let mut deleted_afterwards = Vec::new();
        for (position, object) in objects.iter().enumerate() {
            let key = object.key();
            let Role::Hook(hook) = object.role else { continue };
            if !hook.runs_at(&event) {
                continue;
            }
            if !self.is_served(object) && !defined.contains(&key.kind()) {
                if self.deploy.is_uninstall() {
                    self.fail_as_stored_unserved(object);
                } else {
                    self.fail_as_unserved(object);
                }
            }
            let Some(presence) = self.presence(key) else { continue };
            self.add_write(position, if hook.deletes_before { Presence::Absent } else { presence });
            match presence {
                Presence::Absent => self.add_step(key, Action::Create),
                _ if hook.deletes_before => self.add_step(key, Action::Replace),
                _ if !self.forecast.server_side => self.forecast.fail(key, Cause::AlreadyExists),
                Presence::Live(live) => {
                    self.add_step(key, Action::Update);
                    self.check_write(object, live);
                }
                Presence::Written => {}
            }
            if hook.deletes_before || matches!(presence, Presence::Absent) {
                self.changed.insert(key, Presence::Written);
            }
            if hook.deletes_after {
                deleted_afterwards.push(key);
            }
        }
        for key in deleted_afterwards {
            self.add_step(key, Action::Replace);
            self.changed.insert(key, Presence::Absent);
        }
    }

    pub(super) fn write_templates(&mut self) {
        self.is_before_templates = false;
        let listed: BTreeSet<_> = self.deploy.current_templates().map(ManifestObject::key).collect();
        let Deploy { operation, options, release, next, .. } = self.deploy;
        let has_checked_owners = !matches!(operation, Operation::Rollback { .. });
        for (position, object) in next.iter().enumerate().filter(|(_, object)| object.role == Role::Template)
        {
            let key = object.key();
            let is_listed = listed.contains(key);
            let Some(presence) = self.presence(key) else { continue };
            let action = match presence {
                Presence::Absent => Action::Create,
                Presence::Live(live) if live.facts.owner().as_ref() != Some(release) => Action::Take,
                _ if is_listed => Action::Update,
                _ => Action::Adopt,
            };
            self.add_step(key, action);
            self.add_write(position, presence);

            // Some versions can patch only an object of the revision that they start from, or one just checked.
            let is_known = is_listed || (has_checked_owners && self.existing_templates.contains(key));
            let must_be_new = (!is_known && !options.program.rolls_back_onto_kept)
                || (self.only_creates() && !self.forecast.server_side);
            match presence {
                Presence::Live(_) if must_be_new => self.forecast.fail(key, Cause::AlreadyExists),
                Presence::Written if must_be_new => self.forecast.fail(key, Cause::WrittenTwice),
                _ => {}
            }
            if let Presence::Live(live) = presence {
                self.check_write(object, live);
            } else {
                self.changed.insert(key, Presence::Written);
            }
        }
    }

    /// Finds the field conflicts and the immutable fields that stop a write of `object` over `live`.
    pub(super) fn check_write(&mut self, object: &ManifestObject, live: &Live) {
        let key = object.key();
        // An object that fails Helm's ownership check is not reported again for conflicts on the ownership keys.
        let owner = if self.forecast.is_not_owned(key) { None } else { Some(&self.deploy.release) };
        let Some(written) = object.written(owner) else { return };
        let stored = live.value();
        if self.forecast.meets_conflicts(object, &self.deploy.options) {
            let conflicts = conflicts::between(&written, &stored, &live.object());
            self.forecast.add_conflicts(object, conflicts);
        }
        if immutable::row(key).is_none() {
            return;
        }
        let result = self.forecast.after_write(self.deploy, key, &stored, &written);
        let fields = immutable::changed_fields(key, &stored, &result);
        if !fields.is_empty() {
            self.forecast.fail(key, Cause::Immutable(fields));
        }
    }
}
