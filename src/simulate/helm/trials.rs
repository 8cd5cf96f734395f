//! What only the API server knows of an operation, as its dry runs told it.

use std::collections::BTreeMap;

use super::{Cause, Conflict, Deploy, Forecast, Outdated, PlannedWrite};
use crate::{
    findings::Report,
    model::{object::ObjectKey, workload::LabelChanges},
};

#[derive(Default)]
pub struct Trials {
    pub answers: Vec<(PlannedWrite, DryRunAnswer)>,
    /// Why Helm's own writes fail: the namespace, the record and deletions.
    pub own_failures: Vec<Cause>,
    /// How much goes with each deleted object that holds data, such as "2 objects".
    pub contents: BTreeMap<ObjectKey, String>,
    pub outdated: Outdated,
    /// Each CRD that Helm or `--fix` would write.
    pub crds: BTreeMap<ObjectKey, CrdTrial>,
    /// Each object with an immutable field that might be recreated.
    pub recreations: BTreeMap<ObjectKey, RecreationTrial>,
    /// What is in doubt, or was not tried.
    pub report: Report,
}

/// What stands against a chart's CRD. Each is a clause of its own.
#[derive(Default)]
pub struct CrdTrial {
    /// Why the API server refuses the write of `--fix`.
    pub refusal: Option<String>,
    /// What stored objects lose.
    pub loss: Option<String>,
    /// Who else may suffer.
    pub doubt: Option<String>,
}

impl CrdTrial {
    pub fn obstacle(&self) -> Option<&String> {
        self.refusal.as_ref().or(self.loss.as_ref()).or(self.doubt.as_ref())
    }
}

/// What the cluster says to recreating an object.
#[derive(Default)]
pub struct RecreationTrial {
    /// Why it must not be done, as a clause.
    pub refusal: Option<String>,
    /// What a workload owns, each with the labels that it would get.
    pub relabellings: Vec<(ObjectKey, LabelChanges)>,
}

/// What the API server made of one write.
#[derive(Default)]
pub struct DryRunAnswer {
    pub conflicts: Vec<Conflict>,
    pub cause: Option<Cause>,
    /// The fields at which the cluster's CRD refused it, for rules that the chart's CRD changes.
    pub outdated: Vec<String>,
    /// The paths of the fields that the write changes in an existing object, if that is known.
    pub changed: Option<Vec<String>>,
    pub report: Report,
    /// False if the server never judged it, so that only the forecast's verdict counts.
    pub is_conclusive: bool,
}

impl Forecast {
    /// Where the API server has judged a write, its verdict replaces ours. Returns what is in doubt.
    pub fn learn(&mut self, deploy: &Deploy, trials: Trials) -> Report {
        let mut report = trials.report;
        for (write, answer) in trials.answers {
            let Some(object) = deploy.objects().get(write.position) else { continue };
            if answer.is_conclusive && write.meets_live {
                self.failures.retain(|failure| {
                    failure.key.as_ref() != Some(object.key())
                        || !matches!(failure.cause, Cause::Conflicts(_) | Cause::Immutable(_))
                });
                self.add_conflicts(object, answer.conflicts);
            }
            if let Some(cause) = answer.cause {
                self.fail(object.key(), cause);
            }
            report.absorb(answer.report);
        }
        for cause in trials.own_failures {
            // Report a missing namespace once, not for each object.
            let is_in_namespace = |key: &ObjectKey| key.namespace() == &*deploy.release.namespace;
            self.failures.retain(|failure| {
                !(failure.cause == cause && failure.key.as_ref().is_some_and(is_in_namespace))
            });
            self.fail_whole(cause);
        }
        report
    }
}
