//! Plays an operation through in Helm's order: `crds/`, the ownership check, hooks, writes, deletions, hooks.
//!
//! Helm stops at the first fault. A [`Run`] goes on, so that one fault never hides another.
//!
//! - `kinds` installs `crds/`, and checks that the cluster serves each kind.
//! - `checks` has what Helm refuses before it writes: the release's status, owners and flags.
//! - `writes` plays the hooks and the templates.
//! - `deletions` plays what the next manifest lacks, and asks what each step destroys.

mod checks;
mod deletions;
mod kinds;
mod writes;

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Deploy, Forecast, Operation, Outdated, PlannedWrite};
use crate::{
    model::object::{Live, ObjectKey},
    simulate::{HOME_CLUSTER, State},
};

#[derive(Clone, Copy)]
enum Presence<'a> {
    Absent,
    /// The object is there, as it was read.
    Live(&'a Live),
    /// This operation has written the object earlier, as a hook or from `crds/`.
    Written,
}

struct Run<'a> {
    state: &'a dyn State,
    deploy: &'a Deploy,
    /// The objects that the operation has created or deleted so far.
    changed: BTreeMap<&'a ObjectKey, Presence<'a>>,
    /// The templates that were there when Helm checked their owners.
    existing_templates: BTreeSet<&'a ObjectKey>,
    is_before_templates: bool,
    forecast: Forecast,
}

/// `outdated` has the objects that dry runs have shown to need the chart's CRDs.
pub fn play(state: &dyn State, deploy: &Deploy, outdated: &Outdated) -> Forecast {
    let mut run = Run::start(state, deploy);
    run.check_status();
    run.forecast.compare_crds(state, deploy, outdated);
    run.install_crds();
    run.check_kinds();
    run.check_owners();
    run.check_flags();
    run.create_namespace();
    run.run_hooks("pre");
    run.write_templates();
    run.delete_dropped_templates();
    run.run_hooks("post");
    run.follow_deletions();
    run.forecast.check_unnamed(deploy);
    run.judge_deletions();
    run.judge_updates();
    run.forecast
}

impl<'a> Run<'a> {
    fn start(state: &'a dyn State, deploy: &'a Deploy) -> Self {
        let operation = deploy.operation;
        let options = deploy.options;
        let current = deploy.current();
        let server_side_by_default = match operation {
            Operation::Install { .. } | Operation::Uninstall { .. } => true,
            Operation::Upgrade { .. } => {
                current.and(deploy.stored.as_ref()).is_none_or(|stored| stored.newest.server_side)
            }
            Operation::Rollback { server_side } => server_side,
        };
        let server_side =
            options.program.applies_on_server && options.server_side.unwrap_or(server_side_by_default);
        let is_upgrade = matches!(operation, Operation::Upgrade { .. });
        let is_install = current.is_none() && (is_upgrade || matches!(operation, Operation::Install { .. }));
        let forecast = Forecast {
            is_install,
            event: match operation {
                Operation::Uninstall { .. } => "delete",
                Operation::Rollback { .. } => "rollback",
                _ if is_install => "install",
                _ => "upgrade",
            },
            server_side,
            overwrites: options.overwrites && !server_side,
            takes_own_fields: !(is_upgrade && current.is_some_and(|current| current.server_side)),
            ..Forecast::default()
        };
        Self {
            state,
            deploy,
            changed: BTreeMap::new(),
            existing_templates: BTreeSet::new(),
            is_before_templates: true,
            forecast,
        }
    }

    /// None if the object has not been read.
    fn presence(&self, key: &ObjectKey) -> Option<Presence<'a>> {
        if let Some(changed) = self.changed.get(key) {
            return Some(*changed);
        }
        match self.state.live(HOME_CLUSTER, key) {
            Some(live) => Some(Presence::Live(live)),
            None => self.state.is_absent(key).then_some(Presence::Absent),
        }
    }

    /// Where several things happen to an object that was there, the user needs to know the worst.
    fn add_step(&mut self, key: &ObjectKey, action: Action) {
        let known = self.forecast.steps.entry(key.clone()).or_insert(action);
        if action.destroys() && !matches!(*known, Action::Create | Action::Delete) {
            *known = action;
        }
    }

    /// `met` is what the write finds under the object's name.
    fn add_write(&mut self, position: usize, met: Presence) {
        let meets_live = matches!(met, Presence::Live(_));
        self.forecast.writes.insert(PlannedWrite {
            position,
            meets_live,
            is_early: self.is_before_templates,
        });
    }
}
