//! `disableWait` on Flux's real HelmRelease CRD.

use crate::steps::*;

const ANNOTATION: &str = "release.cozystack.io/helm-install-disable-wait";
const NOTE: &str = "titledeed.dev/wait-disabled-by";

fn define(cluster: &Cluster, kind: &str, value: Option<&str>) {
    let definition = object("cozystack.io/v1alpha1", "ApplicationDefinition", "", &kind.to_lowercase());
    let definition = merged(definition, json!({"spec": {"application": {"kind": kind}}}));
    cluster.apply(&value.map_or(definition.clone(), |value| annotated(&definition, ANNOTATION, value))).ok();
}

fn application(kind: &str, name: &str) -> Value {
    let release = labelled(&helm_release("default", name), "apps.cozystack.io/application.kind", kind);
    labelled(&release, "apps.cozystack.io/application.group", "apps.cozystack.io")
}

fn fields(release: &Value) -> [Option<bool>; 2] {
    ["install", "upgrade"].map(|action| release["spec"][action]["disableWait"].as_bool())
}

const OFF: [Option<bool>; 2] = [Some(true); 2];
const UNSET: [Option<bool>; 2] = [None; 2];

fn both(value: bool) -> Value {
    json!({"spec": {"install": {"disableWait": value}, "upgrade": {"disableWait": value}}})
}

#[test]
fn the_definitions_annotation_holds_through_every_write() {
    let cluster = Cluster::start();
    define(&cluster, "VM", Some(" True "));
    let vm = application("VM", "vm");
    cluster.create(&merged(vm.clone(), both(true))).ok();
    assert_eq!(fields(&cluster.replace(&vm).ok()), UNSET, "the harm: a stale writer turns waiting back on");
    cluster.delete(&vm).ok();

    let _titledeed = cluster.titledeed(json!({}));
    for stored in [cluster.create(&vm).ok(), cluster.replace(&vm).ok()] {
        assert_eq!(
            (fields(&stored), &stored["metadata"]["annotations"][NOTE]),
            (OFF, &json!("ApplicationDefinition/vm"))
        );
    }
    assert_eq!(
        fields(&cluster.replace(&merged(vm.clone(), both(false))).warns("overriding disableWait: false")),
        OFF
    );

    define(&cluster, "VM", Some("yes"));
    eventually("the bad value is seen", || !cluster.dry_run().replace(&vm).warnings.is_empty());
    let stored = cluster.replace(&vm).warns("annotation is not true or false");
    assert_eq!(
        (fields(&stored), &stored["metadata"]["annotations"][NOTE]),
        (OFF, &json!("ApplicationDefinition/vm"))
    );
    assert_eq!(fields(&cluster.create(&application("VM", "new")).ok()), UNSET);
}

#[test]
fn existing_releases_follow_their_source_and_others_never_change() {
    let cluster = Cluster::start();
    define(&cluster, "VM", None);
    define(&cluster, "Bucket", None);
    let _titledeed = cluster.titledeed(json!({}));
    let vm = application("VM", "vm");
    let own = merged(application("VM", "a-own"), both(true));
    let bystanders = [
        application("Bucket", "bucket"),
        merged(application("Bucket", "by-choice"), both(true)),
        labelled(&application("VM", "other-group"), "apps.cozystack.io/application.group", "example"),
    ]
    .map(|release| cluster.create(&release).ok());
    cluster.create(&vm).ok();
    cluster.create(&own).ok();
    let becomes = |value, wanted| {
        define(&cluster, "VM", value);
        within(BACKFILL, "the release follows", || {
            let stored = cluster.get(&vm).ok();
            fields(&stored) == wanted
                && stored["metadata"]["annotations"][NOTE].is_null() == (wanted == UNSET)
        });
    };
    becomes(Some("true"), OFF);
    becomes(None, UNSET);
    assert_eq!(fields(&cluster.get(&own).ok()), OFF, "this true is not ours");
    becomes(Some("true"), OFF);
    becomes(Some("false"), UNSET);
    within(BACKFILL, "false clears any true", || fields(&cluster.get(&own).ok()) == UNSET);
    for before in &bystanders {
        assert_eq!(&cluster.get(before).ok(), before);
    }
}

#[test]
fn a_policy_outranks_the_definition_and_causes_no_drift_or_conflict() {
    let cluster = Cluster::start();
    define(&cluster, "VM", Some("false"));
    let titledeed = cluster.titledeed(json!({}));
    let parent = cluster.release(Helm::V4, "default", "parent");
    let child = merged(labelled(&application("VM", "child"), "app", "vm"), both(false));
    let settings = parent.config("settings", json!({"a": "1"}));
    parent.install(&[&child, &settings]).ok();
    let rule = |wait| json!({"selector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["vm"]}]}, "wait": wait});
    cluster.declare("a", json!({"waitRules": [rule("Disabled")]}));
    within(BACKFILL, "it is backfilled and our manager is gone", || {
        let stored = cluster.get(&child).ok();
        fields(&stored) == OFF && !stored["metadata"]["managedFields"].to_string().contains("\"titledeed\"")
    });
    parent.upgrade(&[&labelled(&child, "v", "2"), &settings]).ok();
    parent.run("rollback", &["1"]).ok();
    assert_eq!(fields(&cluster.get(&child).ok()), OFF);

    // Flux finds drift by comparing the live object with a forced dry-run apply of what it wants.
    cluster.catch_up(&titledeed);
    let from_git = labelled(&helm_release("default", "from-git"), "app", "vm");
    let flux = cluster.manager("flux").force();
    flux.apply(&from_git).ok();
    cluster.recreate(&settings).ok();
    let content = |object: Value| merged(object, json!({"metadata": {"managedFields": null}}));
    for wanted in
        [owned_by(child.clone(), &parent.id()), owned_by(settings.clone(), &parent.id()), settings, from_git]
    {
        assert_eq!(content(flux.dry_run().apply(&wanted).ok()), content(cluster.get(&wanted).ok()));
    }

    let status = cluster.declare("b", json!({"waitRules": [rule("Enabled")]}));
    assert_eq!(status["entries"][0]["state"], "Conflict");
    let put = merged(child, json!({"spec": {"install": null, "upgrade": null}}));
    assert_eq!(
        fields(
            &cluster
                .replace(&put)
                .warns("OwnershipPolicy/a says Disabled but OwnershipPolicy/b says Enabled")
        ),
        OFF
    );
}

#[test]
fn a_helm_release_of_any_served_version_gets_wait_and_ownership_repairs() {
    let cluster = Cluster::start_without_crds();
    // Today's Flux serves only v2, so the older versions are stand-ins.
    let mut definition = crd("helm.toolkit.fluxcd.io/v2", "HelmRelease", "Namespaced");
    let versions = ["v2", "v2beta2", "v2beta1"];
    let template = definition["spec"]["versions"][0].take();
    definition["spec"]["versions"] =
        json!(versions.map(|name| merged(template.clone(), json!({"name": name, "storage": name == "v2"}))));
    cluster.install_crds(&[definition]);
    let titledeed = cluster.titledeed(json!({}));
    cluster.declare("p", json!({"waitRules": [{"selector": {}, "wait": "Disabled"}]}));
    for version in versions {
        let parent = cluster.release(Helm::V3, "default", version);
        let child = merged(
            helm_release("default", version),
            json!({"apiVersion": format!("helm.toolkit.fluxcd.io/{version}")}),
        );
        parent.install(&[&child]).ok();
        cluster.catch_up(&titledeed);
        for stored in [cluster.replace(&child).ok(), cluster.recreate(&child).ok()] {
            assert_eq!((fields(&stored), owner(&stored)), (OFF, Some(parent.id())));
        }
    }
}

#[test]
fn a_deleted_rule_clears_only_what_nobody_else_has_set() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    cluster.declare("p", json!({"waitRules": [{"selector": {}, "wait": "Disabled"}]}));
    let own = json!({"spec": {"install": {"disableWait": true}}});
    let write = |writer: &str, object: &Value| match writer {
        "apply" => drop(cluster.manager("kustomize-controller").force().apply(object).ok()),
        "put" if cluster.exists(object) => drop(cluster.replace(object).ok()),
        "put" => drop(cluster.create(object).ok()),
        "kubectl" => {
            let file = cluster.folder().join("release.json");
            std::fs::write(&file, object.to_string()).unwrap();
            cluster.kubectl(&["apply", "--validate=false", "-f", file.to_str().unwrap()]).ok();
        }
        _ => {
            let helm = if writer == "helm3" { Helm::V3 } else { Helm::V4 };
            let parent = cluster.release(helm, "default", object["metadata"]["name"].as_str().unwrap());
            parent.with_chart("upgrade", &[object], &["--install"]).ok();
        }
    };
    let mut expected = Vec::new();
    for writer in ["apply", "put", "kubectl", "helm3", "helm4"] {
        for (case, later, after) in [
            ("sets", own.clone(), [Some(true), None]),
            ("silent", json!({}), UNSET),
            ("overridden", both(false), UNSET),
        ] {
            let release = helm_release("default", &format!("{writer}-{case}"));
            write(writer, &release);
            for _ in 0..2 {
                write(writer, &merged(release.clone(), later.clone()));
                assert_eq!(fields(&cluster.get(&release).ok()), OFF, "{writer} {case}");
            }
            expected.push((release, after));
        }
    }
    cluster.catch_up(&titledeed);
    cluster.delete(&policy("p", json!({}))).ok();
    for (release, after) in expected {
        eventually("the note is gone", || {
            cluster.get(&release).ok()["metadata"]["annotations"][NOTE].is_null()
        });
        assert_eq!(fields(&cluster.get(&release).ok()), after, "{}", release["metadata"]["name"]);
    }
}
