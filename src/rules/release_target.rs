//! Release target: Flux uninstalls a release whose name, namespaces or chart name change, and one whose
//! HelmRelease is deleted.
//!
//! The rule refuses only an edit that is sure to uninstall data. It does not fetch charts, so it can only warn of a new
//! path or `chartRef`. The delete guard keeps the data if that turns out to be a chart of another name.

use super::{Decision, Effect, Write};
use crate::{
    model::{
        cache::{Need, Unconfirmed, View},
        data::Data,
        deployer::{Deployer, FluxRelease},
        helm::{Driver, HistoryId},
        manifest::ManifestObject,
        names,
        object::{Facts, HelmRelease, ObjectKey, ReleaseId},
        ownership::Ownership,
        policy::Policies,
        settings::Rule,
        text,
    },
    simulate::{Deployed, DeployerRef, Doubt, State, StoredObject, Transition, losses::Harm, simulate},
};

const MAX_LIVE_READS: usize = 32;
const MAX_NAMED: usize = 3;
pub(super) const DELETES_DATA: &str = "deletes-data";

pub fn accepts_loss(facts: &Facts) -> bool {
    facts.accepts(DELETES_DATA)
}

pub fn release_target(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new: facts, old: Some(stored), .. } = *write else { return };
    let Some(old) = stored.helm_release.as_deref() else { return };
    let Some(new) = facts.helm_release.as_deref() else { return };
    let is_edited = old.target != new.target
        || old.release_namespace != new.release_namespace
        || old.chart != new.chart
        || old.renames_chart_in_place() != new.renames_chart_in_place();
    let is_resumed = old.suspended && !new.suspended;
    if facts.deleting || !(is_edited || is_resumed) {
        return;
    }
    // Until Flux has written a status, only the spec tells what it may be installing.
    let installed = old.installed.clone().unwrap_or_else(|| old.wanted());
    let Some(field) = new.departure_from(&installed) else {
        return warn_of_new_chart(view, key, old, new, decision);
    };

    let lost = UninstallLoss::by_uninstall(view, key, old);
    let when = if new.suspended { " once it is resumed" } else { "" };
    let cause =
        format!("{key} changes its {field}, so Flux will uninstall release {}{when}", installed.release);
    let allows_loss = |facts: &Facts| facts.opted_out || accepts_loss(facts);
    let is_allowed = new.suspended || allows_loss(stored) || allows_loss(facts);
    let Some(loss) = lost.describe() else {
        let effect = if lost.confirmed.is_ok() { Effect::Warn } else { Effect::Unchecked };
        decision.add(
            Rule::ReleaseTarget,
            effect,
            format!("{cause}, which deletes its objects, and install it anew"),
        );
        return;
    };
    if is_allowed || lost.data.is_empty() {
        decision.add(Rule::ReleaseTarget, Effect::Warn, format!("{cause}, which {loss}"));
        return;
    }
    let way_out = match field {
        "chart" => "set upgrade.chartNameChangeStrategy: InPlaceUpdate".into(),
        _ => format!(
            "keep releaseName: {}, targetNamespace: {} and storageNamespace: {}",
            installed.release.name, installed.release.namespace, installed.storage_namespace
        ),
    };
    let message = format!(
        "{cause}, which {loss}. To keep the data, {way_out}, or first deploy the chart with {}: keep on it. \
         To delete it, annotate the HelmRelease {}: {DELETES_DATA}",
        names::RESOURCE_POLICY,
        names::ACCEPT
    );
    decision.deny_if(Rule::ReleaseTarget, lost.confirmed, message);
}

/// Warns of a new path or `chartRef`, since the HelmRelease does not tell the name of the chart behind it.
fn warn_of_new_chart(
    view: &View,
    key: &ObjectKey,
    old: &HelmRelease,
    new: &HelmRelease,
    decision: &mut Decision,
) {
    let is_unnamed = new.chart.as_ref().is_some_and(|chart| !chart.is_exact);
    let Some(installed) = &old.installed else { return };
    if !is_unnamed || old.chart == new.chart || new.renames_chart_in_place() {
        return;
    }
    let loss = UninstallLoss::by_uninstall(view, key, old)
        .describe()
        .unwrap_or_else(|| "deletes its objects".into());
    let message = format!(
        "{key} gets its chart from another place. Unless that chart is named {} too, Flux will uninstall release {}, \
         which {loss} where the delete guard does not stop it",
        installed.chart, installed.release
    );
    decision.add(Rule::ReleaseTarget, Effect::Warn, message);
}

/// Warns of the data that goes with a deleted HelmRelease. Someone asked for this deletion, so it passes.
pub fn deleted_helm_release(view: &View, key: &ObjectKey, stored: &Facts) -> Decision {
    let mut decision = Decision::default();
    let is_judged = !(stored.deleting || stored.opted_out || view.index.excludes(key));
    if let Some(spec) = stored.helm_release.as_deref()
        && is_judged
        && !spec.suspended
        && let Some(loss) = UninstallLoss::by_uninstall(view, key, spec).describe()
    {
        let message = format!("deleting {key} makes Flux uninstall its release, which {loss}");
        decision.add(Rule::ReleaseTarget, Effect::Warn, message);
    }
    decision
}

/// What Flux's uninstall deletes, and the delete guard would not keep for another owner.
struct UninstallLoss {
    data: Vec<ObjectKey>,
    /// Custom resources that may hold data.
    unknown: Vec<ObjectKey>,
    /// Whether the record that says so is known to be current.
    confirmed: Result<(), Unconfirmed>,
}

impl UninstallLoss {
    fn by_uninstall(view: &View, key: &ObjectKey, spec: &HelmRelease) -> Self {
        let mut lost = Self { data: Vec::new(), unknown: Vec::new(), confirmed: Ok(()) };
        let Some(installed) = spec.installed.as_ref() else { return lost };
        if spec.target.cluster.is_some() {
            return lost;
        }
        let id = HistoryId::new(Driver::Secret, &installed.storage_namespace, &installed.release.name);
        // A wrong pass destroys data, so a cache that is up to date decides if the live read fails.
        lost.confirmed = view.confirm([Need::History(id.clone())]).or_else(Unconfirmed::unless_watched);
        let release = FluxRelease {
            orphans_on_uninstall: spec.orphans_on_uninstall,
            ..FluxRelease::of(installed.clone())
        };
        let outcome =
            simulate(&WebhookState(view), &[Transition::Removal(&deployed(view, key, release, &id))]);
        for unknown in outcome.unknowns {
            if let Doubt::NotFollowed(deployer) = unknown.doubt {
                lost.unknown.push(deployer);
            }
        }
        for loss in outcome.losses {
            match loss.harm {
                _ if view.latest(&loss.object.key).is_some_and(accepts_loss) => {}
                Harm::Deleted(Data::Yes) => lost.data.push(loss.object.key),
                Harm::Deleted(Data::Maybe) => lost.unknown.push(loss.object.key),
                _ => {}
            }
        }
        // A volume claim says more to its reader than the Namespace or CRD around it.
        lost.data.sort_by_key(|key| key.namespace().is_empty());
        lost
    }

    /// What the uninstall does, such as "deletes PersistentVolumeClaim ui/data". None if no data is at stake.
    fn describe(&self) -> Option<String> {
        if !self.data.is_empty() {
            return Some(format!("deletes {}", text::listed_up_to(MAX_NAMED, &self.data)));
        }
        (!self.unknown.is_empty())
            .then(|| format!("may delete data along with {}", text::listed_up_to(MAX_NAMED, &self.unknown)))
    }
}

/// The release, with those objects of its newest revision that may hold data. Each costs a live read.
fn deployed(view: &View, key: &ObjectKey, release: FluxRelease, id: &HistoryId) -> Deployed {
    let mut deployed = Deployed::new(DeployerRef::live(key, Deployer::HelmRelease(Box::new(release))));
    let newest = view.history(id).and_then(|history| history.active().last());
    let data = |object: &ManifestObject| view.policies().data(&object.key, object.data);
    let listed = newest.iter().flat_map(|newest| &newest.listing.objects);
    let deleted = listed.filter(|object| !object.is_hook() && !object.keep.on_uninstall);
    let mut candidates: Vec<_> = deleted.filter(|object| data(object).is_possible()).collect();
    // The reads are limited, so certain data goes first, and within that the namespaced objects such as volume claims.
    candidates.sort_by_key(|object| (!data(object).is_certain(), object.key.is_cluster_scoped_data()));
    for object in candidates.into_iter().take(MAX_LIVE_READS) {
        let key = if object.key.is_cluster_scoped_data() {
            object.key.cluster_scoped()
        } else {
            object.key.clone()
        };
        deployed.add(ManifestObject { key, ..object.clone() });
    }
    deployed
}

/// The cluster, as the webhook sees it.
struct WebhookState<'a>(&'a View<'a>);

impl State for WebhookState<'_> {
    fn policies(&self) -> &Policies {
        self.0.policies()
    }

    fn stored(&self, _cluster: &str, listed: &ManifestObject) -> Option<StoredObject> {
        let presumed = StoredObject::presumed(listed);
        match self.0.live(&listed.key) {
            Ok(Some(live)) if !live.deleting => {
                Some(StoredObject { keep: live.keep, volume: live.volume.clone(), ..presumed })
            }
            Ok(_) => None,
            Err(_) => Some(presumed),
        }
    }

    fn volume_data(&self, _cluster: &str, volume: &ObjectKey) -> Option<Data> {
        Some(self.0.live(volume).ok()??.data)
    }

    fn is_guarded(&self, key: &ObjectKey, release: &ReleaseId) -> bool {
        let Ok(Some(live)) = self.0.live(key) else { return false };
        !live.opted_out
            && self.0.index.guards_deletion(key)
            && Ownership::of(self.0, key, Some(live)).protection_from(release, None).is_some()
    }
}
