use serde_json::{Value, json};

use super::conflicts::verdict;
use crate::{model::names::*, testing::*};

const REFUSED: &str = "deny: delete-guard";
const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";

pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// A Kustomization that lists ConfigMap `ui/a`, with `patch` merged into it.
pub fn kustomization(patch: Value) -> Value {
    let object = json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization",
        "metadata": {"namespace": "flux", "name": "apps"},
        "spec": {}, "status": {"inventory": {"entries": [{"id": "ui_a__ConfigMap"}]}},
    });
    merged(object, patch)
}

fn application(patch: Value) -> Value {
    let object = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
        "metadata": {"namespace": "argocd", "name": "web"},
        "spec": {"destination": {"name": "in-cluster"}},
        "status": {"resources": [{"kind": "ConfigMap", "namespace": "ui", "name": "a"}]},
    });
    merged(object, patch)
}

pub fn by_flux(object: &Value) -> Value {
    object
        .label("kustomize.toolkit.fluxcd.io/name", "apps")
        .label("kustomize.toolkit.fluxcd.io/namespace", "flux")
}

pub fn progressing(types: &[&str]) -> Value {
    Value::from_iter(types.iter().map(|name| json!({"type": name, "reason": "Progressing"})))
}

#[test]
fn an_uninstall_spares_what_has_a_tools_mark_and_is_in_its_list() {
    let bare = config_map("ui", "a");
    let own = bare.owned_by("ui/old");
    let flux = by_flux(&own);
    let labelled = own.label("app.kubernetes.io/instance", "web");
    let tracked = |id| own.annotate(TRACKING_ID, id);
    let argo = tracked("web:/ConfigMap:ui/a");
    let unlisted =
        |types| kustomization(json!({"status": {"inventory": null, "conditions": progressing(types)}}));
    let with = |field: &str| {
        application(
            json!({"status": {"resources": [{"kind": "ConfigMap", "namespace": "ui", "name": "a", field: true}]}}),
        )
    };
    let remote = application(json!({"spec": {"destination": {"name": "spoke"}}}));
    for (case, tool, object, expected) in [
        ("Flux", kustomization(json!({})), &flux, REFUSED),
        ("suspended", kustomization(json!({"spec": {"suspend": true}})), &flux, REFUSED),
        ("no mark", kustomization(json!({})), &own, ""),
        ("not listed", unlisted(&[]), &flux, ""),
        ("not listed yet", unlisted(&["Reconciling"]), &flux, REFUSED),
        ("waiting for health", unlisted(&["Reconciling", "Healthy"]), &flux, ""),
        ("another cluster's", kustomization(json!({"spec": {"kubeConfig": {}}})), &flux, ""),
        ("being deleted", kustomization(json!({"metadata": {"deletionTimestamp": ago(1)}})), &flux, ""),
        ("an odd status", kustomization(json!({"status": {"inventory": 1}})), &flux, ""),
        ("Argo CD", application(json!({})), &argo, REFUSED),
        ("in any namespace", application(json!({})), &tracked("argocd_web:/ConfigMap:ui/a"), REFUSED),
        ("in another namespace", application(json!({})), &tracked("team_web:/ConfigMap:ui/a"), ""),
        ("a copied mark", application(json!({})), &tracked("web:/ConfigMap:other/a"), ""),
        ("tracked by label", application(json!({})), &labelled, REFUSED),
        ("the same chart elsewhere", remote.clone(), &labelled, ""),
        ("this cluster by another name", remote, &argo, REFUSED),
        ("gone from Git", with("requiresPruning"), &argo, ""),
        ("a hook", with("hook"), &argo, ""),
        ("out of sight", config_map("ui", "b"), &argo, ""),
    ] {
        let cache = [tool, record("ui", "ui/old", 1, "uninstalling", &[&bare])];
        assert_eq!(verdict(&[], &cache, None, Some(object)), expected, "{case}");
    }
    let forged = [kustomization(json!({})), record("far", "far/old", 1, "uninstalling", &[&bare])];
    assert_eq!(verdict(&[], &forged, None, Some(&flux)), "", "an untrusted record holds up nobody");
}

#[test]
fn a_prune_is_refused_unless_the_release_is_stale() {
    let bare = config_map("ui", "a");
    // Seconds since the object was created, and since Flux last changed it. The release is 1,000 s old.
    let object = |created, applied| {
        let managers =
            json!([{"manager": "kustomize-controller", "operation": "Apply", "time": ago(applied)}]);
        merged(
            by_flux(&bare.owned_by("ui/web")).aged(created),
            json!({"metadata": {"managedFields": managers}}),
        )
    };
    let working = kustomization(json!({"status": {"conditions": progressing(&["Reconciling"])}}));
    let deleted = kustomization(json!({"metadata": {"deletionTimestamp": ago(1)}}));
    let under_flux = |suspend| helm_release("ui", "web", json!({"suspend": suspend}));
    let taken = object(2000, 2000);
    let stale = object(1000, 10);
    for (case, cache, object, expected) in [
        ("taken from Flux", vec![working.clone()], &taken, REFUSED),
        ("and written by Flux since", vec![working.clone()], &object(2000, 10), REFUSED),
        ("with no times", vec![working.clone()], &by_flux(&bare.owned_by("ui/web")), REFUSED),
        ("the Kustomization is deleted", vec![deleted], &taken, REFUSED),
        ("a person", vec![kustomization(json!({}))], &taken, ""),
        ("Flux would spare it", vec![working.clone()], &taken.annotate(FLUX_PRUNE, "disabled"), ""),
        ("opted out", vec![working.clone()], &taken.annotate(IGNORE, "true"), ""),
        ("Flux's own", vec![working.clone()], &by_flux(&bare), ""),
        ("stale", vec![working.clone()], &stale, ""),
        ("suspended", vec![working.clone(), under_flux(true)], &stale, ""),
        ("a HelmRelease is never stale", vec![working.clone(), under_flux(false)], &stale, REFUSED),
        (
            "nor is a declared claim",
            vec![working, policy(json!({"claims": [claim(&bare, "ui/web")]}))],
            &stale,
            REFUSED,
        ),
    ] {
        let cache =
            [cache, vec![record_started(&ago(1000), "ui", "ui/web", 1, "deployed", &[&bare])]].concat();
        assert_eq!(verdict(&[], &cache, None, Some(object)), expected, "{case}");
    }
}

#[test]
fn a_record_puts_no_keys_on_what_a_tool_lists() {
    let bare = config_map("ui", "a");
    let labelled = bare.label("app.kubernetes.io/instance", "web");
    let listing = record("ui", "ui/old", 1, "deployed", &[&bare]);
    let declared = policy(json!({"claims": [claim(&bare, "ui/old")]}));
    for (cache, has_keys) in [
        (vec![listing.clone()], true),
        (vec![listing.clone(), application(json!({}))], false),
        (vec![listing, application(json!({})), declared], true),
    ] {
        for old in [None, Some(&labelled.owned_by("ui/old"))] {
            let (stored, _) = mutated(&app(&[], &cache), &labelled, old);
            assert_eq!(facts(&stored).owner().is_some(), has_keys, "{cache:?} over {old:?}");
        }
    }
}

#[test]
fn argo_cds_mark_against_pruning_keeps_the_other_options() {
    let old = config_map("ui", "a").annotate(TRACKING_ID, "web:/ConfigMap:ui/a");
    let old = old.annotate(ARGO_SYNC_OPTIONS, "Replace=true, Prune=confirm");
    let (stored, _) = mutated(&app(&[], &[application(json!({}))]), &old.owned_by("ui/new"), Some(&old));
    assert_eq!(stored["metadata"]["annotations"][ARGO_SYNC_OPTIONS], "Replace=true,Prune=false,Delete=false");
}

#[test]
fn a_chart_may_ship_a_tools_labels_on_a_declared_object() {
    let own = config_map("ui", "a").owned_by("ui/web");
    for (status, expected) in [("deployed", "deny: takeover"), ("pending-upgrade", "")] {
        let cache =
            [policy(json!({"claims": [claim(&own, "ui/web")]})), record("ui", "ui/web", 1, status, &[&own])];
        assert_eq!(verdict(&[], &cache, Some(&by_flux(&own)), Some(&own)), expected);
    }
}

#[test]
fn one_namespaces_inventories_cannot_fill_the_cache() {
    let id = format!("ui_{}__ConfigMap", "a".repeat(20 << 20));
    let large = |namespace: &str, name: &str| {
        kustomization(
            json!({"metadata": {"namespace": namespace, "name": name}, "status": {"inventory": {"entries": [{"id": id}]}}}),
        )
    };
    let tools = [large("tenant", "a"), large("tenant", "a"), large("tenant", "b"), large("other", "a")];
    let app = app(&[], &tools);
    let kept = Vec::from_iter(app.cache.read().objects.inventories().map(|(key, _)| key.to_string()));
    assert_eq!(kept, ["Kustomization other/a", "Kustomization tenant/a"]);
}

fn written_by(manager: &str, annotation: &str, object: &Value) -> Value {
    let fields = json!({"f:metadata": {"f:annotations": {format!("f:{annotation}"): {}}}});
    let managers = json!([{"manager": manager, "operation": "Apply", "fieldsV1": fields}]);
    merged(object.clone(), json!({"metadata": {"managedFields": managers}}))
}

#[test]
fn our_mark_against_pruning_ends_with_the_release_and_no_other_mark_does() {
    let bare = config_map("ui", "a");
    let release = |status| record("ui", "ui/web", 1, status, &[&bare]);
    let argo = bare
        .annotate(TRACKING_ID, "web:/ConfigMap:ui/a")
        .annotate(ARGO_SYNC_OPTIONS, "Prune=confirm")
        .annotate(ARGO_COMPARE_OPTIONS, "ServerSideDiff=true");
    for (tool, before) in [(kustomization(json!({})), by_flux(&bare)), (application(json!({})), argo)] {
        let write = |records: &[Value], new: &Value, old: &Value| {
            mutated(&app(&[], &[records, std::slice::from_ref(&tool)].concat()), new, Some(old)).0
        };
        let unmarked = before.owned_by("ui/web");
        let marked = write(&[release("pending-install")], &unmarked, &before);
        assert_ne!(marked, unmarked);
        assert_eq!(write(&[release("deployed")], &marked, &marked), marked);
        assert_eq!(write(&[], &marked, &marked), unmarked, "the release is gone");
        assert_eq!(
            write(&[release("pending-install")], &unmarked, &unmarked),
            marked,
            "it is installed again"
        );
        assert_eq!(write(&[release("deployed")], &unmarked, &unmarked), unmarked, "it is stale");

        let adopted = write(&[], &unmarked, &before);
        assert_eq!(write(&[], &adopted, &adopted), adopted, "it is not installed yet");
        assert_eq!(write(&[release("deployed")], &adopted, &adopted), marked);

        let dropped_from_git = app(&[], &[merged(tool.clone(), json!({"status": null}))]);
        assert_eq!(mutated(&dropped_from_git, &marked, Some(&marked)).0, marked);
    }

    let flux = by_flux(&bare);
    let installing = app(&[], &[kustomization(json!({})), release("pending-install")]);
    let gone = app(&[], &[kustomization(json!({}))]);
    let users = flux.annotate(FLUX_PRUNE, "disabled");
    let set_before = mutated(&installing, &users.owned_by("ui/web"), Some(&users)).0;
    let marked = mutated(&installing, &flux.owned_by("ui/web"), Some(&flux)).0;
    let set_since = written_by("kustomize-controller", FLUX_PRUNE, &marked);
    for object in [set_before, set_since] {
        let annotations = mutated(&gone, &object, Some(&object)).0["metadata"]["annotations"].take();
        assert!(annotations[FLUX_PRUNE] == "disabled" && annotations[PRUNE_MARK].is_null(), "{annotations}");
    }
}

#[test]
fn the_opt_out_of_disown_ends_with_a_new_owner_and_a_users_does_not() {
    let bare = config_map("ui", "a");
    let disowned = bare.annotate(IGNORE, DISOWNED);
    let ignored = bare.annotate(IGNORE, "true");
    let app = app(&[], &[kustomization(json!({})), policy(json!({"claims": [claim(&bare, "ui/old")]}))]);
    for (case, old, new, expected) in [
        ("an edit", &disowned, disowned.label("a", "b"), Some(DISOWNED)),
        ("a release", &disowned, disowned.owned_by("ui/new"), None),
        ("a tool", &disowned, by_flux(&disowned), None),
        ("a user's", &ignored, ignored.owned_by("ui/new"), Some("true")),
    ] {
        let (stored, _) = mutated(&app, &new, Some(old));
        assert_eq!(stored["metadata"]["annotations"][IGNORE].as_str(), expected, "{case}");
        assert!(facts(&stored).same_owner_keys(&facts(&new)), "{case}");
    }
    // The new owner came in an outage, so the annotation is still there.
    let leaving = [record("ui", "ui/old", 1, "uninstalling", &[&bare])];
    assert_eq!(verdict(&[], &leaving, None, Some(&disowned.owned_by("ui/new"))), REFUSED);
}

#[test]
fn only_a_tool_that_exists_gets_past_the_recorded_claim_on_an_issuer_and_it_is_warned() {
    let bare = issuer("ca");
    let own = bare.owned_by("pki/ca");
    let release = record("flux-system", "pki/ca", 1, "deployed", &[&bare]);
    let tracked = |object: &Value| object.annotate(TRACKING_ID, "web:cert-manager.io/ClusterIssuer:x/ca");
    let by_argo = |object: &Value| written_by("argocd-controller", TRACKING_ID, object);
    let labelled = own.label("app.kubernetes.io/instance", "web");
    let tools = [kustomization(json!({})), application(json!({}))];
    let denied = "deny: claimed-issuer";
    let warned = "warn: takeover";
    for (case, tools, new, old, expected) in [
        ("no such Kustomization", &[][..], by_flux(&bare), None, denied),
        ("a Kustomization", &tools, by_flux(&bare), None, warned),
        ("no such Application", &[], tracked(&bare), None, denied),
        ("an Application elsewhere", &[], by_argo(&tracked(&bare)), None, warned),
        ("an Application overwrites it", &tools, tracked(&own), Some(&own), warned),
        ("one that tracks by label", &tools, by_argo(&labelled), Some(&own), warned),
        ("a chart's own label", &tools, labelled.clone(), Some(&own), ""),
        ("a handover", &tools, tracked(&own), Some(&own.annotate(TRANSFER_TO, "argocd/web")), ""),
    ] {
        let cache = [tools, std::slice::from_ref(&release)].concat();
        assert_eq!(verdict(&[], &cache, Some(&new), old), expected, "{case}");
    }
}
