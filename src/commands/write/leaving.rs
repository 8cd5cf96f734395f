//! Keeps an object alive while it leaves a release that still lists it.
//!
//! An upgrade that drops an object spares it if the live object has `keep`. An uninstall reads only the
//! stored manifest, which no write to the object changes, so there the user must be told.

use std::collections::{BTreeMap, BTreeSet};

use super::change::annotation;
use crate::{
    commands::survey::{Live, Survey},
    findings::Report,
    helm::HistoryId,
    names,
    object::Identity,
    rules::Edit,
};

#[derive(Default)]
pub struct Leaving {
    /// Each release that lists one of the objects, and whether its uninstall would delete any.
    releases: BTreeMap<Identity, bool>,
    /// Policies that declare one of the objects for a release that loses it.
    policies: BTreeSet<String>,
}

impl Leaving {
    /// The edits that must be stored before the object's owner changes to `to`.
    pub fn protect(
        &mut self,
        survey: &Survey,
        live: &Live,
        to: Option<&Identity>,
        report: &mut Report,
    ) -> Vec<Edit> {
        let declared = survey.view(|view| view.policies().declared(&live.key).to_vec());
        self.policies.extend(declared.into_iter().filter(|it| Some(&it.release) != to).map(|it| it.policy));
        let mut listers = survey.listers(&live.key, Some(&live.facts));
        listers.retain(|lister| Some(&lister.release) != to);
        for lister in &listers {
            *self.releases.entry(lister.release.clone()).or_default() |= !lister.survives_uninstall;
        }
        if let Some(owner) =
            live.facts.annotated_release().filter(|owner| Some(owner) != to && live.is_from_flux())
        {
            report.note(format!(
                "Flux manages release {owner}, and takes its objects back unless its HelmRelease is suspended"
            ));
        }
        // A record that is out of sight or unreadable may list the object too.
        let is_unknown = |owner: &Identity| {
            let damaged =
                survey.damaged_records().into_iter().filter_map(|(record, _)| HistoryId::of_record(&record));
            damaged.into_iter().any(|(id, _)| id.name() == &*owner.name)
                || (!survey.sees_all_records && survey.is_gone(owner))
        };
        let unknown = live
            .facts
            .annotated_release()
            .filter(|owner| listers.is_empty() && Some(owner) != to && is_unknown(owner));
        if let Some(owner) = &unknown {
            report.note(format!(
                "the records of release {owner} could not be read, so it is taken to list its objects"
            ));
            self.releases.insert(owner.clone(), true);
        }
        Vec::from_iter(
            (!listers.is_empty() || unknown.is_some()).then(|| annotation(names::RESOURCE_POLICY, "keep")),
        )
    }

    pub fn policy_steps(&self) -> Vec<String> {
        let step =
            |policy| format!("Change or remove the claims on these objects in OwnershipPolicy {policy}.");
        self.policies.iter().map(step).collect()
    }

    /// `whole` is the release that loses all of its objects.
    pub fn release_steps(&self, survey: &Survey, whole: Option<&Identity>) -> Vec<String> {
        let mut steps = Vec::new();
        for (release, would_delete) in &self.releases {
            let history = survey.history_of(release).filter(|_| Some(release) == whole);
            steps.push(match history {
                Some(id) => {
                    let kind = id.driver().kind().to_string().to_lowercase();
                    let selector = format!("owner=helm,name={}", id.name());
                    let command = survey
                        .connection
                        .commands()
                        .line(&["kubectl", "delete", &kind, "-l", &selector], id.namespace());
                    let danger = if *would_delete { ", which would delete the objects" } else { "" };
                    format!(
                        "Do not uninstall release {release}{danger}. Delete its records instead: {command}"
                    )
                }
                None => {
                    let danger = if *would_delete { "an uninstall deletes them, and " } else { "" };
                    format!(
                        "Remove the objects from the chart of release {release}, and upgrade it. \
                         Until then, {danger}an upgrade or rollback that lists them takes them back."
                    )
                }
            });
        }
        if !steps.is_empty() {
            steps.push(format!(
                "Remove the annotation {} from the objects, unless you want it.",
                names::RESOURCE_POLICY
            ));
        }
        steps
    }
}
