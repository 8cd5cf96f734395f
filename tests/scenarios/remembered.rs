//! Claims that outlast an uninstall.

use crate::steps::*;

fn stored(cluster: &Cluster, namespace: &str) -> Reply {
    cluster.get(&config_map(NAMESPACE, &format!("titledeed-remembered-{namespace}")))
}

#[test]
fn uninstall_recreate_reinstall_needs_no_configuration() {
    let cluster = Cluster::start();
    let shipped = |web: &Release| web.config("settings", json!({"mode": "chart-value"}));
    let bare = |web: &Release| web.config("settings", json!({"mode": "operator"}));
    for (helm, namespace) in each_helm("harm") {
        let web = cluster.release(helm, &namespace, "web");
        web.install(&[&shipped(&web)]).ok();
        web.uninstall().ok();
        cluster.recreate(&bare(&web)).ok();
        web.install(&[&shipped(&web)]).fails_with(NOT_OWNED);
    }
    let mut titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("cure") {
        let web = cluster.release(helm, &namespace, "web");
        web.install(&[&shipped(&web)]).ok();
        for (restart, flags) in [(false, &[][..]), (true, &[]), (false, &["--keep-history"])] {
            web.run("uninstall", flags).ok();
            cluster.catch_up(&titledeed);
            if restart {
                eventually("the claim is stored", || stored(&cluster, &namespace).succeeded());
                titledeed.restart();
            }
            let created = cluster.recreate(&bare(&web)).warns("which may overwrite or delete it");
            web.with_chart("install", &[&shipped(&web)], &["--replace"]).ok();
            assert_eq!(cluster.uid(&created), created["metadata"]["uid"]);
        }
        assert!(!stored(&cluster, &namespace).ok().to_string().contains("chart-value"), "names only");
    }
}

#[test]
fn the_claim_holds_while_the_uninstall_runs_and_every_replica_has_it() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("race") {
        let web = cluster.release(helm, &namespace, "web");
        let objects: Vec<_> = (0..10).map(|n| web.config(&format!("c{n}"), json!({}))).collect();
        let objects: Vec<_> = objects.iter().collect();
        web.install(&objects).ok();
        cluster.catch_up(&titledeed);
        let api = cluster.manager("operator");
        let bare = objects[0];
        std::thread::scope(|scope| {
            let operator = scope.spawn(|| {
                let start = std::time::Instant::now();
                // The operator writes as fast as it can, so that a write lands in the middle of the uninstall.
                while api.exists(bare) && start.elapsed().as_secs() < 60 {}
                api.create(bare).ok()
            });
            web.uninstall().ok();
            assert_eq!(owner(&operator.join().unwrap()), Some(web.id()));
        });

        eventually("the claim is stored", || stored(&cluster, &namespace).succeeded());
        let late = titledeed.replica();
        titledeed.route_to(&late);
        assert_eq!(
            owner(&cluster.create(objects[1]).ok()),
            Some(web.id()),
            "this replica never saw the release"
        );
        titledeed.route_to(&titledeed);
        web.install(&objects).ok();
    }
}

#[test]
fn only_an_uninstall_is_remembered_and_only_for_a_while() {
    let cluster = Cluster::start();
    let mut titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("not") {
        let web = cluster.release(helm, &namespace, "web");
        let [dropped, foreign, by_hand, never] =
            ["dropped", "foreign", "by-hand", "never"].map(|n| web.config(n, json!({})));
        web.install(&[&dropped, &foreign]).ok();
        web.upgrade(&[&foreign]).ok();
        web.uninstall().ok();

        let erased = cluster.release(helm, &namespace, "erased");
        erased.install(&[&by_hand]).ok();
        cluster.delete(&erased.records()[0]).ok();

        let invalid = web.config("invalid", json!({"not a key": ""}));
        let atomic = if helm == Helm::V3 { "--atomic" } else { "--rollback-on-failure" };
        let failed = cluster.release(helm, &namespace, "failed");
        failed.with_chart("install", &[&never, &invalid], &[atomic]).fails_with("has been uninstalled");

        cluster.catch_up(&titledeed);
        for object in
            [&dropped, &by_hand, &never, &annotated(&foreign, "argocd.argoproj.io/tracking-id", "app")]
        {
            assert_eq!(owner(&cluster.recreate(object).ok()), None, "{object}");
        }
        assert_eq!(owner(&cluster.recreate(&foreign).ok()), Some(web.id()));
        eventually("the claim is stored", || stored(&cluster, &namespace).succeeded());
    }
    titledeed.reconfigure(json!({"remember": "2s"}));
    for (_, namespace) in each_helm("not") {
        eventually("the expired claim is cleaned up", || stored(&cluster, &namespace).code == 404);
        assert_eq!(owner(&cluster.recreate(&config_map(&namespace, "foreign")).ok()), None);
    }
}
