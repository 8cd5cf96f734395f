//! Simulates a deployer that exists both before and after the change.

use super::{Simulation, Trail};
use crate::{
    model::{
        deployer::{ArgoHook, DeletionTrigger},
        document::is_unknown,
        manifest::ManifestObject,
        object::{FieldEdit, Installed},
    },
    simulate::{Deployed, DeployerEdit, Doubt, Incomplete, losses::Harm},
};

impl<'a> Simulation<'a> {
    pub(super) fn edit(&mut self, old: &'a Deployed, new: &'a Deployed) {
        if old.digest != new.digest {
            self.want(old);
            self.want(new);
        }
        if old.deployer.destination != new.deployer.destination {
            self.outcome.orphans.push((Trail::start(DeployerEdit::Leave, old, Some(new)).origin, Vec::new()));
            return;
        }
        let Some(change) = retargeting(old, new) else { return self.update(old, new) };
        let is_certain = !is_unknown(&change.from) && !is_unknown(&change.to);
        let trail = Trail::start(DeployerEdit::Retarget(change), old, Some(new));
        if is_certain {
            self.delete_all(&trail, true);
        } else {
            self.doubt(&trail, Doubt::VariableEdit);
        }
    }

    /// `new` takes over from `old`, and deletes what it no longer lists.
    pub(super) fn update(&mut self, old: &'a Deployed, new: &'a Deployed) {
        let trail = Trail::start(
            redirection(old, new).map_or(DeployerEdit::Update, DeployerEdit::Redirect),
            old,
            Some(new),
        );
        let prunes_unmarked = |side: &Deployed| {
            side.settings().as_application().map(|application| application.prunes_unmarked_objects())
        };
        if (prunes_unmarked(old), prunes_unmarked(new)) == (Some(false), Some(true)) {
            self.doubt(&trail, Doubt::PruningStarts);
        }
        self.remediate(old, new);

        let dropped: Vec<_> = old.objects.values().filter(|object| is_dropped(object, new)).collect();
        match old.incomplete.iter().chain(&new.incomplete).max() {
            None => {}
            // The parts that were built can be compared, unless what is dropped may have moved into another part.
            Some((Incomplete::Partial, _))
                if old.incomplete == new.incomplete || new.incomplete.is_none() || dropped.is_empty() => {}
            Some(_) if old.digest == new.digest => return,
            Some((_, cause)) => return self.doubt(&trail, Doubt::Unbuilt(cause.clone())),
        }
        self.write_again(&trail, new);

        // Argo CD does not by itself sync an Application to nothing.
        let is_held = new.objects.is_empty()
            && new.settings().as_application().is_some_and(|application| !application.may_become_empty);
        // The deployer may see the new revision before its own new settings.
        let prunes = [old, new].iter().any(|side| side.settings().deletes(DeletionTrigger::Dropped));
        if prunes && !is_held {
            self.delete(&trail, DeletionTrigger::Dropped, dropped);
        } else if !dropped.is_empty() {
            self.outcome
                .orphans
                .push((trail.origin.clone(), dropped.iter().map(|object| object.key.clone()).collect()));
        }
        self.strand(&trail, new);
    }

    /// With `remediation.strategy: uninstall`, Flux uninstalls a release whose upgrade fails. Any upgrade may fail, so
    /// the release's data counts as lost.
    fn remediate(&mut self, old: &'a Deployed, new: &'a Deployed) {
        let uninstalls = |side: &Deployed| {
            side.settings().as_release().is_some_and(|release| release.uninstalls_on_failure)
        };
        if !uninstalls(new) || (uninstalls(old) && old.digest == new.digest) {
            return;
        }
        self.want(new);
        let trail = Trail::start(DeployerEdit::Remediation, old, Some(new));
        // The uninstall goes by the manifest of the revision that has failed.
        let existing = new
            .objects
            .values()
            .filter(|object| old.incomplete.is_some() || old.objects.contains_key(&object.key));
        for object in existing.filter(|object| !object.keep.on_uninstall) {
            let data = self.data(trail.cluster(), object);
            if data.is_possible() {
                self.outcome.losses.push(trail.loss(object, Harm::Deleted(data)));
            }
        }
    }

    /// Reports the StatefulSets that `successor` replaces by empty ones.
    pub(super) fn strand(&mut self, trail: &Trail<'a>, successor: &Deployed) {
        let old: Vec<_> = trail.old.objects.values().collect();
        let new: Vec<_> = successor.objects.values().collect();
        for (set, claims) in self.judge(trail.cluster(), |judge| judge.stranded(&old, &new)) {
            // A StatefulSet that deletes its claims is reported as a deletion. One that moves to another deployer keeps
            // them.
            let is_lost = !successor.objects.contains_key(&set.key) && set.data.is_certain();
            let has_moved = self
                .after
                .listers(trail.cluster(), &set.key)
                .iter()
                .any(|lister| !std::ptr::eq(*lister, successor));
            if !is_lost && !has_moved {
                self.outcome.losses.push(trail.loss(set, Harm::Stranded(claims)));
            }
        }
    }
}

/// Whether the deployer no longer lists an object that it has deployed. Argo CD keeps its hooks apart from that list, so
/// it prunes an object that becomes one. A hook that deletes the object itself is left to `write_again`.
fn is_dropped(object: &ManifestObject, new: &Deployed) -> bool {
    let Some(next) = new.objects.get(&object.key) else { return true };
    new.settings().as_application().is_some()
        && ArgoHook::of(object).is_none()
        && ArgoHook::of(next).is_some_and(|hook| !hook.deletes_on_sync())
}

/// The edit for which Flux uninstalls a HelmRelease's release.
fn retargeting(old: &Deployed, new: &Deployed) -> Option<FieldEdit> {
    let target = |side: &Deployed| {
        let target = side.settings().as_release()?.target.clone();
        Some(Installed { chart: side.chart.clone().unwrap_or(target.chart), ..target })
    };
    target(old)?.change_to(&target(new)?, new.settings().as_release()?.renames_chart_in_place)
}

/// The edit that gives an Application's objects other names or another namespace.
fn redirection(old: &Deployed, new: &Deployed) -> Option<FieldEdit> {
    let was = old.settings().as_application()?;
    let is = new.settings().as_application()?;
    let namespaces = was.namespace.as_ref().zip(is.namespace.as_ref());
    let has_charts = old.chart.is_some() && new.chart.is_some();
    let release_names = has_charts.then_some((&was.release_name, &is.release_name));
    namespaces
        .and_then(|(from, to)| FieldEdit::of("destination.namespace", from, to))
        .or_else(|| release_names.and_then(|(from, to)| FieldEdit::of("releaseName", from, to)))
}
