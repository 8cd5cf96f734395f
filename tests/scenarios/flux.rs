//! Faults that real Flux showed, played by a stand-in that behaves as it did.

use crate::steps::*;

const NO_DRIFT: [&str; 0] = [];
const AS_FLUX: [&str; 2] = ["--take-ownership", "--force-conflicts"];

/// What helm-controller does with each object of a release to find drift: a forced dry-run apply.
fn drift_check(cluster: &Cluster, release: &Release, listed: &Value) -> Reply {
    cluster.manager("helm-controller").force().dry_run().apply(&owned_by(listed.clone(), &release.id()))
}

/// The top-level fields in which the answer differs from the stored object. Flux would write those.
fn drift(cluster: &Cluster, release: &Release, listed: &Value) -> Vec<String> {
    let [answer, stored] = [drift_check(cluster, release, listed), cluster.get(listed)]
        .map(|reply| merged(reply.ok(), json!({"metadata": {"managedFields": null}})));
    let mut fields: Vec<_> =
        [&answer, &stored].iter().flat_map(|object| object.as_object().unwrap().keys()).collect();
    fields.sort();
    fields.dedup();
    fields.into_iter().filter(|field| answer[field] != stored[field]).cloned().collect()
}

/// Objects of several kinds. Between the two releases they differ in a value, and in which fields they have.
fn objects(name: &str, is_old: bool) -> [Value; 5] {
    let either = |object, old, new| merged(object, if is_old { old } else { new });
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", name);
    [
        either(config_map(name, "settings"), json!({"data": {"a": "1"}}), json!({"data": {"a": "2"}})),
        either(object("v1", "Secret", name, "password"), json!({"data": {"a": "MQ=="}}), json!({})),
        either(role, json!({"rules": rules}), json!({})),
        either(helm_release(name, "child"), json!({}), json!({"spec": {"interval": "1h"}})),
        cluster_issuer(name),
    ]
}

#[test]
fn an_object_that_has_moved_is_not_the_old_releases_drift() {
    let cluster = Cluster::start();
    let mut titledeed = cluster.titledeed(json!({}));
    for on_takeover in ["warn", "deny"] {
        titledeed.reconfigure(json!({"onTakeover": on_takeover}));
        let [old, new] = ["old", "new"].map(|name| cluster.release(Helm::V4, on_takeover, name));
        let listed = objects(on_takeover, true);
        let moved = objects(on_takeover, false);
        old.install(&listed.each_ref()).ok();
        for object in &listed {
            cluster.annotate(object, TRANSFER_TO, new.id()).ok();
        }
        new.take(&moved.each_ref()).ok();
        cluster.patch(&listed[1], json!({"data": null})).ok();
        cluster.patch(&listed[2], json!({"rules": null})).ok();

        for object in &listed {
            assert_eq!(drift(&cluster, &old, object), NO_DRIFT, "{object}");
            drift_check(&cluster, &old, object).warns(&format!("has moved to release {}", new.id()));
        }
        cluster.patch(&moved[0], json!({"data": {"a": "edited"}})).ok();
        assert_eq!(drift(&cluster, &new, &moved[0]), ["data"], "the new release still sees its own drift");
    }

    // Whoever may only overwrite an object must not learn its values by posing as Flux.
    let secret = object("v1", "Secret", "warn", "password");
    let stored = cluster.patch(&secret, json!({"data": {"a": "MQ=="}})).ok();
    let managers = json!({"metadata": {"managedFields": stored["metadata"]["managedFields"]}});
    for put in [owned_by(secret.clone(), "warn/old"), merged(owned_by(secret, "warn/old"), managers)] {
        assert!(cluster.manager("helm-controller").dry_run().replace(&put).ok()["data"].is_null());
    }

    // Anyone else's dry run, and Flux's real write, are judged as before.
    let taken_back = owned_by(config_map("deny", "settings"), "deny/old");
    for writer in [cluster.manager("kubectl").dry_run(), cluster.manager("helm-controller")] {
        writer.force().apply(&taken_back).fails_with(403, "belongs to release deny/new");
    }
}

#[test]
fn an_object_that_another_release_has_no_right_to_is_still_drift() {
    let cluster = Cluster::start();
    let [web, thief] = ["web", "thief"].map(|name| cluster.release(Helm::V4, "shop", name));
    let [declared, relabelled, moved] =
        ["declared", "relabelled", "moved"].map(|name| config_map("shop", name));
    web.install(&[&declared, &relabelled, &moved]).ok();
    thief.take(&[&declared, &moved]).ok();
    cluster.replace(&owned_by(relabelled.clone(), &thief.id())).ok();

    let mut titledeed = cluster.titledeed(json!({}));
    cluster.declare("platform", json!({"claims": [web.claim(&declared)]}));
    assert_eq!(drift(&cluster, &web, &declared), ["metadata"], "a declared claim says whose it is");
    assert_eq!(
        drift(&cluster, &web, &relabelled),
        ["metadata"],
        "the release that it names does not list it"
    );
    assert_eq!(drift(&cluster, &web, &moved), NO_DRIFT);

    titledeed.reconfigure(json!({"mode": "audit"}));
    assert_eq!(drift(&cluster, &web, &moved), ["metadata"], "audit mode changes nothing");
}

#[test]
fn a_drift_check_of_an_issuer_is_judged_but_fails_open() {
    let cluster = Cluster::start();
    let stray = cluster.release(Helm::V4, "stack", "stray");
    let issuer = cluster_issuer("corp-ca");
    cluster.create(&issuer).ok();
    let mut titledeed = cluster.titledeed(json!({}));
    cluster.declare("platform", json!({"reservedIssuers": [{"name": "corp-ca"}]}));
    drift_check(&cluster, &stray, &issuer).fails_with(403, "is reserved by OwnershipPolicy platform");

    titledeed.kill();
    assert_eq!(drift(&cluster, &stray, &issuer), ["metadata"]);
    drift_check(&cluster, &stray, &cluster_issuer("absent")).ok();
    let correction = cluster.manager("helm-controller").force().apply(&owned_by(issuer, &stray.id()));
    correction.fails_with(
        500,
        "failed calling webhook \"issuers.retry-or-annotate-titledeed.dev-ignore-true.titledeed.dev\"",
    );
}

#[test]
fn rollbacks_that_failed_in_an_outage_do_not_make_the_issuer_the_releases() {
    let cluster = Cluster::start();
    let issuer = cluster_issuer("corp-ca");
    let before = cluster.create(&issuer).ok();
    let mut titledeed = cluster.titledeed(json!({}));
    cluster.declare("platform", json!({"reservedIssuers": [{"name": "corp-ca"}]}));
    let stray = cluster.release(Helm::V4, "stack", "stray");
    let own = config_map("stack", "own");
    stray.install(&[&own]).ok();

    // Flux rolls each failed revision back to the one before it, which Helm then marks as superseded.
    titledeed.kill();
    let roll_back = |revision| stray.run("rollback", &[revision, "--force-conflicts"]);
    stray.with_chart("upgrade", &[&own, &issuer], &AS_FLUX).fails_with("failed calling webhook");
    roll_back("1").fails_with(
        "failed calling webhook \"issuers.retry-or-annotate-titledeed.dev-ignore-true.titledeed.dev\"",
    );
    roll_back("2").fails_with(
        "failed calling webhook \"issuers.retry-or-annotate-titledeed.dev-ignore-true.titledeed.dev\"",
    );

    titledeed.restart();
    roll_back("3").ok();
    assert_eq!(cluster.get(&issuer).ok(), before);
}

#[test]
fn rolling_back_a_failed_upgrade_spares_what_it_took_from_another_release() {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({}));
    for (helm, name) in each_helm("rollback") {
        let new = cluster.release(helm, &name, "new");
        let old = cluster.release(helm, &format!("{name}-old"), "old");
        let kept = config_map(&name, "kept");
        new.install(&[&kept]).ok();
        let taken = [
            config_map(&old.namespace, "taken"),
            object("rbac.authorization.k8s.io/v1", "ClusterRole", "", &name),
        ];
        old.install(&taken.each_ref()).ok();

        // No controller runs a Deployment here, so the wait times out.
        let own = deployment(&name, "own", "own");
        let taking: &[_] = if helm == Helm::V4 { &AS_FLUX } else { &["--take-ownership"] };
        let flags = [taking, &["--wait", "--timeout=1s"]].concat();
        new.with_chart("upgrade", &[&kept, &own, &taken[0], &taken[1]], &flags).fails_with("UPGRADE FAILED");
        assert!(
            cluster.exists(&own) && taken.iter().all(|object| cluster.owner_of(object) == Some(new.id()))
        );

        new.run("rollback", &["1"]).ok();
        assert!(taken.iter().all(|object| cluster.exists(object)), "the old release still lists them");
        assert!(!cluster.exists(&own), "what the upgrade made itself goes");
    }
}
