//! The engine's outcome for one cluster's folder.

use std::collections::BTreeSet;

use crate::{
    findings::Report,
    simulate::{DeployerId, Deployers, Outcome, State, Transition, simulate},
};

/// What merging does to one cluster, and to the clusters that it deploys to.
#[derive(Default)]
pub struct Merge {
    pub outcome: Outcome,
    /// What loading the repository has found besides. A finding with the code `not-checked` counts as not checked.
    pub report: Report,
    /// Every deployer on either side, with the cluster that it deploys to.
    pub(super) deployers: BTreeSet<(DeployerId, String)>,
}

impl Merge {
    pub fn of(state: &dyn State, before: &Deployers, after: &Deployers) -> Self {
        let all = before.iter().chain(after);
        Self {
            outcome: simulate(state, &Transition::between(before, after)),
            report: Report::default(),
            deployers: all
                .map(|(id, deployed)| (id.clone(), deployed.deployer.destination.clone()))
                .collect(),
        }
    }

    /// Whether anything is deleted, lost, refused or in doubt.
    pub fn has_effects(&self) -> bool {
        let Outcome { deletions, refusals, losses, unknowns, .. } = &self.outcome;
        !(deletions.is_empty() && refusals.is_empty() && losses.is_empty() && unknowns.is_empty())
    }
}
