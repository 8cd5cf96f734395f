use serde_json::{Value, json};

use crate::{
    model::{names::*, object::Object, patch},
    rules,
    testing::*,
};

fn owner(object: &Value) -> String {
    facts(object).owner().map(|release| release.to_string()).unwrap_or_default()
}

#[test]
fn stamp() {
    let bare = config_map("ui", "a");
    let listed = |storage, release, revision, status| record(storage, release, revision, status, &[&bare]);
    let empty = |revision, status| record("ui", "ui/web", revision, status, &[]);
    let deployed = listed("ui", "ui/web", 1, "deployed");
    let declared = |release| policy(json!({"claims": [claim(&bare, release)]}));
    let gone = vec![deployed.clone(), listed("ui", "ui/web", 1, "uninstalled")];
    let with = |first: &[Value], more: Value| [first, &[more]].concat();
    let argo = bare.annotate("argocd.argoproj.io/tracking-id", "app");
    let mut controlled = bare.clone();
    controlled["metadata"]["ownerReferences"] = json!([{"controller": true}]);

    for (case, cache, object, expected) in [
        ("no claim", vec![], &bare, ""),
        ("declared", vec![declared("x/y")], &bare, "x/y"),
        ("deployed", vec![deployed.clone()], &bare, "ui/web"),
        ("pending", vec![listed("ui", "ui/web", 1, "pending-install")], &bare, ""),
        ("failed", vec![listed("ui", "ui/web", 1, "failed")], &bare, ""),
        (
            "mid-upgrade",
            vec![listed("ui", "ui/web", 1, "superseded"), listed("ui", "ui/web", 2, "pending-upgrade")],
            &bare,
            "ui/web",
        ),
        ("being dropped", vec![deployed.clone(), empty(2, "pending-upgrade")], &bare, ""),
        ("uninstalling, but controlled", vec![listed("ui", "ui/web", 1, "uninstalling")], &controlled, ""),
        ("dropped", vec![listed("ui", "ui/web", 1, "superseded"), empty(2, "deployed")], &bare, ""),
        ("drop failed", vec![deployed.clone(), empty(2, "superseded"), empty(3, "failed")], &bare, "ui/web"),
        ("uninstalling", vec![listed("ui", "ui/web", 1, "uninstalling")], &bare, "ui/web"),
        (
            "never deployed",
            ["failed", "uninstalling"].map(|s| listed("ui", "ui/web", 1, s)).into(),
            &bare,
            "",
        ),
        ("uninstalled long ago", vec![deployed.clone(), listed("ui", "ui/web", 2, "uninstalled")], &bare, ""),
        ("tie", vec![deployed.clone(), declared("ui/other")], &bare, ""),
        ("a failed rival", vec![deployed.clone(), listed("ui", "ui/other", 1, "failed")], &bare, "ui/web"),
        ("untrusted", vec![listed("far", "far/web", 1, "deployed")], &bare, ""),
        ("trusted", vec![listed("flux-system", "far/web", 1, "deployed")], &bare, "far/web"),
        (
            "last seen",
            vec![listed("far", "far/web", 1, "deployed"), bare.owned_by("far/web")],
            &bare,
            "far/web",
        ),
        ("displaced", vec![listed("far", "ui/web", 1, "deployed"), bare.owned_by("ui/web")], &bare, "ui/web"),
        (
            "gives way",
            vec![listed("far", "ui/web", 1, "deployed"), bare.owned_by("ui/web"), empty(1, "deployed")],
            &bare,
            "",
        ),
        ("disagrees", vec![deployed.clone()], &bare.annotate(RELEASE_NAME, "other"), ""),
        ("agrees", vec![deployed.clone()], &bare.annotate(RELEASE_NAME, "web"), "ui/web"),
        ("opted out", vec![deployed.clone()], &bare.annotate(IGNORE, "true"), ""),
        ("hook", vec![deployed.clone()], &bare.annotate("helm.sh/hook", "test"), ""),
        ("the records' label", vec![deployed.clone()], &bare.label("owner", "helm"), "ui/web"),
        ("operator's label", vec![deployed.clone()], &bare.label(MANAGED_BY, "operator"), ""),
        ("operator's label, declared", vec![declared("x/y")], &bare.label(MANAGED_BY, "operator"), "x/y"),
        ("a controller's", vec![deployed.clone()], &controlled, ""),
        ("Argo CD's", vec![deployed.clone()], &argo, ""),
        ("left for Argo CD", vec![deployed.clone()], &argo.label(MANAGED_BY, "argocd"), ""),
        ("remembered", gone.clone(), &bare, "ui/web"),
        ("remembered, but controlled", gone.clone(), &controlled, ""),
        ("remembered, but labelled", gone.clone(), &bare.label(MANAGED_BY, "operator"), ""),
        ("remembered yields", with(&gone, declared("ui/other")), &bare, "ui/other"),
        (
            "remembered yields to an install",
            with(&gone, listed("ui", "ui/other", 1, "pending-install")),
            &bare,
            "",
        ),
        ("back without it", with(&gone, empty(2, "deployed")), &bare, ""),
        ("moved before the uninstall", [&[bare.owned_by("ui/other")], &gone[..]].concat(), &bare, ""),
        (
            "issuer, recorded",
            vec![record("flux-system", "x/y", 1, "deployed", &[&issuer("a")])],
            &issuer("a"),
            "",
        ),
        (
            "issuer, declared",
            vec![policy(json!({"claims": [claim(&issuer("a"), "x/y")]}))],
            &issuer("a"),
            "x/y",
        ),
    ] {
        let (stored, _) = mutated(&app(&[], &cache), object, None);
        assert_eq!(owner(&stored), expected, "{case}");
        assert!(!expected.is_empty() || stored == *object, "{case}");
    }
    assert_eq!(mutated(&app(&["--remember", "0"], &gone), &bare, None).0, bare);
    assert_eq!(mutated(&app(&["--exclude-namespaces", "ui"], &[deployed]), &bare, None).0, bare);
}

#[test]
fn preserve() {
    let bare = config_map("ui", "a");
    let stored = bare.owned_by("ui/web").annotate(RESOURCE_POLICY, "keep");
    let claimed = vec![record("ui", "ui/web", 1, "deployed", &[&bare])];
    let relabelled = stored.label(MANAGED_BY, "operator");
    let flux = relabelled.label("kustomize.toolkit.fluxcd.io/name", "apps");
    for (case, cache, new, restored) in [
        ("all dropped", &vec![], &bare, true),
        ("one emptied", &vec![], &stored.annotate(RELEASE_NAME, ""), true),
        ("only keep dropped", &vec![], &bare.owned_by("ui/web"), false),
        ("moved", &claimed, &bare.owned_by("ui/other").annotate(FORMER_OWNERS, "ui/web"), false),
        (
            "moved namespace",
            &claimed,
            &stored.annotate(RELEASE_NAMESPACE, "other").annotate(FORMER_OWNERS, "ui/web"),
            false,
        ),
        ("opted out", &claimed, &bare.annotate(IGNORE, "true"), false),
        ("relabelled, claimed", &claimed, &relabelled, true),
        ("relabelled, unclaimed", &vec![], &relabelled, false),
        ("relabelled by Flux", &claimed, &flux, false),
    ] {
        assert_eq!(
            mutated(&app(&[], cache), new, Some(&stored)).0,
            *if restored { &stored } else { new },
            "{case}"
        );
    }
}

#[test]
fn half_a_move_gets_the_keys_that_it_dropped() {
    let bare = config_map("ui", "a");
    let (stored, _) =
        mutated(&app(&[], &[]), &bare.annotate(RELEASE_NAME, "other"), Some(&bare.owned_by("ui/web")));
    assert_eq!(owner(&stored), "ui/other");
}

#[test]
fn a_common_kind_is_repaired_unless_a_controller_owns_the_object() {
    let bare = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "ui", "name": "a"}});
    let mut controlled = bare.clone();
    controlled["metadata"]["ownerReferences"] = json!([{"controller": true}]);
    let cache = [record("ui", "ui/web", 1, "deployed", &[&bare])];
    let stored = bare.owned_by("ui/web");
    for old in [None, Some(&stored)] {
        let after = |flags, object| owner(&mutated(&app(flags, &cache), object, old).0);
        assert_eq!(after(&["--common-kinds=Secret"], &bare), "ui/web");
        assert_eq!(after(&["--common-kinds=Secret"], &controlled), "");
        assert_eq!(after(&[], &bare), "");
    }
}

#[test]
fn only_writers_that_do_not_apply_lose_their_fields() {
    let mut bare = config_map("ui", "a");
    bare["metadata"]["managedFields"] = json!([
        {"manager": "operator", "operation": "Update"},
        {"manager": "flux", "operation": "Apply"},
        {"manager": "kubectl-edit", "operation": "Update"},
        {"manager": "operator", "operation": "Update", "subresource": "status"},
        {"manager": "helm", "operation": "Update"},
        {"manager": "fleetagent", "operation": "Update"},
    ]);
    let cache = [policy(json!({"claims": [claim(&bare, "ui/web")]}))];
    let fields = |flags| mutated(&app(flags, &cache), &bare, None).0["metadata"]["managedFields"].take();
    let before = &bare["metadata"]["managedFields"];
    assert_eq!(fields(&[]), json!([before[1], before[3], before[4], before[5]]));
    assert_eq!(fields(&["--audit-rules", "stamp"]), *before);
    assert_eq!(fields(&["--audit-rules", "free-fields"]), *before);
}

#[test]
fn restored_data_never_makes_the_write_invalid_or_crosses_namespaces() {
    let with_data = |data: Value| {
        let mut object = config_map("ui", "a");
        object["data"] = data;
        object
    };
    let shipped = with_data(json!({"a": "x".repeat(1000), "not a key": "x"}));
    let mut declared = claim(&shipped, "far/web");
    declared["restoreData"] = true.into();
    let cache = |storage| {
        let record = record(storage, "far/web", 1, "deployed", &[&shipped]);
        app(&[], &[policy(json!({"claims": [declared]})), record, shipped.owned_by("far/web")])
    };
    let keys = |object: Value| object["data"].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let small = with_data(json!({"b": ""}));
    let full = with_data(json!({"b": "x".repeat((1 << 20) - 500)}));
    // What admission and then backfill make of a new object, and all that they say.
    let restored = |storage, object: &Value| {
        let app = cache(storage);
        let (mut stored, response) = mutated(&app, object, None);
        assert_eq!(stored["data"], object["data"], "admission writes no data");
        let json = stored.to_string();
        let key = key(&stored);
        let facts = facts(&stored);
        let object = Object::parse(json.as_bytes()).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let deadline = tokio::time::Instant::now() + std::time::Duration::from_secs(60);
        let deciding = app
            .source
            .decide(&app.cache, deadline, |view| rules::backfill(view, &key, &facts, Some(&object)));
        let decision = runtime.block_on(deciding);
        json_patch::patch(&mut stored, &patch::build(&object, &facts, decision.edits())).unwrap();
        assert!(stored["metadata"]["annotations"][RESTORE_DATA].is_null());
        let said: Vec<_> = decision.verdicts.iter().map(|verdict| &verdict.message).collect();
        (keys(stored), format!("{} {said:?}", response["warnings"]))
    };
    assert_eq!(restored("ui", &small).0, ["a", "b"]);
    assert_eq!(restored("far", &small).0, ["b"]);
    let mut frozen = small.clone();
    frozen["immutable"] = true.into();
    for (object, reason) in [(&full, "pass 1 MiB"), (&frozen, "no longer be changed")] {
        let (keys, said) = restored("ui", object);
        assert!(keys == ["b"] && said.contains(reason), "{said}");
    }
}
