//! Release target: Flux uninstalls a release whose name, namespaces or chart name change, and one whose
//! HelmRelease is deleted.

use super::{Decision, Effect, Write};
use crate::model::{
    cache::{Need, Unconfirmed, View},
    helm::{Driver, HistoryId},
    names,
    object::{Facts, HelmRelease, Installed, ObjectKey, VOLUME_CLAIM},
    ownership::{Ownership, removal},
    settings::Rule,
    text,
};

const MAX_LIVE_READS: usize = 32;
const MAX_NAMED: usize = 3;
const DELETES_DATA: &str = "deletes-data";

pub fn accepts_loss(facts: &Facts) -> bool {
    facts.accepts(DELETES_DATA)
}

pub fn release_target(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new: facts, old: Some(stored), .. } = *write else { return };
    let Some((old, new)) = stored.helm_release.as_deref().zip(facts.helm_release.as_deref()) else { return };
    // Until Flux has written a status, only the spec tells what it may be installing.
    let presumed = Installed {
        release: old.release(),
        storage_namespace: old.target.storage_namespace.clone(),
        chart: old.chart.as_ref().or(new.chart.as_ref()).map(|it| it.name.clone()).unwrap_or_default(),
    };
    let installed = old.installed.as_ref().unwrap_or(&presumed);
    // A resume would not show this change, as the status does not say what the spec used to call the chart.
    let is_other_chart = (old.chart.as_ref().zip(new.chart.as_ref()))
        .is_some_and(|(was, is)| !is.is_exact && was.name == installed.chart && is.name != installed.chart);
    let is_edited = (&old.target, &old.release_namespace, &old.chart)
        != (&new.target, &new.release_namespace, &new.chart);
    let is_resumed = old.suspended && !new.suspended;
    let field = new.departure_from(installed).filter(|_| is_edited || is_resumed);
    let Some(field) = field.or(is_other_chart.then_some("chart")).filter(|_| !facts.deleting) else { return };

    let (data, confirmed) = data_lost(view, old);
    let (release, when) = (&installed.release, if new.suspended { " once it is resumed" } else { "" });
    let cause = format!("{key} changes its {field}, so Flux will uninstall release {release}{when}");
    let lost = text::listed_up_to(MAX_NAMED, &data);
    let is_allowed = [stored, facts].iter().any(|it| it.opted_out || accepts_loss(it));
    if data.is_empty() {
        let message = format!("{cause}, which deletes its objects, and install it anew");
        decision.add(
            Rule::ReleaseTarget,
            if confirmed.is_ok() { Effect::Warn } else { Effect::Unchecked },
            message,
        );
    } else if is_allowed || (new.suspended && !is_other_chart) {
        decision.add(Rule::ReleaseTarget, Effect::Warn, format!("{cause}, which deletes {lost}"));
    } else {
        let way_out = match field {
            "chart" => "set upgrade.chartNameChangeStrategy: InPlaceUpdate".into(),
            _ => format!(
                "keep releaseName: {}, targetNamespace: {} and storageNamespace: {}",
                release.name, release.namespace, installed.storage_namespace
            ),
        };
        let message = format!(
            "{cause}, which deletes {lost}. To keep the data, {way_out}, or first deploy the chart with {}: keep on it. \
             To delete it, annotate the HelmRelease {}: {DELETES_DATA}",
            names::RESOURCE_POLICY,
            names::ACCEPT
        );
        decision.deny_if(Rule::ReleaseTarget, confirmed, message);
    }
}

/// Someone asked for this deletion, so it passes.
pub fn deleted_helm_release(view: &View, key: &ObjectKey, stored: &Facts) -> Decision {
    let mut decision = Decision::default();
    let is_judged = !(stored.deleting || stored.opted_out || view.index.excludes(key));
    if let Some(spec) = stored.helm_release.as_deref().filter(|spec| is_judged && !spec.suspended)
        && let (data, _) = data_lost(view, spec)
        && !data.is_empty()
    {
        let lost = text::listed_up_to(MAX_NAMED, data);
        let message = format!("deleting {key} makes Flux uninstall its release, which deletes {lost}");
        decision.add(Rule::ReleaseTarget, Effect::Warn, message);
    }
    decision
}

/// The objects with data that Flux's uninstall deletes and the delete guard would not keep, and whether the
/// record that says so is known to be current.
fn data_lost(view: &View, spec: &HelmRelease) -> (Vec<ObjectKey>, Result<(), Unconfirmed>) {
    let Some(installed) = spec.installed.as_ref().filter(|_| spec.target.cluster.is_none()) else {
        return (Vec::new(), Ok(()));
    };
    let id = HistoryId::new(Driver::Secret, &installed.storage_namespace, &installed.release.name);
    // A wrong pass destroys data, so a cache that is up to date decides if the live read fails.
    let confirmed =
        view.confirm([Need::History(id.clone())]).or_else(|it| if it.is_watched { Ok(()) } else { Err(it) });
    let newest = view.history(&id).and_then(|history| history.active().last());
    let listed = newest.iter().flat_map(|newest| &newest.listing.objects);
    let mut keys: Vec<_> = (listed
        .filter(|it| !it.is_hook() && it.key.holds_data() && removal::uninstall_deletes(it)))
    .map(|it| if it.key.is(&VOLUME_CLAIM) { it.key.clone() } else { it.key.cluster_scoped() })
    .collect();
    keys.sort_by_key(|key| !key.is(&VOLUME_CLAIM));
    keys.truncate(MAX_LIVE_READS);
    keys.retain(|key| match view.live(key) {
        Ok(Some(live)) => {
            let protection =
                || Ownership::of(view, key, Some(live)).protection_from(&installed.release, None);
            !live.deleting && (live.opted_out || view.index.excludes(key) || protection().is_none())
        }
        Ok(None) => false,
        Err(_) => true,
    });
    (keys, confirmed)
}
