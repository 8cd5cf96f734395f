//! A repair breaks nothing, a write that fails is no repair, and an answer names no other tenant's objects.

use crate::steps::*;

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// A PUT with no resourceVersion and no uid, as sent by an operator that builds the object afresh.
fn overwrite(cluster: &Cluster, object: &Value) -> Value {
    let path = format!("{}?fieldManager=operator", cluster.path(object));
    let reply = cluster.request(reqwest::Method::PUT, &path).json(object).send().unwrap();
    // A custom resource takes no PUT without a resourceVersion.
    if reply.status() == 422 {
        cluster.manager("operator").replace(object).ok()
    } else {
        reply.json().unwrap()
    }
}

#[test]
fn every_repair_can_be_repeated_and_helm_still_upgrades() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("repeat") {
        let web = cluster.release(helm, &namespace, "web");
        let version = |value: &str| {
            let name = |object| labelled(&object, "writer", value);
            [
                web.config("settings", json!({"mode": value})),
                web.config("restored", json!({"mode": value})),
                name(object("v1", "Secret", &namespace, "app")),
                name(deployment(&namespace, "app", "app")),
                name(helm_release(&namespace, "child")),
            ]
        };
        let shipped = version("chart");
        let operators = version("operator");
        let claim = merged(web.claim(&shipped[1]), json!({"restoreData": true}));
        let rule = json!({"selector": {}, "namespaces": [namespace], "wait": "Disabled"});
        cluster.declare(&namespace, json!({"claims": [claim], "waitRules": [rule]}));
        web.install(&shipped.each_ref()).ok();
        cluster.catch_up(&titledeed);
        for is_recreated in [false, true] {
            for object in &operators {
                if is_recreated {
                    cluster.recreate(object).ok();
                }
                let stored = [(); 3].map(|()| overwrite(&cluster, object));
                assert!(stored.iter().all(|object| owner(object) == Some(web.id())), "{stored:?}");
                assert_eq!(stored[1], stored[2], "the same write changes nothing");
            }
            web.upgrade(&shipped.each_ref()).ok();
            assert_eq!(cluster.get(&shipped[0]).ok()["data"]["mode"], "chart");
        }

        // The note of a former owner is a repair too.
        let new = cluster.release(helm, &format!("{namespace}-new"), "new");
        let role = cluster_role(&namespace);
        web.upgrade(&[&role]).ok();
        new.take(&[&labelled(&role, "writer", "chart")]).ok();
        let stored = [(); 3].map(|()| overwrite(&cluster, &labelled(&role, "writer", "operator")));
        assert_eq!(stored[1], stored[2]);
        assert_eq!(stored[2]["metadata"]["annotations"]["titledeed.dev/former-owners"], web.id());
        new.upgrade(&[&labelled(&role, "writer", "chart")]).ok();
    }
}

#[test]
fn an_object_of_another_tool_is_stamped_only_on_a_declared_claim() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    let web = cluster.release(Helm::V4, "tools", "web");
    let shipped =
        [object("v1", "Secret", "tools", "password"), config_map("tools", "a"), config_map("tools", "z")];
    let [secret, settings, last] = &shipped;
    web.install(&shipped.each_ref()).ok();
    cluster.catch_up(&titledeed);
    let operators = [secret, settings].map(|object| labelled(object, MANAGED_BY, "db-operator"));
    for object in &operators {
        assert_eq!(cluster.recreate(object).ok()["metadata"]["labels"], object["metadata"]["labels"]);
    }
    // The opt-out gets the object past admission. Backfill goes in key order, so this object comes last.
    cluster.recreate(&annotated(last, IGNORE, "true")).ok();
    cluster.annotate(last, IGNORE, Value::Null).ok();
    eventually("backfill has made a pass", || cluster.owner_of(last).is_some());
    assert_eq!(cluster.owner_of(settings), None);

    cluster.declare("tools", json!({"claims": [web.claim(secret), web.claim(settings)]}));
    eventually("backfill heeds the claim", || cluster.owner_of(settings) == Some(web.id()));
    assert_eq!(owner(&cluster.recreate(&operators[0]).ok()), Some(web.id()));
}

#[test]
fn a_write_that_is_bound_to_fail_is_no_repair() {
    let cluster = Cluster::start();
    let web = cluster.release(Helm::V4, "ui", "web");
    let [settings, last] = ["settings", "last"].map(|name| config_map("ui", name));
    web.install(&[&settings, &last]).ok();
    let titledeed = cluster.titledeed(json!({}));
    let stale = merged(settings.clone(), json!({"metadata": {"resourceVersion": "1"}}));
    for _ in 0..25 {
        cluster.create(&settings).fails_with(409, "already exists");
        cluster.replace(&stale).fails_with(409, "the object has been modified");
    }
    for metric in ["titledeed_decisions_total", "titledeed_repair_loops_total"] {
        assert_eq!(titledeed.metric(metric, &[]), 0.0);
    }

    // A create that follows a deletion at once does count as a repair. Events go out in order.
    cluster.recreate(&last).ok();
    assert_eq!(decisions(&titledeed, "stamp", "repaired"), 1.0);
    let events = eventually_some("there is an Event", || {
        Some(cluster.list("v1", "Event", "ui", "")).filter(|events| !events.is_empty())
    });
    assert!(events.iter().all(|event| event["involvedObject"]["name"] == "last"), "{events:?}");
}

#[test]
fn a_duplicate_in_another_namespace_is_named_by_that_namespace_alone() {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({"scan": {"interval": "1s"}}));
    let target = json!({"spec": {"storageNamespace": "bank", "releaseName": "db"}});
    let [theirs, ours] = [("bank", "secret-merger"), ("shop", "probe")].map(|(namespace, name)| {
        cluster.namespace(namespace);
        merged(helm_release(namespace, name), target.clone())
    });
    cluster.create(&theirs).ok();
    eventually("the first is known", || !cluster.dry_run().create(&ours).succeeded());
    let refusal = cluster.create(&ours).fails_with(403, "and a HelmRelease in namespace bank both manage");
    let event =
        eventually_some("there is an Event", || cluster.list("v1", "Event", "shop", "").pop()).to_string();
    assert!(event.contains("in namespace bank") && !(refusal + &event).contains("secret-merger"));

    // Two HelmReleases that store a release in a third namespace only get a warning, and then the scan's finding.
    for release in [&theirs, &ours] {
        let mut other = merged(release.clone(), json!({"spec": {"storageNamespace": "default"}}));
        other["metadata"]["name"] = format!("{}-2", release["metadata"]["name"].as_str().unwrap()).into();
        cluster.create(&other).ok();
    }
    let is_its =
        |event: &Value| event["reason"] == "Finding" && event["message"].to_string().contains("duplicate");
    let finding = eventually_some("the scan reports it", || {
        cluster.list("v1", "Event", "", "").into_iter().find(is_its)
    });
    assert!(finding["message"].to_string().contains("and a HelmRelease in namespace"), "{finding}");
}

#[test]
fn the_items_of_a_typed_list_are_stamped_and_guarded() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("typed") {
        let [old, new] = ["old", "new"].map(|name| cluster.release(helm, &namespace, name));
        let item = config_map(&namespace, "item");
        let list =
            json!({"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "item"}}]});
        old.install(&[&list]).ok();
        cluster.catch_up(&titledeed);
        assert_eq!(owner(&cluster.recreate(&item).ok()), Some(old.id()));
        new.take(&[&list]).ok();
        old.uninstall().ok();
        assert_eq!(cluster.owner_of(&item), Some(new.id()));
    }
}

#[test]
fn helm_4_still_stops_before_it_puts_back_a_secret_that_was_rotated() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    let web = cluster.release(Helm::V4, "ui", "web");
    let secret = |writer: &str, password: &str| {
        let secret = merged(object("v1", "Secret", "ui", "db"), json!({"data": {"password": password}}));
        labelled(&secret, "writer", writer)
    };
    let shipped = secret("chart", "b2xk");
    let rotated = secret("operator", "bmV3");
    web.install(&[&shipped]).ok();
    cluster.catch_up(&titledeed);
    for is_recreated in [false, true] {
        if is_recreated {
            cluster.recreate(&rotated).ok();
        }
        let stored = [(); 3].map(|()| overwrite(&cluster, &rotated));
        assert_eq!(owner(&stored[2]), Some(web.id()));
        assert_eq!(stored[1]["data"], stored[2]["data"]);
        let conflict = web.upgrade(&[&shipped]).fails_with(".data.password");
        assert!(!conflict.contains("labels.writer"), "the other fields are freed: {conflict}");
        assert_eq!(cluster.get(&shipped).ok()["data"], rotated["data"]);
    }
    web.upgrade(&[&secret("chart", "bmV3")]).ok();
}

#[test]
fn a_deletion_that_ignores_not_found_is_told_that_the_object_stays() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    let moved = owned_by(config_map("default", "moved"), "default/new");
    cluster.create(&moved).ok();
    cluster.create(&record("default", "default/old", "uninstalling", &[&moved])).ok();
    cluster.catch_up(&titledeed);
    let said = cluster.kubectl(&["delete", "configmap/moved", "--ignore-not-found", "--wait=false"]).ok();
    assert!(
        said.contains("Warning: titledeed: ConfigMap default/moved still exists and was not deleted"),
        "{said}"
    );
}
