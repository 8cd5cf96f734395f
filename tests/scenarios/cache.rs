//! The cache against CRDs that come and go, and against bad records.

use crate::steps::*;

#[test]
fn crds_may_arrive_late_and_go_away() {
    let cluster = Cluster::start_without_crds();
    let titledeed = cluster.titledeed(json!({}));
    let definitions = crd("cozystack.io/v1alpha1", "ApplicationDefinition", "Cluster");
    cluster.install_crds(&[helm_release_crd(), definitions.clone()]);
    let definition = object("cozystack.io/v1alpha1", "ApplicationDefinition", "", "vm");
    let definition = annotated(&definition, "release.cozystack.io/helm-install-disable-wait", "true");
    let labels = json!({"apps.cozystack.io/application.kind": "VM", "apps.cozystack.io/application.group": "apps.cozystack.io"});
    let release = merged(helm_release("default", "vm"), json!({"metadata": {"labels": labels}}));
    cluster.create(&release).ok();
    let is_off = || cluster.get(&release).ok()["spec"]["install"]["disableWait"] == true;
    for _ in 0..2 {
        cluster.create(&merged(definition.clone(), json!({"spec": {"application": {"kind": "VM"}}}))).ok();
        eventually("the new kinds are watched", is_off);
        cluster.delete(&definitions).ok();
        eventually("the source is gone", || !cluster.exists(&definitions) && !is_off());
        eventually("nothing is stale", || titledeed.metric("titledeed_cache_stale", &[]) == 0.0);
        assert!(titledeed.is_ready());
        cluster.install_crds(std::slice::from_ref(&definitions));
    }
}

#[test]
fn a_bad_record_or_document_costs_nothing_else() {
    let cluster = Cluster::start();
    let good = config_map("default", "good");
    cluster
        .create(&record("default", "default/mixed", "deployed", &[&json!({"metadata": ["hunter2"]}), &good]))
        .ok();
    let corrupt = merged(
        record("default", "default/corrupt", "deployed", &[]),
        json!({"data": {"release": "aHVudGVyMg=="}}),
    );
    cluster.create(&corrupt).ok();
    let titledeed = cluster.titledeed(json!({}));
    assert_eq!(owner(&cluster.create(&good).ok()).as_deref(), Some("default/mixed"));
    for metric in ["titledeed_undecodable_records_total", "titledeed_unreadable_documents_total"] {
        assert_eq!(titledeed.metric(metric, &[]), 1.0);
    }
    eventually("both are logged", || titledeed.logs().matches("release.v1.").count() >= 2);
    let logs = titledeed.logs();
    assert!(
        logs.contains("release.v1.corrupt.v1")
            && logs.contains("release.v1.mixed.v1")
            && !logs.contains("hunter2")
    );
}

#[test]
fn a_list_of_several_pages_is_read_whole_and_each_page_once() {
    let cluster = Cluster::start();
    let objects: Vec<_> = (0..1100).map(|n| config_map("default", &format!("c{n}"))).collect();
    for (n, object) in objects.iter().enumerate() {
        cluster.create(&record("default", &format!("default/r{n}"), "deployed", &[object])).ok();
    }
    let (titledeed, proxy) = cluster.titledeed_behind_proxy(json!({}));
    assert_eq!(titledeed.metric("titledeed_cache_entries", &[("type", "claims")]), 1100.0);
    let is_page = |request: &String| request.contains("/secrets?labelSelector") && request.contains("limit=");
    let pages: Vec<_> = proxy.requests().into_iter().filter(is_page).collect();
    let lists = titledeed.metric("titledeed_cache_relists_total", &[("source", "records/Secret")]);
    assert!(lists == 1.0 && pages.len() > 3, "{lists} lists of {pages:?}");
    assert_eq!(pages.iter().collect::<std::collections::BTreeSet<_>>().len(), pages.len());

    proxy.throttle(5);
    let replica = titledeed.replica();
    assert_eq!(replica.metric("titledeed_cache_entries", &[("type", "claims")]), 1100.0);
    assert_eq!(replica.metric("titledeed_watch_errors_total", &[]), 0.0, "a 429 restarts no list");
    let throttled = proxy.requests().into_iter().filter(is_page).skip(pages.len()).collect::<Vec<_>>();
    assert!(throttled.windows(2).any(|pair| pair[0] == pair[1]), "a page is asked for again");
}

#[test]
fn an_old_revision_is_read_once_it_counts_and_a_relist_drops_what_vanished() {
    let cluster = Cluster::start();
    let web = cluster.release(Helm::V4, "ui", "web");
    let [old, new] = ["old", "new"].map(|name| config_map("ui", name));
    web.install(&[&old]).ok();
    web.upgrade(&[&new]).ok();
    cluster.delete(&new).ok();
    let (_titledeed, proxy) = cluster.titledeed_behind_proxy(json!({}));
    let stamped = || [&old, &new].map(|object| owner(&cluster.dry_run().create(object).ok()).is_some());
    assert_eq!(stamped(), [false, true]);
    proxy.hold();
    cluster.delete(&web.records()[1]).ok();
    proxy.expire();
    proxy.release();
    eventually("the superseded revision holds the claim", || stamped() == [true, false]);
}

#[test]
fn until_it_has_synced_it_only_preserves_and_asks_issuers_to_retry() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    let web = cluster.release(Helm::V4, "ui", "web");
    let [owned, claimed] = ["owned", "claimed"].map(|name| config_map("ui", name));
    cluster.declare("p", json!({"claims": [web.claim(&claimed)]}));
    cluster.create(&object("v1", "ServiceAccount", "ui", "powerless")).ok();
    let mut serve = command("titledeed");
    serve.arg("serve").arg("--kubeconfig").arg(cluster.kubeconfig_for("ui", "powerless", &cluster.url));
    let unsynced = Server::spawn(serve, cluster.authority.clone(), [free_port(), free_port()]);
    eventually("it says what it waits for", || {
        unsynced
            .admin("/readyz")
            .is_some_and(|(code, body)| code == 503 && body.contains("cannot list secrets"))
    });
    assert_eq!([&unsynced, &*titledeed].map(|replica| replica.metric("titledeed_ready", &[])), [0.0, 1.0]);
    titledeed.route_to(&unsynced);
    cluster.create(&owned_by(owned.clone(), "ui/web")).ok();
    assert_eq!(owner(&cluster.replace(&owned).ok()), Some(web.id()));
    assert_eq!(owner(&cluster.dry_run().create(&claimed).ok()), None);
    cluster.create(&cluster_issuer("any")).fails_with(403, "not ready; retry");
}

#[test]
fn after_random_helm_operations_the_index_equals_a_fresh_replicas() {
    use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};

    let cluster = Cluster::start();
    // Remembered claims depend on history, and are left out of the comparison.
    let (titledeed, proxy) = cluster.titledeed_behind_proxy(json!({"remember": "0"}));
    let releases = Helm::BOTH.map(|helm| cluster.release(helm, "ui", helm.program()));
    let objects: Vec<_> = (0..8).map(|n| config_map("ui", &format!("c{n}"))).collect();
    let invalid = releases[0].config("invalid", json!({"not a key": ""}));
    let answers = |server: &Server| {
        let owners = objects.iter().map(|object| {
            let request = json!({"uid": "1", "kind": {"kind": "ConfigMap"}, "operation": "CREATE", "dryRun": true, "object": object});
            server.review("/mutate", &json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}))
        });
        let sizes =
            ["releases", "claims"].map(|what| server.metric("titledeed_cache_entries", &[("type", what)]));
        (owners.collect::<Vec<_>>(), sizes)
    };

    let steps = proptest::collection::vec(
        (0..2usize, 0..10, proptest::sample::subsequence(objects.clone(), 1..4)),
        60,
    );
    let mut succeeded = 0;
    let mut most_claims = 0.0f64;
    for (number, (which, step, shipped)) in
        steps.new_tree(&mut TestRunner::deterministic()).unwrap().current().iter().enumerate()
    {
        let (release, mut shipped): (_, Vec<_>) = (&releases[*which], shipped.iter().collect());
        shipped.extend((*step == 0).then_some(&invalid));
        let output = match step {
            0..=4 => {
                release.with_chart("upgrade", &shipped, &["--install", "--take-ownership", "--history-max=3"])
            }
            5 => release.run("rollback", &[]),
            6 => release.uninstall(),
            7 => release.run("uninstall", &["--keep-history"]),
            _ => {
                // Whatever the watch held back is lost, and only a relist can tell.
                proxy.expire();
                if *step == 8 {
                    proxy.hold()
                } else {
                    proxy.release()
                }
                continue;
            }
        };
        succeeded += usize::from(output.succeeded());
        if number % 6 == 5 {
            proxy.release();
            let fresh = answers(&titledeed.replica());
            eventually(&format!("the indexes agree after step {number}"), || answers(&titledeed) == fresh);
            most_claims = most_claims.max(fresh.1[1]);
        }
    }
    assert!(succeeded > 15 && most_claims > 3.0, "{succeeded} operations, {most_claims} claims");
}

#[test]
fn after_etcd_is_restored_the_cache_shows_the_backup_and_follows_again() {
    let mut cluster = Cluster::start_without_crds();
    let [saved, lost, later] = ["saved", "lost", "later"].map(|name| config_map("default", name));
    let release = |name: &str, object| record("default", &format!("default/{name}"), "deployed", &[object]);
    cluster.create(&release("saved", &saved)).ok();
    let running = cluster.titledeed(json!({}));
    // This replica is stopped during the outage, so only the resourceVersion can tell it what happened.
    let frozen = running.replica();
    cluster.back_up_etcd();

    // Far more writes than the API server makes when it starts.
    let counter = config_map("default", "counter");
    (0..200).for_each(|n| drop(cluster.apply(&labelled(&counter, "n", &n.to_string())).ok()));
    cluster.delete(&release("saved", &saved)).ok();
    cluster.create(&release("lost", &lost)).ok();
    let claimed = |server: &Server| {
        [&saved, &lost, &later].map(|object| {
            let request = json!({"uid": "1", "kind": {"kind": "ConfigMap"}, "operation": "CREATE", "dryRun": true, "object": object});
            let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
            server.review("/mutate", &review)["patch"].is_string()
        })
    };
    let both_show = |wanted| {
        eventually("both caches show it", || claimed(&running) == wanted && claimed(&frozen) == wanted)
    };
    both_show([false, true, false]);

    frozen.signal("STOP");
    cluster.restore_etcd();
    frozen.signal("CONT");
    both_show([true, false, false]);
    cluster.create(&release("later", &later)).ok();
    both_show([true, false, true]);
}
