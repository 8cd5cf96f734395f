//! What Helm refuses before it writes: the status of the release, the owners of its objects, and flags that clash.

use std::collections::BTreeSet;

use super::{Presence, Run};
use crate::{
    model::{helm::Status, manifest::ManifestObject},
    simulate::helm::{Cause, Deploy, Operation},
};

/// Why Helm would not begin the operation.
fn status_refusal(deploy: &Deploy) -> Option<Cause> {
    use {Operation::*, Status::*};
    let newest = deploy.stored.as_ref().map(|stored| stored.newest.status);
    let has_deployed = deploy.stored.as_ref().is_some_and(|stored| stored.deployed.is_some());
    let is_locked = |status: Status| status.is_pending() && !deploy.options.program.unlocks;
    match (deploy.chosen(), newest) {
        (Install { .. } | Upgrade { or_install: true } | Uninstall { ignore_missing: true }, None) => None,
        (_, None) => Some(Cause::NotInstalled),
        (Install { replace: true }, Some(Uninstalled | Failed)) => None,
        (Uninstall { .. }, Some(Uninstalled)) if deploy.options.keeps_history => Some(Cause::NotInstalled),
        (Install { .. }, Some(_)) => Some(Cause::NameInUse),
        (Upgrade { .. }, Some(status)) if is_locked(status) => Some(Cause::Busy),
        (Upgrade { .. }, Some(Uninstalling)) if !has_deployed => Some(Cause::Busy),
        (Upgrade { or_install: false }, Some(Uninstalled)) if !has_deployed => Some(Cause::NotInstalled),
        _ => None,
    }
}

impl Run<'_> {
    pub(super) fn check_status(&mut self) {
        if let Some(cause) = status_refusal(self.deploy) {
            self.forecast.fail_whole(cause);
        }
    }

    /// Helm checks only what is new to the release, and a new apiVersion counts as new. A rollback checks nothing.
    pub(super) fn check_owners(&mut self) {
        let deploy = self.deploy;
        self.existing_templates = deploy
            .templates()
            .map(ManifestObject::key)
            .filter(|key| matches!(self.presence(key), Some(Presence::Live(_) | Presence::Written)))
            .collect();
        if deploy.options.take_ownership || matches!(deploy.operation, Operation::Rollback { .. }) {
            return;
        }
        let listed: BTreeSet<_> =
            deploy.current_templates().map(|stored| (stored.key(), self.stored_version(stored))).collect();
        for object in deploy.templates() {
            if listed.contains(&(object.key(), object.api_version())) {
                continue;
            }
            match self.presence(object.key()) {
                Some(Presence::Live(live)) if live.facts.owner().as_ref() == Some(&deploy.release) => {}
                Some(Presence::Live(_) | Presence::Written) => {
                    self.forecast.fail(object.key(), Cause::NotOwned)
                }
                Some(Presence::Absent) | None => {}
            }
        }
    }

    /// An install that finds none of its templates creates them all, and never looks whether one is there by now.
    pub(super) fn only_creates(&self) -> bool {
        self.forecast.is_install && self.existing_templates.is_empty()
    }

    /// Helm 4 refuses a flag only when it first uses that flag, which an install of new objects may never do.
    pub(super) fn check_flags(&mut self) {
        let options = self.deploy.options;
        if !options.program.checks_flags {
            return;
        }
        let updates = !self.only_creates();
        let reason = match (options.force_conflicts, options.overwrites, self.forecast.server_side) {
            (true, true, _) => "cannot have both --force-conflicts and --force-replace; drop --force-replace",
            (true, _, false) if updates || !self.crds_to_install().is_empty() => {
                "is applied on the client, where Helm refuses --force-conflicts; drop that flag"
            }
            (_, true, true) if updates => {
                "is applied on the server, where Helm refuses --force and --force-replace; drop that flag"
            }
            _ => return,
        };
        self.forecast.fail_whole(Cause::Rejected(reason.into()));
    }
}
