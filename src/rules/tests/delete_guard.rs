use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::conflicts::verdict;
use crate::{
    model::{
        cache::{Answer, Fresh, Unconfirmed, View},
        names::*,
    },
    rules::{self, DeleteRequest, Effect},
    server::admission::Route,
    testing::*,
};

#[test]
fn a_former_owner_may_not_delete() {
    let bare = config_map("ui", "a");
    let owned = bare.owned_by("ui/new");
    let kept = bare.annotate(RESOURCE_POLICY, "keep");
    let old = |revision, status, objects: &[&Value]| record("ui", "ui/old", revision, status, objects);
    let leaving = old(1, "uninstalling", &[&bare]);
    let listing = old(1, "deployed", &[&bare]);
    let dropping = vec![listing.clone(), old(2, "pending-upgrade", &[])];
    let began = |seconds| record_started(&ago(seconds), "ui", "ui/old", 1, "uninstalling", &[&bare]);
    let far = record("far", "far/old", 1, "uninstalling", &[&bare]);
    let by_flux = record("apps", "far/old", 1, "uninstalling", &[&bare]);
    for (case, cache, object, refused) in [
        ("uninstall", vec![leaving.clone()], &owned, true),
        ("upgrade", dropping.clone(), &owned, true),
        ("rollback", vec![listing.clone(), old(2, "pending-rollback", &[])], &owned, true),
        ("after a slow hook", vec![began(5 * 3600)], &owned, true),
        ("dated in the future", vec![began(-3600)], &owned, true),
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
        ("another is noted", vec![far.clone()], &owned.annotate(FORMER_OWNERS, "away/old"), false),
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
    let bare = config_map("ui", "a");
    let ca = issuer("ca");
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
        ("as old as its record", failed("ui"), bare.aged(0), false),
        ("seconds older than its record", failed("ui"), bare.aged(5), true),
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
        ("an issuer of its own", failed("far"), ca.owned_by("far/web").aged(0), false),
        ("an issuer, in a rollback", rolling_back(&ca), ca.owned_by("pki/ca").aged(2), true),
    ] {
        let expected = if refused { "deny: delete-guard" } else { "" };
        assert_eq!(verdict(&[], &cache, None, Some(&object)), expected, "{case}");
    }
}

fn cluster_scoped(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

fn claim_in(namespace: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": namespace, "name": "data"}})
}

/// The message of the refusal, or "" if the deletion passes.
fn refusal(cache: &[Value], object: &Value) -> String {
    let response = review(&app(&[], cache), Route::Validate, None, Some(object));
    response["status"]["message"].as_str().unwrap_or_default().into()
}

#[track_caller]
fn assert_refusal(case: &str, cache: &[Value], object: &Value, reason: &str) {
    let message = refusal(cache, object);
    assert!(message.contains(reason) && message.is_empty() == reason.is_empty(), "{case}: {message:?}");
}

#[test]
fn an_owner_may_not_delete_what_another_release_deploys() {
    let map = config_map("ui", "a");
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"namespace": "ui", "name": "a"},
    });
    let class = cluster_scoped("storage.k8s.io/v1", "StorageClass", "a");
    let all = [&map, &binding, &class];
    for (case, storage, status, object, refused) in [
        ("deployed beside it", "ui", "deployed", map.clone(), true),
        ("never deployed", "ui", "failed", map.clone(), false),
        ("leaving too", "ui", "uninstalling", map.clone(), false),
        ("trusted", "flux-system", "deployed", map.clone(), true),
        ("a tenant's word", "far", "deployed", map.clone(), false),
        ("a former owner's", "far", "deployed", map.annotate(FORMER_OWNERS, "far/other"), true),
        ("cluster-scoped, beside the owner", "ui", "deployed", class.clone(), true),
        ("cluster-scoped, on a tenant's word", "far", "deployed", class.clone(), false),
        ("access is revoked", "ui", "deployed", binding.clone(), false),
        ("access that a trusted release grants", "flux-system", "deployed", binding.clone(), true),
    ] {
        let other = format!("{storage}/other");
        let [before, leaving] =
            ["deployed", "uninstalling"].map(|status| record("ui", "ui/web", 1, status, &all));
        let cache = [before, leaving, record(storage, &other, 1, status, &all)];
        let reason = if refused { format!("it is still deployed by release {other}") } else { String::new() };
        assert_refusal(case, &cache, &object.owned_by("ui/web"), &reason);
    }

    let [failed, leaving] = ["failed", "uninstalling"].map(|status| record("ui", "ui/web", 1, status, &all));
    let cache = [failed, leaving, record("ui", "ui/other", 1, "deployed", &all)];
    assert_refusal("access that a failed deploy took", &cache, &binding.owned_by("ui/web"), "still deployed");

    let by_flux = record("flux-system", "tenant/web", 1, "uninstalling", &all);
    let forged = record("tenant", "tenant/forged", 1, "deployed", &all);
    assert_refusal("forged in Flux's target", &[by_flux, forged], &class.owned_by("tenant/web"), "");
}

#[test]
fn a_namespace_or_crd_stays_while_it_holds_what_another_release_deploys() {
    let mut crd =
        cluster_scoped("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.test");
    crd["spec"] = json!({"group": "example.test", "names": {"kind": "Widget"}});
    let widget = json!({"apiVersion": "example.test/v1", "kind": "Widget", "metadata": {"namespace": "ui", "name": "w"}});
    for holder in [crd, cluster_scoped("v1", "Namespace", "ui")] {
        let stored = holder.owned_by("ops/base");
        let base = |status| record("ops", "ops/base", 1, status, &[&holder]);
        let user = |storage: &str| record(storage, &format!("{storage}/web"), 1, "deployed", &[&widget]);
        for (case, cache, reason) in [
            (
                "in use",
                vec![base("uninstalling"), user("ui"), widget.clone()],
                "which release ui/web deploys",
            ),
            ("listed, but not there", vec![base("uninstalling"), user("ui")], ""),
            ("there, but in no release", vec![base("uninstalling"), widget.clone()], ""),
            ("listed on a tenant's word", vec![base("uninstalling"), user("far"), widget.clone()], ""),
            ("a person deletes it", vec![base("deployed"), user("ui"), widget.clone()], ""),
        ] {
            assert_refusal(case, &cache, &stored, reason);
        }
    }
}

#[test]
fn a_hook_may_not_delete_what_another_release_deploys() {
    let map = config_map("ui", "a");
    let with_hook = |storage: &str, status| {
        let mut record = record(storage, &format!("{storage}/job"), 1, status, &[]);
        let hook = json!({"manifest": map.to_string(), "events": ["pre-install"]});
        let body = json!({"name": "job", "namespace": storage, "hooks": [hook], "info": {"status": status}});
        record["data"]["release"] = STANDARD.encode(STANDARD.encode(body.to_string())).into();
        record
    };
    let stored = map.owned_by("ui/web");
    let owner = record("ui", "ui/web", 1, "deployed", &[&map]);
    for (case, hook, reason) in [
        ("running", with_hook("ui", "pending-install"), "release ui/job is running a hook of that name"),
        ("at rest", with_hook("ui", "deployed"), ""),
        ("an install hook in an upgrade", with_hook("ui", "pending-upgrade"), ""),
        ("forged", with_hook("far", "pending-install"), ""),
    ] {
        assert_refusal(case, &[owner.clone(), hook], &stored, reason);
    }
}

#[test]
fn only_a_record_that_anyone_could_have_written_runs_out() {
    let ca = issuer("ca").owned_by("pki/ca").aged(86400);
    let began = |storage: &str, seconds| {
        [record_started(&ago(seconds), storage, &format!("{storage}/web"), 1, "uninstalling", &[&ca])]
    };
    assert_refusal("a tenant's", &began("far", 60), &ca, "was there before");
    assert_refusal("a tenant's, later", &began("far", 16 * 60), &ca, "");
    assert_refusal(
        "a trusted one",
        &began("flux-system", 16 * 60),
        &ca,
        "run: titledeed unlock flux-system/web",
    );
}

#[test]
fn data_is_not_deleted_unchecked() {
    let data_kinds = json!([
        {"group": "example.test", "kind": "Ledger", "holdsData": true},
        {"group": "longhorn.io", "kind": "Volume", "holdsData": false},
    ]);
    let app = app(&[], &[policy(json!({"dataKinds": data_kinds}))]);
    let index = app.cache.read();
    let database = custom("postgresql.cnpg.io/v1", "Cluster").owned_by("ui/web");
    let mut operators_database = database.clone();
    operators_database["metadata"]["ownerReferences"] = json!([{"controller": true}]);
    let stateful_set = |when_deleted: &str| {
        let mut set = custom("apps/v1", "StatefulSet").owned_by("ui/web");
        let retention = json!({"whenDeleted": when_deleted});
        set["spec"] =
            json!({"volumeClaimTemplates": [{}], "persistentVolumeClaimRetentionPolicy": retention});
        set
    };
    let owned = claim_in("ui").owned_by("ui/web");
    let moved = config_map("ui", "a").owned_by("ui/web").annotate(FORMER_OWNERS, "ui/old");
    let mut controlled = moved.clone();
    controlled["metadata"]["ownerReferences"] = json!([{"controller": true}]);
    for (object, user, postponed) in [
        (owned.clone(), "someone", true),
        (cluster_scoped("v1", "PersistentVolume", "a").owned_by("ui/web"), "someone", true),
        (owned.clone(), "system:serviceaccount:kube-system:statefulset-controller", false),
        (owned.clone(), "system:serviceaccount:kube-system:helm-traefik", true),
        (owned.annotate(IGNORE, "true"), "someone", false),
        (claim_in("ui"), "someone", false),
        (claim_in("kube-system").owned_by("ui/web"), "someone", false),
        (moved.clone(), "someone", true),
        (controlled, "someone", false),
        (database, "someone", true),
        (operators_database, "someone", false),
        (stateful_set("Delete"), "someone", true),
        (stateful_set("Retain"), "someone", false),
        (custom("example.test/v1", "Widget").owned_by("ui/web"), "someone", false),
        (custom("example.test/v1", "Ledger").owned_by("ui/web"), "someone", true),
        (custom("longhorn.io/v1", "Volume").owned_by("ui/web"), "someone", false),
        (config_map("ui", "a").owned_by("ui/web"), "someone", false),
    ] {
        let key = key(&object);
        let stored = facts(&object);
        let deletion = DeleteRequest { key: &key, stored: &stored, created_at: None, user };
        // This view has read nothing live.
        for decision in [
            rules::delete_guard(&View::of_cache(&index), &deletion),
            rules::not_ready_to_delete(&View::of_cache(&index), &deletion),
        ] {
            let asks_to_retry =
                decision.denials().any(|denial| denial.retry && denial.message.contains(IGNORE));
            assert_eq!((decision.denies(), asks_to_retry), (postponed, postponed), "{key} by {user}");
        }
    }
}

#[test]
fn when_the_live_read_fails_the_cache_decides_only_if_its_watch_is_up() {
    let owned = config_map("ui", "a").owned_by("ui/new");
    let app = app(&[], &[record("ui", "ui/old", 1, "uninstalling", &[&owned])]);
    let index = app.cache.read();
    let key = key(&owned);
    let stored = facts(&owned);
    let deletion = DeleteRequest { key: &key, stored: &stored, created_at: None, user: "someone" };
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
fn a_former_owner_is_noted_for_as_long_as_it_has_records() {
    let bare = config_map("ui", "a");
    let by_flux = bare
        .owned_by("ui/old")
        .label("helm.toolkit.fluxcd.io/name", "old")
        .label("helm.toolkit.fluxcd.io/namespace", "apps");
    let taken = bare.owned_by("ui/new");
    let noted = taken.annotate(FORMER_OWNERS, "far/old");
    let stored = |storage, release, status| vec![record(storage, release, 1, status, &[&bare])];
    let near = stored("ui", "ui/old", "deployed");
    let far = stored("far", "far/old", "deployed");
    let own = bare.owned_by("ui/old");
    let tools = own.label("argocd.argoproj.io/instance", "web");
    for (case, cache, old, new, expected) in [
        ("from the object's own namespace", &near, &own, &taken, Some("ui/old")),
        ("from another namespace", &far, &bare.owned_by("far/old"), &taken, Some("far/old")),
        ("from Flux", &stored("apps", "ui/old", "deployed"), &by_flux, &taken, Some("ui/old@apps")),
        ("from a release that is gone", &vec![], &own, &taken, None),
        ("to a tool", &near, &own, &tools, Some("ui/old")),
        ("a chart's own labels", &stored("ui", "ui/old", "pending-upgrade"), &own, &tools, None),
        ("dropped while it matters", &far, &noted, &taken, Some("far/old")),
        ("with kept history", &stored("far", "far/old", "uninstalled"), &noted, &noted, Some("far/old")),
        ("once it is gone", &vec![], &noted, &noted, None),
        ("taken back", &far, &noted, &noted.owned_by("far/old"), None),
    ] {
        let (stored, _) = mutated(&app(&[], cache), new, Some(old));
        assert_eq!(stored["metadata"]["annotations"][FORMER_OWNERS].as_str(), expected, "{case}");
    }
}

fn custom(api_version: &str, kind: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "ui", "name": "db"}})
}

#[test]
fn for_data_any_record_that_is_removing_it_counts_and_only_delays_a_person() {
    let widget = custom("example.test/v1", "Widget");
    let mut finalized = widget.clone();
    finalized["metadata"]["finalizers"] = json!(["example.test/cleanup"]);
    let mut owned_claim = claim_in("ui");
    owned_claim["metadata"]["ownerReferences"] = json!([{}]);
    let declared =
        policy(json!({"dataKinds": [{"group": "example.test", "kind": "Widget", "holdsData": true}]}));
    for (case, object, more, is_data) in [
        ("a claim", claim_in("ui"), vec![], true),
        ("a database", custom("postgresql.cnpg.io/v1", "Cluster"), vec![], true),
        ("a monitor", custom("monitoring.coreos.com/v1", "ServiceMonitor"), vec![owned_claim.clone()], false),
        ("an unknown kind", widget.clone(), vec![claim_in("ui")], false),
        ("with a finalizer", finalized, vec![], true),
        ("beside a claim that has an owner", widget.clone(), vec![owned_claim], true),
        ("by a policy", widget, vec![declared], true),
    ] {
        let untrusted = record_started(&ago(5 * 3600), "far", "far/old", 1, "uninstalling", &[&object]);
        let message = |records: &[Value]| {
            let app = app(&["--common-kinds=PersistentVolumeClaim"], &[&more, records].concat());
            review(&app, Route::Validate, None, Some(&object.owned_by("ui/new")))["status"]["message"].take()
        };
        let refusal = message(std::slice::from_ref(&untrusted)).to_string();
        assert_eq!(refusal.contains("it belongs to release ui/new"), is_data, "{case}: {refusal}");

        let forged = record("far", "far/keeper", 1, "deployed", &[&object]);
        let [before, own] =
            ["deployed", "uninstalling"].map(|status| record("ui", "ui/new", 1, status, &[&object]));
        assert_eq!(
            message(&[untrusted, forged, before, own]),
            Value::Null,
            "{case}: the owner's own uninstall"
        );
    }
}

#[test]
fn for_data_a_failed_revision_and_the_original_of_a_restored_record_count() {
    let data = claim_in("ui");
    let map = config_map("ui", "a");
    let stored = |storage, release, status| record(storage, release, 1, status, &[&data, &map]);
    let leaving =
        |storage| [stored(storage, "ui/web", "deployed"), stored(storage, "ui/web", "uninstalling")];
    for (case, storage, other, for_data, for_others) in [
        ("a failed install", "ui", stored("ui", "ui/other", "failed"), "deployed by release ui/other", ""),
        ("a copy", "copy", stored("ui", "ui/web", "deployed"), "records in namespace ui", ""),
        ("a trusted copy", "flux-system", stored("ui", "ui/web", "deployed"), "namespace ui", "namespace ui"),
        ("the original", "ui", stored("copy", "ui/web", "deployed"), "", ""),
    ] {
        let cache = [&leaving(storage)[..], &[other]].concat();
        assert_refusal(case, &cache, &data.owned_by("ui/web"), for_data);
        assert_refusal(case, &cache, &map.owned_by("ui/web"), for_others);
    }
}

#[test]
fn the_guard_covers_kube_system_unless_that_is_labelled_and_no_other_excluded_namespace() {
    let ignored = cluster_scoped("v1", "Namespace", "kube-system").label(IGNORE, "true");
    for (namespace, more, expected) in
        [("kube-system", None, "deny: delete-guard"), ("kube-system", Some(ignored), ""), ("other", None, "")]
    {
        let map = config_map(namespace, "a");
        let leaving = record(namespace, &format!("{namespace}/old"), 1, "uninstalling", &[&map]);
        let cache = Vec::from_iter(more.into_iter().chain([leaving]));
        let taken = map.owned_by(&format!("{namespace}/new"));
        assert_eq!(
            verdict(&["--exclude-namespaces=kube-system,other"], &cache, None, Some(&taken)),
            expected
        );
    }
}
