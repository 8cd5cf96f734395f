//! The delete guard on kinds that no value names, on takeovers that no replica saw, and in an outage.

use crate::steps::*;

const WAY_OUT: &str = "retry-or-annotate-titledeed.dev-ignore-true";
const FORMER_OWNERS: &str = "titledeed.dev/former-owners";

fn start() -> Cluster {
    let cluster = Cluster::start();
    cluster.install_crds(&[crd("example.test/v1", "Database", "Namespaced")]);
    cluster
}

fn database(namespace: &str, name: &str) -> Value {
    object("example.test/v1", "Database", namespace, name)
}

fn invalid_hook(namespace: &str, events: &str) -> Value {
    let invalid = merged(service(namespace, "invalid"), json!({"spec": {"type": "NoSuch"}}));
    annotated(&invalid, "helm.sh/hook", events)
}

#[test]
fn a_database_and_its_claims_survive_the_release_that_lost_it() {
    let cluster = start();
    cluster.start_controllers();
    // Returns the claims of the database that the old release drops, and of the one that it uninstalls.
    let hand_over = |helm, namespace: &str| {
        let [old, new] = ["old", "new"].map(|name| cluster.release(helm, namespace, name));
        let [dropped, uninstalled, own] =
            ["dropped", "uninstalled", "own"].map(|name| database(namespace, name));
        old.install(&[&dropped, &uninstalled, &own]).ok();
        let [dropped_claim, uninstalled_claim, own_claim] = [&dropped, &uninstalled, &own]
            .map(|object| cluster.create(&claim_of(&cluster.get(object).ok())).ok());
        new.take(&[&dropped, &uninstalled]).ok();
        old.upgrade(&[&own, &uninstalled]).ok();
        old.uninstall().ok();
        eventually("the garbage collector has been", || !cluster.is_intact(&own_claim));
        [dropped_claim, uninstalled_claim]
    };
    let lost = hand_over(Helm::V4, "harm");
    eventually("the claims are lost", || lost.iter().all(|claim| !cluster.is_intact(claim)));

    let _titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("cure") {
        assert!(hand_over(helm, &namespace).iter().all(|claim| cluster.is_intact(claim)));
        assert_eq!(cluster.list("example.test/v1", "Database", &namespace, "").len(), 2);
    }
}

#[test]
fn data_that_crossed_namespaces_before_titledeed_was_there_survives() {
    let cluster = start();
    let cases = each_helm("unseen").map(|(helm, name)| {
        let old = cluster.release(helm, &format!("{name}-old"), "old");
        let new = cluster.release(helm, &name, "new");
        let objects = [
            pvc(&name, "data"),
            claim_deleting_set(&name, "set"),
            database(&name, "db"),
            crd(&format!("{name}.test/v1"), "Widget", "Namespaced"),
        ];
        old.install(&objects.each_ref()).ok();
        cluster.create(&claim_of(&cluster.get(&objects[2]).ok())).ok();
        new.take(&objects.each_ref()).ok();
        cluster.age(&old.id());
        (old, new, objects)
    });
    let _titledeed = cluster.titledeed(json!({}));
    for (old, new, objects) in &cases {
        old.uninstall().ok();
        assert_eq!(objects.each_ref().map(|object| cluster.is_intact(object)), [true; 4]);
        new.uninstall().ok();
        assert_eq!(objects.each_ref().map(|object| cluster.is_intact(object)), [false; 4]);
    }
}

#[test]
fn a_namespace_and_a_crd_stay_for_a_release_whose_first_install_failed() {
    let cluster = start();
    let titledeed = cluster.titledeed(json!({}));
    for (helm, name) in each_helm("failed") {
        let base = cluster.release(helm, "ops", &name);
        let api_version = format!("{name}.test/v1");
        let [for_claim, for_database, empty] = ["claim", "database", "empty"]
            .map(|suffix| object("v1", "Namespace", "", &format!("{name}-{suffix}")));
        let widgets = crd(&api_version, "Widget", "Namespaced");
        base.install(&[&for_claim, &for_database, &empty, &widgets]).ok();
        let widget = object(&api_version, "Widget", "ops", "w");
        eventually("the kind is served", || cluster.dry_run().create(&widget).succeeded());

        let claims = format!("{name}-claim");
        let databases = format!("{name}-database");
        for (namespace, object) in
            [(&*claims, pvc(&claims, "data")), (&databases, database(&databases, "db")), ("ops", widget)]
        {
            let failing = [&object, &invalid_hook(namespace, "post-install")];
            cluster.release(helm, namespace, &format!("{name}-app")).install(&failing).fails_with("NoSuch");
        }
        cluster.catch_up(&titledeed);
        base.uninstall().ok();
        let left = [&for_claim, &for_database, &widgets, &empty].map(|object| cluster.is_intact(object));
        assert_eq!(left, [true, true, true, false]);
    }
    assert!(!titledeed.logs().contains("forbidden"));
}

#[test]
fn an_untrusted_record_keeps_a_namespace_only_where_a_custom_resource_may_own_a_claim() {
    let cluster = start();
    let base = cluster.release(Helm::V4, "ops", "base");
    let names = ["own-set", "database", "operators-set"];
    let namespaces = names.map(|name| object("v1", "Namespace", "", name));
    base.install(&namespaces.each_ref()).ok();

    let own_set = cluster.create(&claim_deleting_set("own-set", "set")).ok();
    let direct_owner = cluster.create(&database("database", "db")).ok();
    let indirect_owner = cluster.create(&database("operators-set", "db")).ok();
    let references = &claim_of(&indirect_owner)["metadata"]["ownerReferences"];
    let owned = json!({"metadata": {"ownerReferences": references}});
    let operators_set = cluster.create(&merged(claim_deleting_set("operators-set", "set"), owned)).ok();
    for owner in [&own_set, &direct_owner, &operators_set] {
        cluster.create(&claim_of(owner)).ok();
    }
    cluster.namespace("tenant");
    let listed = names.map(|name| database(name, "db"));
    cluster.create(&record("tenant", "tenant/web", "deployed", &listed.each_ref())).ok();

    let _titledeed = cluster.titledeed(json!({}));
    base.uninstall().ok();
    assert_eq!(namespaces.each_ref().map(|namespace| cluster.is_intact(namespace)), [false, true, true]);
}

#[test]
fn uninstalling_a_restored_copy_of_a_record_spares_the_originals_claim() {
    let cluster = start();
    let titledeed = cluster.titledeed(json!({}));
    for (helm, name) in each_helm("restored") {
        let original = cluster.release(helm, &name, "db");
        let copy = cluster.release(helm, &format!("{name}-copy"), "db");
        let data = pvc(&name, "data");
        original.install(&[&data]).ok();
        let place = json!({"metadata": {"namespace": copy.namespace, "uid": null, "resourceVersion": null}});
        cluster.create(&merged(original.records().remove(0), place)).ok();
        cluster.catch_up(&titledeed);
        copy.uninstall().ok();
        assert!(copy.records().is_empty() && cluster.is_intact(&data));
        original.uninstall().ok();
        assert!(!cluster.is_intact(&data));
    }
}

#[test]
fn neither_a_test_hook_nor_an_uninstalls_first_hook_deletes_what_another_release_made_later() {
    let cluster = start();
    let titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("late") {
        let [early, web] = ["early", "web"].map(|name| cluster.release(helm, &namespace, name));
        let settings = config_map(&namespace, "settings");
        let data = pvc(&namespace, "data");
        let hook = |object, event| annotated(object, "helm.sh/hook", event);
        early.install(&[&hook(&settings, "test"), &hook(&data, "pre-delete")]).ok();
        web.install(&[&settings, &data]).ok();
        let uid = cluster.uid(&settings);
        cluster.catch_up(&titledeed);

        early.run("test", &[]).fails_with("has a test or pre-delete hook of that name");
        early.uninstall().fails_with("has a test or pre-delete hook of that name");
        assert!(cluster.uid(&settings) == uid && cluster.is_intact(&data));
        web.uninstall().ok();
        assert!(!cluster.is_intact(&settings) && !cluster.is_intact(&data), "their owner may delete them");
    }
}

#[test]
fn releases_in_kube_system_are_guarded_and_never_held_up_by_an_outage() {
    let cluster = start();
    let mut titledeed = cluster.titledeed(json!({}));
    for (helm, name) in each_helm("system") {
        let [old, new] =
            ["old", "new"].map(|suffix| cluster.release(helm, "kube-system", &format!("{name}-{suffix}")));
        let objects = [pvc("kube-system", &name), config_map("kube-system", &name)];
        old.install(&objects.each_ref()).ok();
        new.take(&objects.each_ref()).ok();
        cluster.catch_up(&titledeed);
        old.uninstall().ok();
        assert!(objects.iter().all(|object| cluster.is_intact(object)));
        titledeed.kill();
        new.uninstall().ok();
        titledeed.restart();
    }
}

#[test]
fn what_has_changed_hands_fails_closed_until_its_former_owner_is_gone() {
    let cluster = start();
    let mut titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("outage") {
        let [old, new] = ["old", "new"].map(|name| cluster.release(helm, &namespace, name));
        let moved = [
            deployment(&namespace, "web", "web"),
            object("v1", "Secret", &namespace, "password"),
            database(&namespace, "db"),
        ];
        let own = [object("v1", "Secret", &namespace, "own"), database(&namespace, "own")];
        old.install(&Vec::from_iter(moved.iter().chain(&own))).ok();
        new.take(&moved.each_ref()).ok();

        titledeed.kill();
        old.run("uninstall", &["--debug"]).fails_with(WAY_OUT);
        assert!(moved.iter().all(|object| cluster.is_intact(object)));
        assert!(own.iter().all(|object| !cluster.exists(object)), "what never changed hands fails open");
        titledeed.restart();
        old.uninstall().ok();
        assert!(moved.iter().all(|object| cluster.is_intact(object)));

        cluster.catch_up(&titledeed);
        new.upgrade(&moved.each_ref().map(|object| labelled(object, "v", "2")).each_ref()).ok();
        assert!(
            moved
                .iter()
                .all(|object| cluster.get(object).ok()["metadata"]["annotations"][FORMER_OWNERS].is_null())
        );
        titledeed.kill();
        new.uninstall().ok();
        titledeed.restart();
    }
}

#[test]
fn known_data_survives_an_outage_although_no_replica_saw_it_change_hands() {
    let cluster = start();
    cluster.install_crds(&[crd("postgresql.cnpg.io/v1", "Cluster", "Namespaced")]);
    let mut titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("unseen-outage") {
        let [old, new] = ["old", "new"].map(|name| cluster.release(helm, &namespace, name));
        let data = |name| {
            [
                claim_deleting_set(&namespace, name),
                object("postgresql.cnpg.io/v1", "Cluster", &namespace, name),
            ]
        };
        let moved = data("moved");
        let own = data("own");
        titledeed.kill();
        old.install(&Vec::from_iter(moved.iter().chain(&own))).ok();
        new.take(&moved.each_ref()).ok();
        old.run("uninstall", &["--debug"]).fails_with(WAY_OUT);
        assert!(moved.iter().all(|object| cluster.is_intact(object)));

        titledeed.restart();
        old.uninstall().ok();
        assert!(moved.iter().all(|object| cluster.is_intact(object)));
        assert!(own.iter().all(|object| !cluster.exists(object)));
    }
}

#[test]
fn an_upgrade_from_kept_history_deletes_nothing_that_another_release_has_made_since() {
    let cluster = start();
    let titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("retired") {
        let [old, new] = ["old", "new"].map(|name| cluster.release(helm, &namespace, name));
        let objects = [config_map(&namespace, "settings"), object("v1", "Secret", &namespace, "password")];
        old.install(&objects.each_ref()).ok();
        old.run("uninstall", &["--keep-history"]).ok();
        new.install(&objects.each_ref()).ok();
        cluster.catch_up(&titledeed);

        // Helm marks the uninstalled revision as superseded before the gate refuses the next, and then upgrades from it.
        let hook = annotated(&objects[0], "helm.sh/hook", "pre-install");
        old.with_chart("upgrade", &[&hook], &["--install"]).fails_with("rename the hook");
        assert!(old.with_chart("upgrade", &[], &["--install"]).ok().contains("has been upgraded"));
        assert!(objects.iter().all(|object| cluster.exists(object)));
    }
}

#[test]
fn an_upgrade_from_a_revision_that_an_uninstall_left_deployed_deletes_nothing_of_another_release() {
    let cluster = start();
    let titledeed = cluster.titledeed(json!({}));
    let [old, new] = ["old", "new"].map(|name| cluster.release(Helm::V3, "ui", name));
    let settings = config_map("ui", "settings");
    let data = pvc("ui", "data");
    old.install(&[&settings, &data]).ok();
    old.upgrade(&[&invalid_hook("ui", "pre-upgrade,pre-rollback")]).fails_with("NoSuch");
    old.run("uninstall", &["--keep-history"]).ok();
    new.take(&[&settings, &data]).ok();
    old.run("rollback", &["2"]).fails_with("NoSuch");
    // A failed hook leaves the rollback pending, where any other fault marks it as failed.
    cluster.rewrite(&cluster.records_of("ui/old")[2], |release| release["info"]["status"] = "failed".into());
    cluster.catch_up(&titledeed);

    old.upgrade(&[]).ok();
    assert!(cluster.is_intact(&settings) && cluster.is_intact(&data));
    assert_eq!(decisions(&titledeed, "delete-guard", "denied"), 2.0);
}
