use std::sync::Arc;

use serde_json::{Value, json};

use super::conflicts::verdict;
use crate::{
    model::{
        cache::{Answer, Fresh, Unconfirmed, View},
        names::*,
    },
    rules::{self, Deletion, Effect},
    testing::*,
};

#[test]
fn a_former_owner_may_not_delete() {
    let bare = config_map("ui", "a");
    let (owned, kept) = (bare.owned_by("ui/new"), bare.annotate(RESOURCE_POLICY, "keep"));
    let old = |revision, status, objects: &[&Value]| record("ui", "ui/old", revision, status, objects);
    let (leaving, listing) = (old(1, "uninstalling", &[&bare]), old(1, "deployed", &[&bare]));
    let dropping = vec![listing.clone(), old(2, "pending-upgrade", &[])];
    let began = |seconds| record_started(&ago(seconds), "ui", "ui/old", 1, "uninstalling", &[&bare]);
    let far = record("far", "far/old", 1, "uninstalling", &[&bare]);
    let by_flux = record("apps", "far/old", 1, "uninstalling", &[&bare]);
    for (case, cache, object, refused) in [
        ("uninstall", vec![leaving.clone()], &owned, true),
        ("upgrade", dropping.clone(), &owned, true),
        ("rollback", vec![listing.clone(), old(2, "pending-rollback", &[])], &owned, true),
        ("stuck", vec![began(16 * 60)], &owned, false),
        ("dated in the future", vec![began(-3600)], &owned, false),
        ("at rest", vec![listing.clone()], &owned, false),
        ("an upgrade that keeps it", vec![listing, old(2, "pending-upgrade", &[&bare])], &owned, false),
        ("Helm would spare it", vec![old(1, "uninstalling", &[&kept])], &owned, false),
        ("Helm would not prune it", dropping, &kept.owned_by("ui/new"), false),
        ("its own", vec![leaving.clone()], &bare.owned_by("ui/old"), false),
        ("no owner", vec![leaving.clone()], &bare, false),
        (
            "both leaving",
            vec![leaving.clone(), record("ui", "ui/new", 1, "uninstalling", &[&bare])],
            &owned,
            false,
        ),
        ("opt-out", vec![leaving], &owned.annotate(IGNORE, "true"), false),
        ("noted on the object", vec![far.clone()], &owned.annotate(FORMER_OWNERS, "far/old"), true),
        ("another is noted", vec![far.clone()], &owned.annotate(FORMER_OWNERS, "far/older"), false),
        (
            "stored by Flux, as noted",
            vec![by_flux.clone()],
            &owned.annotate(FORMER_OWNERS, "far/old@apps"),
            true,
        ),
        ("stored elsewhere than noted", vec![by_flux], &owned.annotate(FORMER_OWNERS, "far/old"), false),
        ("untrusted", vec![far.clone(), owned.clone()], &owned, false),
        (
            "seen to own it before",
            vec![far, bare.owned_by("far/old"), bare.owned_by("far/new"), owned.clone()],
            &owned,
            true,
        ),
    ] {
        assert_eq!(
            verdict(&[], &cache, None, Some(object)),
            if refused { "deny: delete-guard" } else { "" },
            "{case}"
        );
    }
}

#[test]
fn a_release_that_was_never_deployed_may_not_delete_what_was_there_first() {
    let (bare, ca) = (config_map("ui", "a"), issuer("ca"));
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "a"}});
    let after = |before, storage: &str| {
        [before, "uninstalling"]
            .map(|status| record(storage, &format!("{storage}/web"), 1, status, &[&bare, &role, &ca]))
            .to_vec()
    };
    let failed = |storage| after("failed", storage);
    let rolling_back = |object| {
        vec![
            record("far", "far/web", 1, "deployed", &[]),
            record("far", "far/web", 2, "failed", &[object]),
            record("far", "far/web", 3, "pending-rollback", &[]),
        ]
    };
    for (case, cache, object, refused) in [
        ("not labelled yet", failed("ui"), bare.aged(60), true),
        ("labelled", failed("ui"), bare.owned_by("ui/web").aged(60), true),
        ("its own new object", failed("ui"), bare.owned_by("ui/web").aged(0), false),
        ("within the clocks' margin", failed("ui"), bare.aged(5), false),
        ("adopted and deployed", after("deployed", "ui"), bare.owned_by("ui/web").aged(60), false),
        ("first seen uninstalling", failed("ui")[1..].to_vec(), bare.owned_by("ui/web").aged(60), true),
        ("a tenant's word", failed("far"), bare.aged(60), false),
        ("trusted", failed("flux-system"), bare.aged(60), true),
        ("named by the object", failed("far"), role.owned_by("far/web").aged(60), true),
        ("cluster-scoped, on a tenant's word", failed("far"), role.aged(60), false),
        ("cluster-scoped, from an excluded namespace", failed("kube-system"), role.aged(60), true),
        ("namespaced, from an excluded namespace", failed("kube-system"), bare.aged(60), false),
        ("an issuer", failed("far"), ca.aged(60), true),
        ("a young issuer of another's", failed("far"), ca.owned_by("pki/ca").aged(2), true),
        ("an issuer of its own", failed("far"), ca.owned_by("far/web").aged(2), false),
        ("an issuer, in a rollback", rolling_back(&ca), ca.owned_by("pki/ca").aged(2), true),
    ] {
        let expected = if refused { "deny: delete-guard" } else { "" };
        assert_eq!(verdict(&[], &cache, None, Some(&object)), expected, "{case}");
    }
}

#[test]
fn when_the_live_read_fails_the_cache_decides_only_if_its_watch_is_up() {
    let owned = config_map("ui", "a").owned_by("ui/new");
    let app = app(&[], &[record("ui", "ui/old", 1, "uninstalling", &[&owned])]);
    let (index, key, stored) = (app.cache.read(), key(&owned), facts(&owned));
    let deletion = Deletion { key: &key, stored: &stored, created_at: None, user: "someone" };
    for (is_watched, effect, words) in
        [(true, Effect::Deny, "decided from the cache"), (false, Effect::Unchecked, "is deleted although")]
    {
        let first = View::of_cache(&index);
        rules::delete_guard(&first, &deletion);
        let failure = Arc::new(Answer::Failed(Unconfirmed { cause: "out of time".into(), is_watched }));
        let failed: Fresh = first.into_needs().into_iter().map(|need| (need, failure.clone())).collect();
        let verdict = rules::delete_guard(&View::new(&index, &failed, crate::model::clock::now()), &deletion)
            .verdicts
            .remove(0);
        assert!(verdict.effect == effect && verdict.message.contains(words), "{verdict:?}");
    }
}

#[test]
fn a_former_owner_is_noted_only_where_its_record_would_not_count() {
    let bare = config_map("ui", "a");
    let by_flux = bare
        .owned_by("ui/old")
        .label("helm.toolkit.fluxcd.io/name", "old")
        .label("helm.toolkit.fluxcd.io/namespace", "apps");
    let noted = bare.owned_by("ui/new").annotate(FORMER_OWNERS, "far/old");
    let listing = vec![record("far", "far/old", 1, "deployed", &[&bare])];
    for (case, cache, old, expected) in [
        ("from the object's own namespace", &vec![], bare.owned_by("ui/old"), None),
        ("from another namespace", &vec![], bare.owned_by("far/old"), Some("far/old")),
        ("from Flux", &vec![], by_flux, Some("ui/old@apps")),
        ("dropped while it matters", &listing, noted.clone(), Some("far/old")),
        ("dropped once it does not", &vec![], noted, None),
    ] {
        let (stored, _) = mutated(&app(&[], cache), &bare.owned_by("ui/new"), Some(&old));
        assert_eq!(stored["metadata"]["annotations"][FORMER_OWNERS].as_str(), expected, "{case}");
    }
}
