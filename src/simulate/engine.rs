//! The one way into the engine.

use super::{
    Deployed, Deployers, Outcome, State, gitops,
    helm::{self, Deploy, Forecast, Outdated},
};

/// Something that happens to one deployer.
#[derive(Clone, Copy)]
pub enum Transition<'a> {
    /// Flux or Argo CD finds the files changed. Without `after` the deployer is gone from them, and without `before`
    /// it is new.
    Commit { before: Option<&'a Deployed>, after: Option<&'a Deployed> },
    /// The deployer is deleted, or Flux uninstalls its release.
    Removal(&'a Deployed),
    /// Helm installs, upgrades, rolls back or uninstalls a release. `outdated` has the objects that dry runs have
    /// shown to need the chart's CRDs.
    Command { deploy: &'a Deploy, outdated: &'a Outdated },
}

impl<'a> Transition<'a> {
    /// One for each deployer on either side of a commit. Unchanged ones count too, since another may delete them.
    pub fn between(before: &'a Deployers, after: &'a Deployers) -> Vec<Self> {
        let old = before.iter().map(|(id, old)| Self::Commit { before: Some(old), after: after.get(id) });
        let added = after.iter().filter(|(id, _)| !before.contains_key(id));
        old.chain(added.map(|(_, new)| Self::Commit { before: None, after: Some(new) })).collect()
    }
}

/// What the transitions create, refuse, delete and destroy. Each starts from `state`, and none waits for another.
pub fn simulate(state: &dyn State, transitions: &[Transition]) -> Outcome {
    let mut changes = Vec::new();
    let mut removals = Vec::new();
    let mut forecasts = Vec::new();
    for transition in transitions {
        match *transition {
            Transition::Commit { before, after } => changes.push(gitops::DeployerChange { before, after }),
            Transition::Removal(deployed) => removals.push(deployed),
            Transition::Command { deploy, outdated } => forecasts.push(helm::play(state, deploy, outdated)),
        }
    }
    Outcome { forecasts, ..gitops::play(state, &changes, &removals) }
}

impl Deploy {
    /// Simulates this one command.
    pub fn forecast(&self, state: &dyn State) -> Forecast {
        self.forecast_knowing(state, &Outdated::new())
    }

    /// The same, once dry runs have shown more objects to need the chart's CRDs.
    pub fn forecast_knowing(&self, state: &dyn State, outdated: &Outdated) -> Forecast {
        let mut outcome = simulate(state, &[Transition::Command { deploy: self, outdated }]);
        outcome.forecasts.pop().unwrap_or_default()
    }
}
