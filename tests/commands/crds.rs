//! A chart whose `crds/` have moved on, which Helm never upgrades.

use serde_json::{Value, json};

use crate::{advice::message, common::*, place::*, support::*};

const PLAN: &str = "titledeed plan upgrade web ./chart";
const UPGRADE: &str = "helm upgrade web ./chart";

fn version(name: &str, fields: &[&str]) -> Value {
    let fields: Value = fields.iter().map(|field| (*field, json!({"type": "string"}))).collect();
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    json!({"name": name, "served": true, "storage": false, "schema": {"openAPIV3Schema": schema}})
}

/// The last version is the one that is stored.
fn defining(at: &Place, kind: &str, mut versions: Vec<Value>) -> Value {
    versions.last_mut().unwrap()["storage"] = true.into();
    merged(crd(&format!("{}.test/v1", at.ns), kind, "Namespaced"), json!({"spec": {"versions": versions}}))
}

pub fn widgets(at: &Place, fields: &[&str]) -> Value {
    defining(at, "Widget", vec![version("v1", fields)])
}

pub fn widget(at: &Place, version: &str, name: &str, spec: Value) -> Value {
    merged(object(&format!("{}.test/{version}", at.ns), "Widget", &at.ns, name), json!({"spec": spec}))
}

pub fn chart(at: &Place, crds: &[Value], objects: &[Value]) {
    at.chart("chart", objects);
    at.file("chart/crds/all.yaml", stream(crds));
}

/// The CRD is applied by hand first, since Helm 4 does not wait for it to be served.
pub fn install(at: &Place, crd: &Value, objects: &[Value]) {
    at.file("crd.yaml", stream(std::slice::from_ref(crd)));
    at.sh("kubectl apply -f crd.yaml && kubectl wait --for=condition=Established -f crd.yaml").ok();
    at.deploy("web", objects);
}

fn stale(at: &Place) -> String {
    format!("stale-crd widgets.{}.test", at.ns)
}

/// `--fix` must decline, and leave the CRD alone. Returns the finding's message.
#[track_caller]
fn declined(at: &Place) -> String {
    let generation = || at.get(&widgets(at, &[])).ok()["metadata"]["generation"].take();
    let (before, report) = (generation(), at.report(&format!("{PLAN} --fix --yes"), 1));
    assert_eq!(generation(), before);
    message(&report, "stale-crd")
}

#[test]
fn a_new_field_fails_or_is_lost_until_fix_applies_the_crd_and_undo_takes_it_back() {
    with_each_helm("new-field", |at| {
        let (old, new) = (widgets(at, &["size", "legacy"]), widgets(at, &["size", "colour"]));
        let next = widget(at, "v1", "a", json!({"size": "1", "colour": "red"}));
        install(at, &old, &[widget(at, "v1", "a", json!({"size": "1", "legacy": "the chart's own"}))]);
        let before = at.get(&old).ok();
        chart(at, &[new], std::slice::from_ref(&next));

        let report = at.report(PLAN, 1);

        assert_eq!((findings(&report), &report["succeeds"]), (vec![stale(at)], &json!(at.helm == Helm::V3)));
        assert!(message(&report, "stale-crd").contains("spec.colour"), "{report:#}");
        assert_eq!(findings(&crate::verdicts::check(at, "", 1)), [stale(at)]);
        exits(&at.sh(&format!("{PLAN} --accept stale-crd")), (at.helm == Helm::V4).into());
        says(&at.sh(&format!("{PLAN} --fix --yes")), 0, &["Changed 1 object"]);
        let cured = at.get(&old).ok();
        assert!(owner(&cured).is_none() && !managers(&cured).contains(&"titledeed"), "{cured:#}");

        at.sh("titledeed undo --yes").ok();
        let undone = at.get(&old).ok();
        assert_eq!((&undone["spec"], managers(&undone)), (&before["spec"], managers(&before)));

        at.sh(&format!("{PLAN} --fix --yes && {PLAN} && {UPGRADE}")).ok();
        assert_eq!(at.get(&next).ok()["spec"], next["spec"]);
        says(&at.sh("titledeed undo --yes"), 1, &["has reached revision 2", "drops spec.colour"]);
    });
}

#[test]
fn without_the_cure_helm_does_what_was_foreseen() {
    with_each_helm("uncured", |at| {
        let next = widget(at, "v1", "a", json!({"size": "2", "colour": "red"}));
        install(at, &widgets(at, &["size"]), &[widget(at, "v1", "a", json!({"size": "1"}))]);
        chart(at, &[widgets(at, &["size", "colour"])], std::slice::from_ref(&next));
        if at.helm == Helm::V4 {
            at.sh(UPGRADE).fails_with("field not declared in schema");
            return;
        }
        at.sh(UPGRADE).ok();
        assert_eq!(at.get(&next).ok()["spec"], json!({"size": "2"}));

        assert!(message(&at.report(PLAN, 1), "stale-crd").contains("deploy once with --force"));
        at.sh(&format!("{PLAN} --fix --yes && {UPGRADE} --force")).ok();
        assert_eq!(at.get(&next).ok()["spec"], next["spec"]);
    });
}

#[test]
fn one_fix_brings_a_new_version_and_a_new_kind_and_mends_the_record() {
    with_each_helm("new-version", |at| {
        let (first, next) =
            (widget(at, "v1", "a", json!({"size": "1"})), widget(at, "v2", "a", json!({"size": "2"})));
        install(at, &widgets(at, &["size"]), std::slice::from_ref(&first));
        let (uid, before) = (at.uid(&first), at.get(&widgets(at, &[])).ok());
        let retired = merged(version("v1", &["size"]), json!({"served": false}));
        let [gadgets, unused] = ["Gadget", "Spare"].map(|kind| defining(at, kind, vec![version("v1", &[])]));
        let gadget = object(&format!("{}.test/v1", at.ns), "Gadget", &at.ns, "b");
        let crds = [
            defining(at, "Widget", vec![retired, version("v2", &["size"])]),
            gadgets.clone(),
            unused.clone(),
        ];
        chart(at, &crds, &[next.clone(), gadget.clone()]);

        let report = at.report(PLAN, 1);

        let expected = ["kind-not-served a".into(), stale(at).replace("widgets", "gadgets"), stale(at)];
        assert_eq!(findings(&report), expected);
        assert!(report["notes"].to_string().contains("that are safe: spares"), "{report:#}");
        at.sh(UPGRADE).fails_with("no matches for kind");

        at.sh(&format!("{PLAN} --fix --yes && titledeed undo --yes")).ok();
        let undone = at.get(&widgets(at, &[])).ok();
        assert_eq!((&undone["spec"], &undone["status"]), (&before["spec"], &before["status"]));
        eventually("the new CRD is gone", || !at.exists(&gadgets));
        eventually("the plan is as before", || {
            at.sh(&format!("{PLAN} -o json")).stdout.contains("is new in crds/")
        });

        at.sh(&format!("{PLAN} --fix --yes && {PLAN} && {UPGRADE}")).ok();
        assert!(at.uid(&next) == uid && at.exists(&gadget) && at.exists(&unused));
    });
}

#[test]
fn fix_declines_where_a_stored_version_or_field_or_anothers_deploy_would_be_lost() {
    with_each_helm("unsafe-crd", |at| {
        let old = widgets(at, &["size", "legacy"]);
        install(at, &old, &[widget(at, "v1", "a", json!({"size": "1"}))]);
        let (next, v2) = (widget(at, "v2", "a", json!({"size": "1"})), version("v2", &["size"]));
        let with = |versions| chart(at, &[defining(at, "Widget", versions)], std::slice::from_ref(&next));

        with(vec![v2.clone()]);
        assert!(declined(at).contains("lacks v1, at which objects may be stored"));

        let theirs = widget(at, "v1", "theirs", json!({"legacy": SECRET_VALUE}));
        at.create(&theirs).ok();
        with(vec![version("v1", &["size", "legacy"]), v2.clone()]);
        assert!(declined(at).contains(&format!("drops spec.legacy of Widget {}/theirs", at.ns)));
        at.delete(&theirs).ok();

        at.deploy("other", &[widget(at, "v1", "others", json!({"size": "1"}))]);
        with(vec![merged(version("v1", &["size"]), json!({"served": false})), v2.clone()]);
        assert!(declined(at).contains("at which another deploys Widget"));

        let crd = defining(at, "Widget", vec![version("v1", &["size"]), v2]);
        chart(at, &[merged(crd.clone(), json!({"spec": {"scope": "Cluster"}}))], std::slice::from_ref(&next));
        assert!(declined(at).contains("invalid at spec.scope"));

        let client = json!({"url": format!("https://127.0.0.1:{}", free_port())});
        let webhook = json!({"clientConfig": client, "conversionReviewVersions": ["v1"]});
        let converted = json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}});
        chart(at, &[merged(crd.clone(), converted)], std::slice::from_ref(&next));
        assert!(declined(at).contains("would depend on a conversion webhook"));

        chart(at, std::slice::from_ref(&crd), std::slice::from_ref(&next));
        let flux_marks = |value: Option<&str>| {
            let labels = json!({
                "kustomize.toolkit.fluxcd.io/name": value,
                "kustomize.toolkit.fluxcd.io/namespace": value,
            });
            at.patch(&old, json!({"metadata": {"labels": labels}})).ok();
        };
        flux_marks(Some("crds"));
        assert!(declined(at).contains("has the marks of a Flux Kustomization"));
        flux_marks(None);

        at.chart("crds", &[old]);
        at.sh("helm install crds ./crds --take-ownership").ok();
        chart(at, &[crd], std::slice::from_ref(&next));
        assert!(declined(at).contains(&format!("belongs to release {}", at.release("crds"))));
    });
}

#[test]
fn a_new_field_at_a_new_version_stops_a_server_side_apply_and_the_advice_gets_past_it() {
    // Helm itself wrote at v1, or the release is at v2 already and someone else did.
    for first in ["v1", "v2"] {
        let at = &Place::shared(Helm::V4, &format!("unconvertible-{first}"));
        let with = |v2: &[&str]| defining(at, "Widget", vec![version("v1", &["size"]), version("v2", v2)]);
        install(at, &with(&["size"]), &[widget(at, first, "a", json!({"size": "1"}))]);
        if first == "v2" {
            let label = json!({"metadata": {"labels": {"seen": "yes"}}});
            at.manager("operator").patch(&widget(at, "v1", "a", json!({})), label).ok();
        }
        let next = widget(at, "v2", "a", json!({"size": "1", "colour": "red"}));
        chart(at, &[with(&["size", "colour"])], std::slice::from_ref(&next));
        let is_foreseen = |line: &str| {
            let report = at.report(line, 1);
            assert!(message(&report, "rejected").contains("--server-side=false"), "{report:#}");
        };

        is_foreseen(&format!("{PLAN} --fix --yes"));
        at.sh(&format!("{PLAN} --server-side=false --fix --yes")).ok();
        eventually("the new field is served", || !at.sh(PLAN).text().contains("wrong type"));
        is_foreseen(PLAN);
        at.sh(UPGRADE).fails_with("failed to convert");

        at.sh(&format!("{PLAN} --server-side=false && {UPGRADE} --server-side=false")).ok();
        assert_eq!(at.get(&next).ok()["spec"], next["spec"]);
        at.sh(&format!("{PLAN} && {UPGRADE}")).ok();
    }
}

#[test]
fn undo_leaves_a_crd_that_others_have_come_to_rely_on() {
    let at = &Place::shared(Helm::V4, "crd-in-use");
    install(at, &widgets(at, &["size"]), &[]);
    let both = defining(at, "Widget", vec![version("v1", &["size"]), version("v2", &["size"])]);
    let gadgets = defining(at, "Gadget", vec![version("v1", &[])]);
    let gadget = object(&format!("{}.test/v1", at.ns), "Gadget", &at.ns, "a");
    let stored_at_v2 = widget(at, "v2", "a", json!({"size": "1"}));
    chart(at, &[both.clone(), gadgets.clone()], &[stored_at_v2.clone(), gadget.clone()]);
    at.sh(&format!("{PLAN} --fix --yes")).ok();
    let refused = |why| {
        let specs = || [&both, &gadgets].map(|crd| at.get(crd).ok()["spec"].take());
        let before = specs();
        says(&at.sh("titledeed undo --yes"), 1, &[why]);
        assert_eq!(specs(), before);
    };

    at.create(&gadget).ok();
    refused("has got objects since");
    at.delete(&gadget).ok();

    at.patch(&gadgets, owned_by(json!({}), &at.release("crds"))).ok();
    refused("has got an owner since");

    at.create(&stored_at_v2).ok();
    refused("may have objects stored at v2");

    let grown = defining(at, "Widget", vec![version("v1", &["size"]), version("v2", &["size", "colour"])]);
    at.patch(&both, json!({"spec": grown["spec"]})).ok();
    refused("has been changed since");
}

#[test]
fn a_rule_that_the_new_crd_changes_is_told_from_one_that_it_keeps() {
    with_each_helm("new-rule", |at| {
        let ruled = |size: &str| {
            let mut crd = widgets(at, &["size", "name", "mode"]);
            let fields =
                crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties");
            let rules =
                json!({"size": {"pattern": size}, "name": {"maxLength": 3}, "mode": {"enum": [size]}});
            json_patch::merge(fields.unwrap(), &rules);
            crd
        };
        install(at, &ruled("^1$"), &[widget(at, "v1", "a", json!({"size": "1"}))]);
        let with = |spec| chart(at, &[ruled("^2$")], &[widget(at, "v1", "a", spec)]);

        with(json!({"size": "1", "name": "too long"}));
        assert_eq!(findings(&at.report(PLAN, 1)), ["rejected a"]);
        with(json!({"size": "2", "mode": "^1$"}));
        assert_eq!(findings(&at.report(&format!("{PLAN} --fix --yes"), 1)), ["rejected a".into(), stale(at)]);
        with(json!({"size": "2"}));
        assert_eq!(findings(&at.report(PLAN, 1)), [stale(at)]);
        at.sh(UPGRADE).fails_with("should match");
        at.sh(&format!("{PLAN} --fix --yes && {PLAN} && {UPGRADE}")).ok();
    });
}

#[test]
fn fix_lets_an_install_go_over_a_crd_that_was_applied_by_hand() {
    with_each_helm("by-hand", |at| {
        install(at, &widgets(at, &["size"]), &[]);
        // The API server does not store this `false`, so an apply always sees a change.
        let mut new = widgets(at, &["size", "colour"]);
        new["spec"]["versions"][0]["deprecated"] = false.into();
        let next = widget(at, "v1", "a", json!({"colour": "red"}));
        chart(at, &[new], std::slice::from_ref(&next));
        let plan = "titledeed plan install fresh ./chart";

        let code = if at.helm == Helm::V3 { "stale-crd" } else { "field-conflict" };
        assert_eq!(findings(&at.report(plan, 1)), [stale(at).replace("stale-crd", code)]);

        at.sh(&format!("{plan} --fix --yes && {plan} && helm install fresh ./chart")).ok();
        assert_eq!(at.get(&next).ok()["spec"], next["spec"]);
    });
}

#[test]
fn a_crd_among_the_templates_is_judged_and_never_adopted_from_under_another_release() {
    with_each_helm("own-crd", |at| {
        let crd = widgets(at, &["size"]);
        install(at, &crd, &[widget(at, "v1", "a", json!({"size": "1"}))]);
        at.chart("chart", std::slice::from_ref(&crd));

        let advice = message(&at.report("titledeed plan install operator ./chart --fix --yes", 1), "unowned");

        assert!(advice.contains(&format!("release {} has objects", at.release("web"))), "{advice}");
        assert_eq!(at.owner_of(&crd), "");
        at.sh(&format!("{} --yes && helm install operator ./chart", crate::advice::last_command(&advice)))
            .ok();

        at.chart("chart", &[defining(at, "Widget", vec![version("v2", &["size"])])]);
        let report = at.report("titledeed plan upgrade operator ./chart", 1);
        assert!(message(&report, "rejected").contains("objects may be stored"), "{report:#}");
        at.sh("helm upgrade operator ./chart").fails_with("status.storedVersions");

        at.chart("chart", &[widgets(at, &["colour"])]);
        let report = at.report("titledeed plan upgrade operator ./chart", 1);
        assert!(message(&report, "crd-drops-fields").contains("drops spec.size of Widget"), "{report:#}");
        at.sh("helm upgrade operator ./chart").ok();
        eventually("the field is gone", || {
            at.get(&widget(at, "v1", "a", json!({}))).ok()["spec"] == json!({})
        });
    });
}

#[test]
fn under_flux_the_helm_releases_policy_decides_whether_a_crd_is_stale() {
    let at = &Place::shared(Helm::V4, "crd-policy");
    install(at, &widgets(at, &["size"]), &[widget(at, "v1", "a", json!({"size": "1"}))]);
    chart(at, &[widgets(at, &["size", "colour"])], &[widget(at, "v1", "a", json!({"colour": "red"}))]);
    let check = |policy: Option<&str>, code| {
        at.apply(&merged(helm_release(&at.ns, "web"), json!({"spec": {"upgrade": {"crds": policy}}}))).ok();
        crate::verdicts::check(at, "", code)
    };

    for (policy, way_out) in [
        (None, "`plan --fix` applies"),
        (Some("Create"), "`plan --fix` applies"),
        (Some("Skip"), "`crds: Skip`"),
    ] {
        let report = check(policy, 1);
        assert!(message(&report, "stale-crd").contains(way_out), "{policy:?}: {report:#}");
    }
    assert_eq!(check(Some("CreateReplace"), 0)["findings"], json!([]));
    let by_hand = at.report(&format!("{PLAN} --skip-crds"), 1);
    assert!(message(&by_hand, "stale-crd").contains("--skip-crds"), "{by_hand:#}");
}

#[test]
fn a_user_with_no_right_to_crds_can_still_plan_an_upgrade() {
    let at = Place::shared(Helm::V4, "crd-tenant");
    at.deploy("web", &[config_map("", "a")]);
    chart(&at, &[widgets(&at, &[])], &[config_map("", "a")]);
    let kubeconfig = confined(&at, &at.ns, "tenant", &["get", "list", "create", "update", "patch", "delete"]);
    says(&at.sh(&format!("{PLAN} -n {} --kubeconfig {kubeconfig}", at.ns)), 0, &["crds/ were not compared"]);
}

#[test]
fn fix_declines_for_a_user_who_cannot_see_what_the_crd_would_drop() {
    let at = &Place::shared(Helm::V4, "crd-blind");
    install(at, &widgets(at, &["size", "legacy"]), &[]);
    chart(at, &[widgets(at, &["size", "colour"])], &[widget(at, "v1", "a", json!({"colour": "red"}))]);
    let kubeconfig = confined(at, &at.ns, "tenant", &["*"]);
    // Every right in its namespace, and elsewhere only to CRDs.
    for grant in [
        "clusterrole crd-blind --verb='*' --resource=customresourcedefinitions",
        "rolebinding all --clusterrole=cluster-admin --serviceaccount=crd-blind:tenant",
        "clusterrolebinding crd-blind --clusterrole=crd-blind --serviceaccount=crd-blind:tenant",
    ] {
        at.sh(&format!("kubectl create {grant}")).ok();
    }
    let tenant = format!("-n {} --kubeconfig {kubeconfig}", at.ns);
    for right in ["update crds", "get widgets.crd-blind.test"] {
        eventually(right, || at.sh(&format!("kubectl auth can-i {right} {tenant}")).succeeded());
    }

    let report = at.report(&format!("{PLAN} {tenant} --fix --yes"), 1);

    assert!(message(&report, "stale-crd").contains("its objects cannot be read"), "{report:#}");
    assert_eq!(at.get(&widgets(at, &[])).ok()["metadata"]["generation"], 1);
}

#[test]
fn fix_applies_every_crd_that_is_safe_once_it_applies_one() {
    let at = &Place::shared(Helm::V3, "all-crds");
    let other = |kind: &str, field: &str| defining(at, kind, vec![version("v1", &[field])]);
    at.install_crds(&[other("Gadget", "old"), other("Gizmo", "old")]);
    at.create(&merged(widget(at, "v1", "theirs", json!({"old": "1"})), json!({"kind": "Gizmo"}))).ok();
    install(at, &widgets(at, &["size"]), &[]);
    let crds = [
        widgets(at, &["size", "colour"]),
        other("Gadget", "new"),
        other("Gizmo", "new"),
        other("Sprocket", "new"),
    ];
    chart(at, &crds, &[widget(at, "v1", "a", json!({"colour": "red"}))]);

    at.sh(&format!("{PLAN} --fix --yes && {UPGRADE}")).ok();

    let is_applied = crds.map(|crd| at.get(&crd).ok()["spec"]["versions"] == crd["spec"]["versions"]);
    assert_eq!(is_applied, [true, true, false, true], "only the Gizmo would lose a field");
}

#[test]
fn a_version_that_only_managed_fields_still_name_is_mended() {
    let both = |at: &Place| {
        defining(at, "Widget", vec![version("v1alpha1", &["size"]), version("v1", &["size", "colour"])])
    };
    // The version goes either by hand beforehand, or with the CRD that --fix applies.
    for by_hand in [true, false] {
        let at = &Place::shared(Helm::V4, &format!("managers-{by_hand}"));
        install(at, &both(at), &[widget(at, "v1", "a", json!({"size": "1"}))]);
        let labelled = json!({"metadata": {"labels": {"seen": "yes"}}});
        at.manager("operator").patch(&widget(at, "v1alpha1", "a", json!({})), labelled).ok();
        let crd = widgets(at, &["size", "colour", "shape"]);
        let next = widget(at, "v1", "a", json!({"size": "2", "shape": "round"}));
        chart(at, std::slice::from_ref(&crd), std::slice::from_ref(&next));
        if by_hand {
            at.patch(&crd, json!({"spec": crd["spec"]})).ok();
            let apply = || at.dry_run().force().apply(&widget(at, "v1", "a", json!({})));
            eventually("an apply fails", || apply().message().contains("invalid group/version"));
        }

        let report = at.report(PLAN, 1);
        assert!(findings(&report).contains(&"stale-managed-fields a".into()), "{report:#}");
        at.sh(&format!("{PLAN} --fix --yes && {UPGRADE}")).ok();

        let stored = at.get(&next).ok();
        assert!(stored["spec"] == next["spec"] && managers(&stored).contains(&"operator"), "{stored:#}");
    }
}
