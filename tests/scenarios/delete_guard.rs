//! The delete guard with the releases that users have: old, big, failed, and spread over namespaces.

use crate::steps::*;

#[test]
fn a_month_old_release_cannot_delete_what_another_has_taken() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("aged") {
        let [dropping, old, new] =
            ["dropping", "old", "new"].map(|name| cluster.release(helm, &namespace, name));
        let [dropped, uninstalled, own] =
            ["dropped", "uninstalled", "own"].map(|name| config_map(&namespace, name));
        dropping.install(&[&dropped]).ok();
        old.install(&[&uninstalled, &own]).ok();
        [&dropping, &old].iter().for_each(|release| cluster.age(&release.id()));
        cluster.catch_up(&titledeed);
        new.take(&[&dropped, &uninstalled]).ok();
        dropping.upgrade(&[]).ok();
        old.uninstall().ok();
        assert_eq!([&dropped, &uninstalled, &own].map(|object| cluster.exists(object)), [true, true, false]);
    }
}

#[test]
fn five_hundred_objects_survive_in_a_namespace_full_of_large_records() {
    let cluster = Cluster::start();
    cluster.namespace("big");
    let filler = merged(config_map("big", "filler"), json!({"data": {"text": "x".repeat(500_000)}}));
    for n in 0..40 {
        cluster.create(&record("big", &format!("big/filler{n}"), "superseded", &[&filler])).ok();
    }
    let _titledeed = cluster.titledeed(json!({}));
    for helm in Helm::BOTH {
        let old = cluster.release(helm, "big", helm.program());
        let objects: Vec<_> = (0..500)
            .map(|n| labelled(&config_map("big", &format!("{}-{n}", old.name)), "batch", &old.name))
            .collect();
        old.with_chart("install", &Vec::from_iter(&objects), &["--qps=1000"]).ok();
        let new = cluster.release(helm, "big", &format!("{}-new", old.name));
        let force: &[_] = if helm == Helm::V4 { &["--force-conflicts"] } else { &[] };
        new.with_chart(
            "install",
            &Vec::from_iter(&objects),
            &[&["--take-ownership", "--qps=1000"], force].concat(),
        )
        .ok();
        old.uninstall().ok();
        assert_eq!(cluster.list("v1", "ConfigMap", "big", &format!("batch={}", old.name)).len(), 500);
    }
}

#[test]
fn when_live_reads_fail_the_cache_decides_and_an_event_says_so() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    let moved = owned_by(config_map("default", "moved"), "default/new");
    cluster.create(&moved).ok();
    cluster.create(&record("default", "default/old", "uninstalling", &[&moved])).ok();
    cluster.catch_up(&titledeed);
    // A watch that is already open outlives the permission to list.
    let mut role = cluster.get(&cluster_role("titledeed")).ok();
    role["rules"].as_array_mut().unwrap().retain(|rule| rule["verbs"] != json!(["list"]));
    for rule in role["rules"].as_array_mut().unwrap() {
        rule["verbs"].as_array_mut().unwrap().retain(|verb| verb != "list");
    }
    cluster.replace(&role).ok();
    eventually("the live read fails", || {
        cluster.dry_run().delete(&moved).message().contains("decided from the cache")
    });
    cluster.delete(&moved).fails_with(404, "still exists and was not deleted");
    eventually("an Event says so", || {
        Value::from(cluster.list("v1", "Event", "default", "")).to_string().contains("decided from the cache")
    });
}

#[test]
fn a_crd_that_passed_to_another_namespace_survives_even_after_a_restart() {
    let cluster = Cluster::start();
    let mut titledeed = cluster.titledeed(json!({}));
    for (helm, name) in each_helm("crd") {
        let old = cluster.release(helm, &format!("{name}-a"), "old");
        let new = cluster.release(helm, &format!("{name}-b"), "new");
        let api_version = format!("{name}.test/v1");
        let widgets = crd(&api_version, "Widget", "Namespaced");
        let widget = object(&api_version, "Widget", "default", "w");
        old.install(&[&widgets]).ok();
        eventually("the kind is served", || cluster.create(&widget).succeeded());
        new.take(&[&widgets]).ok();
        // A PUT that keeps Helm's keys and drops everything else.
        cluster.replace(&owned_by(widgets.clone(), &new.id())).ok();
        titledeed.restart();
        old.uninstall().ok();
        assert!(
            cluster.get(&widgets).ok()["metadata"]["deletionTimestamp"].is_null() && cluster.exists(&widget)
        );
        new.uninstall().ok();
        eventually("its owner may delete it", || !cluster.exists(&widgets));
    }
}

#[test]
fn uninstalling_a_failed_install_spares_what_was_there_first() {
    let cluster = Cluster::start();
    let existing = |namespace: &str| [service(namespace, "web"), deployment(namespace, "web", "by-hand")];
    let cases = [each_helm("harm"), each_helm("cure"), each_helm("atomic")];
    for (_, namespace) in cases.iter().flatten() {
        cluster.namespace(namespace);
        existing(namespace).iter().for_each(|object| drop(cluster.create(object).ok()));
    }
    let survivors = |(helm, namespace): &(Helm, String)| {
        let [service, theirs] = existing(namespace);
        let web = cluster.release(*helm, namespace, "web");
        let own = config_map(namespace, "own");
        let chart = [&service, &deployment(namespace, "web", "chart"), &own];
        if namespace.starts_with("atomic") {
            let flags: &[_] = if *helm == Helm::V3 {
                &["--atomic"]
            } else {
                &["--rollback-on-failure", "--force-conflicts"]
            };
            web.with_chart("install", &chart, &[flags, &["--take-ownership", "--timeout=2s"]].concat())
                .fails_with("field is immutable");
        } else {
            web.take(&chart).fails_with("field is immutable");
            web.uninstall().ok();
        }
        assert!(web.records().is_empty());
        [&service, &theirs, &own].map(|object| cluster.exists(object))
    };
    cases[0].iter().for_each(|case| assert_eq!(survivors(case), [false; 3]));
    let _titledeed = cluster.titledeed(json!({}));
    for case in cases[1..].iter().flatten() {
        cluster.wait_until_established(&existing(&case.1)[1]);
        assert_eq!(survivors(case), [true, true, false], "{case:?}");
    }
}

#[test]
fn the_gate_keeps_a_release_in_kube_system_off_anothers_issuer() {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({}));
    for (helm, name) in each_helm("system") {
        let pki = cluster.release(helm, &name, "pki");
        let stray = cluster.release(helm, "kube-system", &name);
        let issuer = cluster_issuer(&name);
        pki.install(&[&issuer]).ok();
        stray.take(&[&issuer]).fails_with(&format!("belongs to release {}", pki.id()));
        assert!(stray.records().is_empty());
    }
}

#[test]
fn an_issuer_that_was_refused_in_an_outage_survives_the_uninstall() {
    let cluster = Cluster::start();
    let mut titledeed = cluster.titledeed(json!({}));
    for ((helm, name), stays_down) in
        each_helm("down").into_iter().flat_map(|case| [(case.clone(), false), (case, true)])
    {
        let name = format!("{name}-{stays_down}");
        let pki = cluster.release(helm, &name, "pki");
        let stray = cluster.release(helm, "tenant", &name);
        let issuer = cluster_issuer(&name);
        pki.install(&[&issuer]).ok();
        titledeed.kill();
        stray.take(&[&labelled(&issuer, "v", "2")]).fails_with("failed calling webhook");
        if stays_down {
            stray.uninstall().fails_with("failed to delete release");
        }
        titledeed.restart();
        stray.uninstall().ok();
        assert_eq!(cluster.owner_of(&issuer), Some(pki.id()));
    }
}

#[test]
fn an_issuer_that_cannot_be_read_is_refused() {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({}));
    let labels: serde_json::Map<_, _> = (0..50_001).map(|n| (format!("l{n:x}"), "".into())).collect();
    let issuer = merged(cluster_issuer("ca"), json!({"metadata": {"labels": labels}}));
    cluster.dry_run().create(&issuer).fails_with(403, "ClusterIssuer ca cannot be checked");
}

#[test]
fn a_release_whose_uninstall_was_unlocked_still_counts_as_deployed() {
    let cluster = Cluster::start();
    cluster.namespace("ui");
    let titledeed = cluster.titledeed(json!({}));
    let settings = config_map("ui", "settings");
    let adopted = service("ui", "adopted");
    cluster.create(&owned_by(adopted.clone(), "ui/web")).ok();
    cluster.wait_until_established(&adopted);
    let chart = Chart::new(&[settings.clone(), adopted.clone()]);
    cluster.helm(Helm::V3, &["install", "web", chart.path(), "-n", "ui"]).ok();
    cluster.rewrite(&cluster.records_of("ui/web")[0], |release| {
        release["info"]["status"] = "uninstalling".into();
        release["info"]["deleted"] = ago(3600).into();
    });

    run(cluster.command("titledeed").args(["unlock", "ui/web", "--yes"])).ok();

    // A replica that starts now has only the record to go by.
    let replica = titledeed.replica();
    titledeed.route_to(&replica);
    cluster.delete(&settings).ok();
    assert_eq!(owner(&cluster.create(&settings).ok()).as_deref(), Some("ui/web"));

    // The replica that saw the release deployed lets it delete what it had adopted.
    titledeed.route_to(&titledeed);
    cluster.helm(Helm::V3, &["uninstall", "web", "-n", "ui"]).ok();
    assert!(!cluster.exists(&adopted));
}
