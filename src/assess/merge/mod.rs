//! What merging a commit destroys: compares what each deployer lists before and after it.
//!
//! Controllers work at the same time, so where the outcome depends on which is first, the worse one counts.

pub mod deployer;
mod loss;

use std::collections::{BTreeMap, BTreeSet};

use deployer::Occasion;
pub use deployer::{Deployer, Gap, Id};
pub use loss::TRAILER;
use loss::{Loss, Story};

use crate::{
    findings::{Finding, Report, counted},
    model::{
        entry::is_unknown,
        gitops::Tool,
        object::{HelmRelease, ObjectKey},
        text::{first_few, listed_up_to},
    },
};

/// The deployers of one cluster, and of the clusters that it deploys to.
pub type Deployers = BTreeMap<Id, Deployer>;

#[derive(Default)]
pub struct Merge {
    pub report: Report,
    /// Losses that cannot be ruled out. They are findings here so that they can be accepted as findings are.
    pub doubts: Report,
    /// Deployers whose charts decide the result. If there are any, render them and assess again.
    pub wanted: BTreeSet<Id>,
}

impl Merge {
    pub fn of(before: &Deployers, after: &Deployers) -> Self {
        let mut listers = BTreeMap::<_, Vec<_>>::new();
        for deployer in after.values() {
            for key in deployer.objects.keys() {
                listers.entry((&*deployer.destination, key)).or_default().push(deployer);
            }
        }
        let added: Vec<_> = after.iter().filter(|(id, _)| !before.contains_key(id)).collect();
        let newcomers = added.iter().filter_map(|(id, new)| Some((*id, *new, new.release()?))).collect();
        let (removed, result) = Default::default();
        let mut comparison = Comparison {
            before,
            after,
            listers,
            added: added.clone(),
            newcomers,
            removed,
            deletes: false,
            result,
        };
        for (id, old) in before {
            after.get(id).into_iter().for_each(|new| comparison.edit(id, old, new));
        }
        // What is deleted may be what a new release is meant to take over.
        if comparison.deletes {
            added.iter().for_each(|(id, new)| comparison.want(id, new));
        }
        comparison.result
    }
}

/// One report from the merges of all sets, by their names, and the `faults` that the change brings.
pub fn conclude(merges: Vec<(String, Merge)>, mut faults: Report, accept: impl Fn(&mut Report)) -> Report {
    let (mut report, mut sets, is_one) = (Report::default(), BTreeMap::<_, Vec<_>>::new(), merges.len() == 1);
    for (set, Merge { report: mut own, mut doubts, .. }) in merges {
        accept(&mut own);
        accept(&mut doubts);
        own.unchecked.extend(doubts.findings.drain(..).map(|doubt| doubt.message));
        own.absorb(doubts);
        // A change of a base shows in every cluster that uses it.
        own.findings.retain(|finding| {
            let named = sets.entry(finding.message.clone()).or_default();
            named.push(set.clone());
            named.len() == 1
        });
        report.absorb(own);
    }
    for finding in report.findings.iter_mut().filter(|_| !is_one) {
        finding.message = format!(
            "In {}: {}",
            first_few(sets.get(&finding.message).into_iter().flatten()),
            finding.message
        );
    }
    accept(&mut faults);
    report.absorb(faults);
    report
}

/// The faults that are `now` in the files and were not `before`. Older ones must not fail a harmless change.
pub fn new_faults(before: &Report, now: Report) -> Report {
    let identity = |it: &Finding| (it.code, it.key(), it.place.as_ref().map(|place| place.file.clone()));
    let mut known = BTreeMap::<_, usize>::new();
    before.findings.iter().for_each(|finding| *known.entry(identity(finding)).or_default() += 1);
    let (mut report, mut older) = (Report::default(), BTreeSet::new());
    for finding in now.findings {
        match known.get_mut(&identity(&finding)).filter(|count| **count > 0) {
            Some(count) => {
                *count -= 1;
                older.insert(identity(&finding));
            }
            None => report.add(finding),
        }
    }
    report.notes = &now.notes - &before.notes;
    let gaps;
    (gaps, report.unchecked) = now.unchecked.into_iter().partition(|cause| before.unchecked.contains(cause));
    if !older.is_empty() {
        report.note(format!(
            "the base already has {}; to see more, run check without --base",
            counted(older.len(), "finding")
        ));
    }
    if !gaps.is_empty() {
        report.note(format!("not checked, here or in the base: {}", listed_up_to(3, gaps)));
    }
    report
}

struct Comparison<'a> {
    before: &'a Deployers,
    after: &'a Deployers,
    /// Who lists each object of each cluster afterwards.
    listers: BTreeMap<(&'a str, &'a ObjectKey), Vec<&'a Deployer>>,
    /// The deployers that the commit adds.
    added: Vec<(&'a Id, &'a Deployer)>,
    /// The HelmReleases among them.
    newcomers: Vec<(&'a Id, &'a Deployer, HelmRelease)>,
    removed: BTreeSet<&'a Id>,
    deletes: bool,
    result: Merge,
}

impl<'a> Comparison<'a> {
    fn want(&mut self, id: &Id, deployer: &Deployer) {
        self.result.wanted.extend(deployer.has_gap(Gap::Untried).then(|| id.clone()));
    }

    /// A deployer that is there before and after.
    fn edit(&mut self, id: &Id, old: &'a Deployer, new: &'a Deployer) {
        if old.digest != new.digest {
            [old, new].into_iter().for_each(|deployer| self.want(id, deployer));
        }
        if old.destination != new.destination {
            let note = format!("{} goes to another cluster, and what it deployed stays behind", old.name);
            return self.result.report.note(note);
        }
        // Most deployers are untouched, and reading a HelmRelease is not cheap.
        let is_edited = old.at("/spec") != new.at("/spec") || old.chart != new.chart;
        let Some((story, is_certain)) = is_edited.then(|| retargeted(old, new)).flatten() else {
            return self.update(old, new);
        };
        if !is_certain {
            return Loss::new(old, Some(new), story)
                .doubt("a variable of unknown value decides it", &mut self.result);
        }
        self.want(id, old);
        self.delete(Loss::new(old, Some(new), story), Occasion::Removed, old.objects.keys().collect());
    }

    /// `new` takes over from `old`, and deletes what it no longer lists.
    fn update(&mut self, old: &'a Deployer, new: &'a Deployer) {
        let verb = if old.tool == Tool::HelmRelease { "is upgraded" } else { "prunes" };
        let condition = match () {
            () if old.definition.is_none() => ", if it is applied with pruning",
            () if new.is_suspended() => ", once it is resumed",
            () => "",
        };
        let story = |what| Story { what, way_out: None, is_side_effect: false };
        let usual = || story(format!("{} {verb}{condition}", new.name));
        let loss = || Loss::new(old, Some(new), redirected(old, new).unwrap_or_else(usual));
        let dropped: Vec<_> = old.objects.keys().filter(|key| !new.objects.contains_key(key)).collect();
        let gap = old.gap.iter().chain(&new.gap).max();
        if let Some((Gap::Partial, cause)) = gap.filter(|_| old.digest != new.digest) {
            self.result.report.note(format!("not fully compared: {}, since {cause}", new.name));
        }
        match gap {
            None => {}
            // Unless what is dropped may have moved into a part that is left out.
            Some((Gap::Partial, _)) if old.gap == new.gap || new.gap.is_none() || dropped.is_empty() => {}
            Some(_) if old.digest == new.digest => return,
            // The commit that broke the build was not checked. The one that mends it must be able to pass.
            Some((gap @ (Gap::Elsewhere | Gap::Unbuilt), cause))
                if *gap == Gap::Elsewhere || !new.has_gap(*gap) =>
            {
                return self.result.report.note(format!("not compared: {}, since {cause}", old.name));
            }
            Some((_, cause)) => return loss().doubt(cause, &mut self.result),
        }
        let replaced = old
            .objects
            .iter()
            .filter(|(key, it)| new.objects.get(key).is_some_and(|next| new.replaces(it, next)));
        if let data @ [_, ..] = &*replaced.map(|(key, _)| key).collect::<Vec<_>>() {
            let what = format!("{} forces a change of a field that cannot change", new.name);
            let story = Story {
                way_out: Some("leave the claim as it is, and add one with another name".into()),
                ..story(what)
            };
            Loss { deleted: data.into(), ..Loss::new(old, Some(new), story) }.tell(&mut self.result);
        }
        // Argo CD does not by itself sync an Application to nothing.
        let is_held = old.definition.is_some()
            && old.tool == Tool::Application
            && new.objects.is_empty()
            && new.at("/spec/syncPolicy/automated/allowEmpty") != true;
        // The deployer may see the new revision before its own new settings.
        if !is_held && [old, new].iter().any(|deployer| deployer.cleans_up(Occasion::Dropped)) {
            self.delete(loss(), Occasion::Dropped, dropped);
        } else if !dropped.is_empty() {
            let left = first_few(dropped);
            self.result
                .report
                .note(format!("{} no longer lists {left}, and does not prune by itself", new.name));
        }
    }

    fn delete(&mut self, mut loss: Loss<'a>, occasion: Occasion, keys: Vec<&'a ObjectKey>) {
        let old = loss.old;
        for key in keys {
            if old.objects.get(key).is_none_or(|object| old.spares(object, occasion)) {
                continue;
            }
            self.deletes = true;
            let listers = self.listers.get(&(&*old.destination, key)).into_iter().flatten();
            let taker =
                listers.copied().find(|lister| loss.new.is_none_or(|new| !std::ptr::eq(*lister, new)));
            match self.before.get_key_value(&(old.destination.clone(), key.clone())) {
                Some((id, deployer)) => self.remove(id, deployer, &loss, taker),
                None => {
                    loss.deleted.push(key);
                    loss.takers.extend(taker.map(|taker| (key, taker)));
                }
            }
        }
        match &old.gap {
            Some((_, cause)) if occasion == Occasion::Removed => loss.tell_or_doubt(cause, &mut self.result),
            _ => loss.tell(&mut self.result),
        }
    }

    /// A deployer that is deleted in the course of `cause`. `taker` lists it afterwards.
    fn remove(&mut self, id: &'a Id, old: &'a Deployer, cause: &Loss<'a>, taker: Option<&Deployer>) {
        if !self.removed.insert(id) {
            return;
        }
        let (name, parent, stays) = (&old.name, &cause.old.name, self.after.get(id));
        let successor = old.release().and_then(|release| self.successor(id, old, &release));
        if !old.cleans_up(Occasion::Removed) {
            return match (stays, successor) {
                (Some(_), _) => {}
                (_, Some((next_id, next, true))) => {
                    self.want(id, old);
                    self.want(next_id, next);
                    self.update(old, next);
                }
                _ => self.result.report.note(format!("{name} is removed, and what it deployed stays")),
            };
        }
        self.want(id, old);
        let (what, way_out) = match (stays, taker, successor.zip(old.release())) {
            (Some(_), Some(taker), _) => (
                format!("{name} passes from {parent} to {}, and {parent} can delete it first", taker.name),
                Some(cause.old.sparing_commit(name)),
            ),
            (Some(_), None, _) => {
                (format!("{}, which deletes {name}", cause.story.what), Some(cause.way_out(name)))
            }
            (None, _, Some(((_, next, _), release))) => (
                format!("{name} is replaced by {}", next.name),
                Some(format!(
                    "first deploy a commit that sets `suspend: true` in {name}, then replace it by one with {}",
                    pins(&release, next.at("/metadata/namespace").as_str().unwrap_or_default())
                )),
            ),
            _ if old.tool == Tool::HelmRelease => (format!("{name} is removed"), None),
            _ => {
                let is_listed = |key| self.listers.contains_key(&(&*old.destination, key));
                let pin = old.rendered_as().filter(|_| self.is_renamed(old));
                // One commit on the deployer spares all that others take over.
                let is_taken_over = pin.is_some() || old.objects.keys().any(is_listed);
                let way_out = old.orphaning_commit(cause.old).filter(|_| is_taken_over);
                let then = pin.map(|it| format!(", then replace it by one with `releaseName: {it}`"));
                let way_out = way_out.map(|first| first + &then.unwrap_or_default());
                (format!("{name} is removed with all that it deploys"), way_out)
            }
        };
        let story = Story { what, is_side_effect: way_out.is_some(), way_out };
        self.delete(Loss::new(old, stays, story), Occasion::Removed, old.objects.keys().collect());
    }

    /// Whether a new Application renders the old one's chart to the same place.
    fn is_renamed(&self, old: &Deployer) -> bool {
        let place = "/spec/destination";
        self.added.iter().any(|(_, new)| new.chart == old.chart && new.at(place) == old.at(place))
    }

    /// The new HelmRelease that is the old one under another name, and whether it manages the same release.
    fn successor(
        &self,
        id: &Id,
        old: &Deployer,
        release: &HelmRelease,
    ) -> Option<(&'a Id, &'a Deployer, bool)> {
        let file = |deployer: &Deployer| deployer.definition.as_ref().map(|it| it.place.file.clone());
        let near = || self.newcomers.iter().filter(|((cluster, _), ..)| *cluster == id.0);
        let is_same =
            |next: &HelmRelease| next.target == release.target && next.release() == release.release();
        // Many releases share a general-purpose chart, so the chart alone says little.
        let is_alike = |key: &ObjectKey, new: &Deployer| {
            let has_its_chart =
                ["/spec/chart/spec/chart", "/spec/chartRef/name"].iter().all(|it| old.at(it) == new.at(it));
            let has_its_values = old.at("/spec/values") == new.at("/spec/values");
            key.name() == id.1.name() || has_its_chart && (has_its_values || file(old) == file(new))
        };
        let found = near()
            .find(|(.., next)| is_same(next))
            .or_else(|| near().find(|((_, key), new, _)| is_alike(key, new)));
        found.map(|(id, new, next)| (*id, *new, is_same(next)))
    }
}

/// The edit for which Flux uninstalls a HelmRelease's release, and whether no unknown variable has a part in it.
fn retargeted(old: &Deployer, new: &Deployer) -> Option<(Story, bool)> {
    let (was, is) = old.release().zip(new.release())?;
    let changes = [
        ("targetNamespace", &was.release_namespace, &is.release_namespace),
        ("storageNamespace", &was.target.storage_namespace, &is.target.storage_namespace),
        ("releaseName", &was.target.release_name, &is.target.release_name),
    ];
    let charts = old.chart.as_ref().zip(new.chart.as_ref());
    let charts = charts.filter(|_| new.at("/spec/upgrade/chartNameChangeStrategy") != "InPlaceUpdate");
    let mut changes = changes.into_iter().chain(charts.map(|(from, to)| ("chart", from, to)));
    let (field, from, to) = changes.find(|(_, from, to)| from != to)?;
    let way_out = if field == "chart" {
        "set `upgrade.chartNameChangeStrategy: InPlaceUpdate` in the same commit, which needs helm-controller 1.6".into()
    } else {
        format!("keep {}", pins(&was, new.at("/metadata/namespace").as_str().unwrap_or_default()))
    };
    let when = if new.is_suspended() { ", which counts once it is resumed" } else { "" };
    let what = format!("{} changes its {field} from {from} to {to}{when}", old.name);
    Some((Story { what, way_out: Some(way_out), is_side_effect: true }, !is_unknown(from) && !is_unknown(to)))
}

/// The edit that gives an Application's objects other names or another namespace, so that it prunes the old ones.
fn redirected(old: &Deployer, new: &Deployer) -> Option<Story> {
    let namespaces = [old, new].map(|it| it.at("/spec/destination/namespace").as_str());
    let (field, from, to) =
        [("destination.namespace", namespaces), ("releaseName", [old, new].map(Deployer::rendered_as))]
            .into_iter()
            .find_map(|(field, [from, to])| Some((field, from?, to?)).filter(|_| from != to))?;
    Some(Story {
        what: format!("{} changes its {field} from {from} to {to}, and prunes", old.name),
        way_out: Some(format!("keep `{field}: {from}`, or {}", old.sparing_commit("the data"))),
        is_side_effect: false,
    })
}

/// The fields with which a HelmRelease in `namespace` manages `release`.
fn pins(release: &HelmRelease, namespace: &str) -> String {
    let namespaces = [
        ("targetNamespace", &release.release_namespace),
        ("storageNamespace", &release.target.storage_namespace),
    ];
    let others = namespaces.into_iter().filter(|(_, own)| *own != namespace);
    let fields = [("releaseName", &release.target.release_name)].into_iter().chain(others);
    first_few(fields.map(|(field, value)| format!("`{field}: {value}`")))
}
