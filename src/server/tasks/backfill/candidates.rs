//! Finds the objects that a set of changes may have left in need of a repair.

use std::{collections::BTreeSet, ops::ControlFlow};

use crate::{
    model::{
        cache::{Cache, Index, IndexChange, Seen, Topic, View},
        edit::Edit,
        object::{Facts, HELM_RELEASE, ObjectKey},
        ownership::{Basis, Holder, Ownership},
        settings::Rule,
    },
    rules::{self, Decision},
    server::tasks::passes::{RECORDS, for_each, in_slices},
};

/// How many objects a walk over a kind checks before it looks at the clock. Most checks are very quick.
const OBJECTS_PER_STEP: usize = 64;

/// A cheap test that is false for nearly every object, so that the rules need not run on it.
fn may_need_work(view: &View, key: &ObjectKey, seen: &Seen) -> bool {
    let facts = &seen.facts;
    let may_be_claimed = || {
        view.index.releases.is_listed(key)
            || !view.policies().declared(key).is_empty()
            || view.index.remembered.listing(key).next().is_some()
    };
    seen.exists
        && seen.selected
        && rules::backfills(view.settings, key)
        && (facts.helm_release.is_some()
            || facts.has_our_manager
            || facts.awaits_data
            || facts.is_disowned
            || !facts.former_owners.is_empty()
            || facts.prune_mark.is_some()
            || (facts.owner().is_none() && may_be_claimed()))
}

/// The objects whose ownership `change` may affect. Empty for a change that can affect a whole namespace or kind.
fn objects_touched_by(change: &IndexChange, index: &Index) -> Vec<ObjectKey> {
    match change {
        IndexChange::Object(key) => vec![key.clone()],
        IndexChange::Remembered(namespace) => {
            index.remembered.of(namespace).flat_map(|uninstall| uninstall.keys(namespace)).collect()
        }
        // A change to one history of a release affects how far its other histories are trusted, and can end its
        // remembered claims.
        IndexChange::Release(release) => {
            let histories = index.releases.named(release).filter_map(|id| index.releases.get(id));
            let revisions = histories.flat_map(|history| history.active());
            let listed = revisions.flat_map(|revision| &revision.listing.objects);
            let remembered = index.remembered.namespaces_of(release).flat_map(|namespace| {
                let uninstalls =
                    index.remembered.of(namespace).filter(|uninstall| uninstall.release == *release);
                uninstalls.flat_map(move |uninstall| uninstall.keys(namespace))
            });
            listed.map(|listed| listed.key.clone()).chain(remembered).collect()
        }
        _ => Vec::new(),
    }
}

/// The existing objects that `changes` affect, and that may need a repair.
pub async fn find(cache: &Cache, changes: &BTreeSet<IndexChange>) -> BTreeSet<ObjectKey> {
    let mut found = BTreeSet::new();
    add_named_objects(cache, changes, &mut found).await;
    add_whole_namespaces_and_kinds(cache, changes, &mut found).await;
    found
}

async fn add_named_objects(cache: &Cache, changes: &BTreeSet<IndexChange>, found: &mut BTreeSet<ObjectKey>) {
    for_each(cache, changes, |view, change| {
        let touched = objects_touched_by(change, view.index);
        for listed in touched.into_iter().filter(|key| view.settings.guards(key)) {
            // A manifest does not say whether the kind is cluster-scoped, so both keys are tried.
            for key in [listed.cluster_scoped(), listed] {
                if view.index.objects.get(&key).is_some_and(|seen| may_need_work(view, &key, seen)) {
                    found.insert(key);
                }
            }
        }
    })
    .await;
}

/// Walks the cache for the changes that name no objects. Those are rare.
async fn add_whole_namespaces_and_kinds(
    cache: &Cache,
    changes: &BTreeSet<IndexChange>,
    found: &mut BTreeSet<ObjectKey>,
) {
    let mut namespaces = BTreeSet::new();
    for change in changes {
        if let IndexChange::Namespace(name) = change {
            namespaces.insert(name.as_str());
        }
    }
    let own_namespace = cache.read().settings.own_namespace.clone();
    let kinds = cache.read().settings.guarded_kinds();
    // Our own namespace carries the annotation that pauses all repairs.
    let is_everything = changes.contains(&IndexChange::Everything) || namespaces.contains(&*own_namespace);
    for kind in kinds {
        let is_whole_kind =
            is_everything || (kind == HELM_RELEASE && changes.contains(&IndexChange::WaitSources));
        if !is_whole_kind && namespaces.is_empty() {
            continue;
        }
        let mut cursor = Some(kind.first_key());
        in_slices(cache, |view| {
            // The cursor stays empty after a step that finds no more objects of the kind.
            let Some(last_key) = cursor.take() else { return ControlFlow::Break(()) };
            let objects = view.index.objects.after(Some(&last_key));
            for (key, seen) in objects.take_while(|(key, _)| key.is(&kind)).take(OBJECTS_PER_STEP) {
                if (is_whole_kind || namespaces.contains(key.home())) && may_need_work(view, key, seen) {
                    found.insert(key.clone());
                }
                cursor = Some(key.clone());
            }
            ControlFlow::Continue(())
        })
        .await;
    }
}

/// The topics whose watches must be healthy for `decision` to be carried out. With a broken watch, backfill could stamp
/// an object for a release that is gone. The object's own topic is not needed, since the object is read live before a
/// write.
pub fn required_topics(view: &View, key: &ObjectKey, facts: &Facts, decision: &Decision) -> Vec<Topic> {
    let mut topics = vec![Topic::Namespaces];
    for verdict in &decision.verdicts {
        topics.push(Topic::Policies);
        if verdict.rule == Rule::Wait {
            topics.push(Topic::Definitions);
            // We remove our `disableWait` only if the chart does not set it too, and only a record shows that.
            let removes_field = verdict.edits().iter().any(|edit| matches!(edit, Edit::DisableWait(_, None)));
            if !removes_field {
                continue;
            }
        }
        topics.extend(RECORDS);
        let holder = Ownership::of(view, key, Some(facts)).holder();
        if matches!(holder, Holder::Release { basis: Basis::Remembered, .. }) {
            topics.push(Topic::Remembered);
        }
    }
    topics
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};

    use super::*;
    use crate::{
        cluster::sync::files,
        testing::{Marking, app, claim, config_map, entry, helm_release, policy, record},
    };

    /// The names of the objects that backfill checks once `change` reaches a cache of `objects`.
    async fn checked_names(objects: &[Value], change: &Value) -> Vec<String> {
        let app = app(&[], objects);
        let subscription = app.cache.subscribe();
        assert_eq!(subscription.next(Duration::ZERO).await, [IndexChange::Everything].into());
        let snapshot = &mut files::Snapshot::default();
        app.cache
            .update(|index| files::add(&entry(change), index, snapshot, &app.metrics.feeds))
            .await
            .unwrap();
        let keys = find(&app.cache, &subscription.next(Duration::ZERO).await).await;
        keys.iter().map(|key| key.name().into()).collect()
    }

    #[tokio::test]
    async fn a_change_leads_to_the_objects_that_it_bears_on_and_no_others() {
        let [a, b, c] = ["a", "b", "c"].map(|name| config_map("ui", name));
        let far = config_map("other", "far");
        let mut cluster =
            vec![a.clone(), b.clone(), c.clone(), far.clone(), helm_release("ui", "db", json!({}))];
        cluster.push(record("ui", "ui/web", 1, "deployed", &[&a, &b]));
        cluster.push(record("flux-system", "other/app", 1, "deployed", &[&far]));
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}});
        for (change, expected) in [
            (config_map("ui", "unclaimed"), &[][..]),
            (a.label("unread", "by the rules"), &[]),
            (a.label("app.kubernetes.io/managed-by", "Helm"), &["a"]),
            (record("ui", "ui/new", 1, "deployed", &[&c]), &["c"]),
            (record("ui", "ui/web", 2, "pending-upgrade", &[&a]), &["a", "b"]),
            // A second history of a release changes how far the first is trusted.
            (record("other", "other/app", 1, "deployed", &[]), &["far"]),
            (policy(json!({"claims": [claim(&c, "ui/web")]})), &["c"]),
            (policy(json!({"waitRules": [{"selector": {}, "wait": "Disabled"}]})), &["db"]),
            (namespace.label("titledeed.dev/ignore", "true"), &["far"]),
        ] {
            assert_eq!(checked_names(&cluster, &change).await, expected, "{change}");
        }
    }

    #[tokio::test]
    async fn more_changes_than_are_kept_lead_to_everything() {
        let objects: Vec<_> = (0..10_001).map(|n| config_map("ui", &format!("c{n}"))).collect();
        let claims: Vec<_> = objects.iter().map(|object| claim(object, "ui/web")).collect();
        let untouched = helm_release("ui", "db", json!({}));
        let cluster: Vec<_> = objects.into_iter().take(200).chain([untouched]).collect();
        assert_eq!(checked_names(&cluster, &policy(json!({"claims": claims}))).await.len(), 201);
    }
}
