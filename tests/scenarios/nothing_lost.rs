//! Deletions that an object's own keys cannot judge, and what becomes of data while no replica is up.

use std::process::Command;

use reqwest::Method;

use crate::steps::*;

const WAY_OUT: &str = r#"failed calling webhook "retry-or-annotate-titledeed.dev-ignore-true.titledeed.dev""#;

fn hook(object: &Value, events: &str) -> Value {
    annotated(object, "helm.sh/hook", events)
}

impl Cluster {
    /// Finalizers keep a deleted claim, Namespace or CRD around for a while.
    pub fn is_intact(&self, object: &Value) -> bool {
        self.exists(object) && self.get(object).ok()["metadata"]["deletionTimestamp"].is_null()
    }
}

#[test]
fn a_claim_survives_a_take_back_rollbacks_and_a_failed_upgrade() {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("ways") {
        let release = |name| cluster.release(helm, &namespace, name);

        let old = release("old");
        let new = release("new");
        let claim = pvc(&namespace, "taken-back");
        old.install(&[&claim]).ok();
        new.take(&[&claim]).ok();
        old.upgrade(&[&claim]).ok();
        assert_eq!(cluster.owner_of(&claim), Some(old.id()));
        old.uninstall().ok();
        assert!(cluster.is_intact(&claim), "the take-back");

        // Only Helm 4 rolls back onto an object that exists.
        if helm == Helm::V4 {
            let old = release("rolling");
            let new = release("taker");
            let claim = pvc(&namespace, "rolled");
            old.install(&[&claim]).ok();
            new.take(&[&claim]).ok();
            old.upgrade(&[]).ok();
            old.run("rollback", &["1"]).ok();
            assert_eq!(cluster.owner_of(&claim), Some(old.id()));
            old.run("rollback", &["2"]).ok();
            assert!(cluster.is_intact(&claim), "the rollbacks");
        }

        let [found, made] = ["found", "made"].map(|name| pvc(&namespace, name));
        let web = release("web");
        web.install(&[&config_map(&namespace, "web")]).ok();
        cluster.age(&web.id());
        let created = cluster.create(&found).ok()["metadata"]["creationTimestamp"].take();
        eventually("the next second has begun", || created.as_str().unwrap() < &*ago(0));
        let invalid = merged(service(&namespace, "invalid"), json!({"spec": {"type": "NoSuch"}}));
        web.with_chart("upgrade", &[&found, &made, &hook(&invalid, "post-upgrade")], &["--take-ownership"])
            .fails_with("NoSuch");
        web.run("rollback", &["1"]).ok();
        assert_eq!(
            [&found, &made].map(|object| cluster.is_intact(object)),
            [true, false],
            "the failed upgrade"
        );
    }
}

#[test]
fn after_two_failed_upgrades_and_a_move_an_uninstall_still_deletes_only_what_the_release_made() {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({}));
    let wait_until_older_than_now = |object: &Value| {
        let created = cluster.get(object).ok()["metadata"]["creationTimestamp"].take();
        eventually("the next second has begun", || created.as_str().unwrap() < &*ago(0));
    };
    for (helm, namespace) in each_helm("copied") {
        let web = cluster.release(helm, &namespace, "web");
        let settings = config_map(&namespace, "settings");
        let [made, found] = ["made", "found"].map(|name| pvc(&namespace, name));
        let invalid = merged(service(&namespace, "invalid"), json!({"spec": {"type": "NoSuch"}}));
        let failing = hook(&invalid, "post-upgrade");
        web.install(&[&settings]).ok();
        web.upgrade(&[&settings, &made, &failing]).fails_with("NoSuch");
        cluster.create(&found).ok();
        wait_until_older_than_now(&found);
        web.with_chart("upgrade", &[&settings, &made, &found, &failing], &["--take-ownership"])
            .fails_with("NoSuch");

        let command = |args: &[&str]| run(cluster.command("titledeed").args(args).arg("--yes")).ok();
        let hand_over =
            ["move", "configmap/settings", "-n", &namespace, "--to", &format!("{namespace}/other")];
        command(&hand_over);
        command(&["undo"]);
        assert_eq!(web.records().len(), 3);
        command(&hand_over);
        web.uninstall().ok();
        assert_eq!([&made, &found, &settings].map(|object| cluster.is_intact(object)), [false, true, true]);
    }
}

#[test]
fn a_crd_or_namespace_stays_for_what_it_holds_and_a_forged_record_delays_only_a_person() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    cluster.namespace("tenant");
    for (helm, name) in each_helm("holds") {
        let base = cluster.release(helm, "ops", &name);
        let web = cluster.release(helm, "apps", &name);
        let api_version = format!("{name}.test/v1");
        let [used, unused] = ["Widget", "Gadget"].map(|kind| crd(&api_version, kind, "Namespaced"));
        let [full, empty] =
            ["full", "empty"].map(|suffix| object("v1", "Namespace", "", &format!("{name}-{suffix}")));
        let role = cluster_role(&name);
        let data = pvc("ops", &name);
        base.install(&[&used, &unused, &full, &empty, &role, &data]).ok();
        let widget = object(&api_version, "Widget", "apps", "w");
        eventually("the kind is served", || cluster.dry_run().create(&widget).succeeded());
        web.install(&[&widget]).ok();
        cluster
            .release(helm, &format!("{name}-full"), "db")
            .install(&[&config_map(&format!("{name}-full"), "db")])
            .ok();

        let unclaimed = config_map(&format!("{name}-empty"), "a");
        cluster.create(&unclaimed).ok();
        let unreadable = object(&api_version, "Widget", &format!("{name}-empty"), "w");
        let forged = [&unused, &empty, &role, &data, &unclaimed, &unreadable];
        for status in ["deployed", "uninstalling"] {
            cluster.create(&record("tenant", &format!("tenant/{name}-{status}"), status, &forged)).ok();
        }
        cluster.catch_up(&titledeed);
        for object in [&used, &full, &role] {
            cluster.dry_run().delete(object).ok();
        }
        for object in [&unused, &empty, &data] {
            cluster.dry_run().delete(object).fails_with(404, "to delete it anyway, annotate it");
        }

        base.uninstall().ok();
        assert_eq!([&used, &widget, &full].map(|object| cluster.is_intact(object)), [true; 3]);
        assert_eq!([&unused, &empty, &role, &data].map(|object| cluster.is_intact(object)), [false; 4]);
    }
    assert!(titledeed.logs().contains("it holds Widget apps/w"));
}

#[test]
fn no_hook_deletes_anothers_object_and_no_slow_hook_outlasts_the_guard() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("hooks") {
        let [web, job, early] = ["web", "job", "early"].map(|name| cluster.release(helm, &namespace, name));
        let settings = config_map(&namespace, "settings");
        early.install(&[&hook(&settings, "pre-rollback")]).ok();
        web.install(&[&settings]).ok();
        let uid = cluster.uid(&settings);
        cluster.catch_up(&titledeed);

        job.install(&[&hook(&settings, "pre-install")]).fails_with("would delete it; rename the hook");
        assert!(job.records().is_empty());
        // No gate sees a rollback, so the guard answers.
        early.run("rollback", &["1"]).fails_with("is running a hook of that name");
        assert_eq!(cluster.uid(&settings), uid);
        early.uninstall().ok();

        job.take(&[&settings]).ok();
        cluster.rewrite(&web.records()[0], |release| {
            release["info"]["status"] = "uninstalling".into();
            release["info"]["deleted"] = ago(5 * 3600).into();
        });
        cluster.delete(&settings).fails_with(404, &format!("titledeed unlock {}", web.id()));
        run(cluster.command("titledeed").args(["unlock", &web.id(), "--yes"])).ok();
        cluster.delete(&settings).ok();
    }
}

#[test]
fn objects_survive_releases_and_rollbacks_that_the_watch_has_not_delivered() {
    let cluster = Cluster::start();
    let (titledeed, proxy) = cluster.titledeed_behind_proxy(json!({}));
    let [retired, taker] = ["retired", "taker"].map(|name| cluster.release(Helm::V4, "ui", name));
    let settings = config_map("ui", "settings");
    retired.install(&[]).ok();
    retired.upgrade(&[&settings]).ok();
    retired.run("uninstall", &["--keep-history"]).ok();
    taker.install(&[&settings]).ok();
    cluster.catch_up(&titledeed);
    proxy.hold();
    retired.run("rollback", &["1"]).ok();
    assert!(cluster.exists(&settings));

    let [old, new] = ["old", "new"].map(|name| cluster.release(Helm::V4, "ui", name));
    let [shared, own] = ["shared", "own"].map(|name| pvc("ui", name));
    old.install(&[&shared, &own]).ok();
    new.take(&[&shared]).ok();
    old.upgrade(&[&shared, &own]).ok();
    old.uninstall().ok();
    assert_eq!([&shared, &own].map(|object| cluster.is_intact(object)), [true, false]);

    proxy.refuse_only("/secrets");
    cluster.delete(&shared).fails_with(403, "cannot be checked, as Helm's records could not be read");
}

#[test]
fn with_no_replica_data_stays_and_each_way_out_works() {
    let cluster = Cluster::start();
    cluster.start_controllers();
    let mut titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("outage") {
        let [old, new] = ["old", "new"].map(|name| cluster.release(helm, &namespace, name));
        let [taken, own] = ["taken", "own"].map(|name| pvc(&namespace, name));
        old.install(&[&taken, &own]).ok();
        new.take(&[&taken]).ok();
        titledeed.kill();
        old.uninstall().fails_with("failed to delete release");
        assert!(cluster.is_intact(&taken) && cluster.is_intact(&own));
        titledeed.restart();
        old.uninstall().ok();
        assert_eq!([&taken, &own].map(|object| cluster.is_intact(object)), [true, false]);
    }

    cluster.namespace("app");
    let size = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}});
    let data = [
        pvc("app", "data"),
        merged(object("v1", "PersistentVolume", "", "data"), json!({"spec": size})),
        object("v1", "Namespace", "", "data"),
        crd("example.test/v1", "Widget", "Namespaced"),
    ];
    let inside = owned_by(pvc("app", "inside"), "app/web");
    titledeed.kill();
    for object in data.map(|object| owned_by(object, "app/web")) {
        cluster.create(&object).ok();
        cluster.delete(&object).fails_with(500, WAY_OUT);
        cluster.annotate(&object, IGNORE, "true").ok();
        cluster.delete(&object).ok();
    }
    cluster.create(&inside).ok();
    cluster.delete(&cluster.create(&pvc("app", "unlabelled")).ok()).ok();
    for values in [
        json!({"mode": "audit"}),
        json!({"auditRules": ["delete-guard"]}),
        json!({"failurePolicy": {"data": "Ignore"}}),
        json!({}),
    ] {
        titledeed.reconfigure(values.clone());
        titledeed.kill();
        assert_eq!(cluster.dry_run().delete(&inside).succeeded(), values != json!({}), "{values}");
    }
    cluster.delete(&object("v1", "Namespace", "", "app")).ok();
    eventually("the namespace controller has deleted the claim", || !cluster.is_intact(&inside));
}

/// A stopped process takes connections and answers none.
fn signal(server: &Server, name: &str) {
    run(Command::new("sh").args(["-c", "kill -$0 $1", name, &server.id().to_string()])).ok();
}

#[test]
fn a_hung_replica_costs_an_unlabelled_deletion_a_writes_timeout_and_a_collection_nothing() {
    let cluster = Cluster::start();
    cluster.namespace("app");
    let bare = cluster.create(&config_map("app", "bare")).ok();
    (0..5).for_each(|n| drop(cluster.create(&owned_by(config_map("app", &format!("c{n}")), "app/web")).ok()));
    let titledeed = cluster.titledeed(json!({}));
    signal(&titledeed, "STOP");
    let failed_calls = || cluster.apiserver_metrics().sum("apiserver_admission_webhook_fail_open_count", &[]);
    let before = failed_calls();

    cluster.delete(&bare).ok();
    assert_eq!(failed_calls(), before + 1.0);
    eventually("the call had a write's timeout", || {
        let logs = cluster.apiserver_logs();
        logs.lines().any(|line| line.contains("unlabelled-delete-guard") && line.contains("timeout=3s"))
    });
    cluster
        .request(Method::DELETE, "/api/v1/namespaces/app/configmaps")
        .send()
        .unwrap()
        .error_for_status()
        .unwrap();
    assert!(cluster.list("v1", "ConfigMap", "app", "").is_empty());
    assert_eq!(failed_calls(), before + 1.0);
}

#[test]
fn five_hundred_claims_survive_whether_calls_are_answered_or_time_out() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({"timeoutSeconds": 1}));
    let [old, new] = ["old", "new"].map(|name| cluster.release(Helm::V3, "big", name));
    let claims: Vec<_> = (0..500).map(|n| pvc("big", &format!("data-{n}"))).collect();
    old.with_chart("install", &Vec::from_iter(&claims), &["--qps=1000"]).ok();
    new.with_chart("install", &Vec::from_iter(&claims), &["--take-ownership", "--qps=1000"]).ok();
    let intact = || {
        let stored = cluster.list("v1", "PersistentVolumeClaim", "big", "");
        stored.iter().filter(|claim| claim["metadata"]["deletionTimestamp"].is_null()).count()
    };
    let uninstall = || old.run("uninstall", &["--qps=1000", "--burst-limit=1000", "--debug"]);

    signal(&titledeed, "STOP");
    uninstall().fails_with(WAY_OUT.split('"').nth(1).unwrap());
    assert_eq!(intact(), 500);
    signal(&titledeed, "CONT");
    // On a busy machine some calls time out even now, and Helm fails again.
    let _either_is_fine = uninstall();
    assert!(decisions(&titledeed, "delete-guard", "denied") > 0.0);
    assert_eq!(intact(), 500);
}
