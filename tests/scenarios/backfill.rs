//! Repairs of objects that nobody writes.

use std::time::Instant;

use crate::steps::*;

fn managers(object: &Value) -> Vec<&str> {
    object["metadata"]["managedFields"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["manager"].as_str().unwrap())
        .collect()
}

fn settled(cluster: &Cluster, object: &Value, release: &Release) -> bool {
    let stored = cluster.get(object).ok();
    owner(&stored) == Some(release.id()) && !managers(&stored).contains(&"titledeed")
}

#[test]
fn an_existing_object_is_stamped_and_helm_meets_no_conflict_of_ours() {
    let cluster = Cluster::start();
    let mut titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("fill") {
        let web = cluster.release(helm, &namespace, "web");
        let version = |value: &str| ["first", "outage"].map(|name| web.config(name, json!({"mode": value})));
        let [first, outage] = version("operator");
        cluster.recreate(&first).ok();
        cluster.declare(&namespace, json!({"claims": [web.claim(&first), web.claim(&outage)]}));
        within(BACKFILL, "a new claim is backfilled", || settled(&cluster, &first, &web));

        titledeed.kill();
        assert_eq!(owner(&cluster.recreate(&outage).ok()), None);
        titledeed.restart();
        within(BACKFILL, "a write that slipped by is backfilled", || settled(&cluster, &outage, &web));

        web.install(&version("one").each_ref()).ok();
        web.upgrade(&version("two").each_ref()).ok();
        web.run("rollback", &["1"]).ok();
        assert_eq!(cluster.get(&first).ok()["data"]["mode"], "one");

        // A takeover changes the very keys that backfill wrote.
        let taken = web.config("taken", json!({}));
        cluster.recreate(&taken).ok();
        cluster.declare(&namespace, json!({"claims": [web.claim(&taken)]}));
        within(BACKFILL, "it is stamped", || settled(&cluster, &taken, &web));
        cluster.declare(&namespace, json!({"claims": []}));
        cluster
            .release(helm, &namespace, "next")
            .with_chart("install", &[&taken], &["--take-ownership"])
            .ok();
    }

    // A replica that dies between its two writes leaves the object like this.
    let cut_short = owned_by(config_map("default", "cut-short"), "default/web");
    cluster.manager("titledeed").create(&cut_short).ok();
    within(BACKFILL, "our entry is removed", || managers(&cluster.get(&cut_short).ok()) == ["unmanaged"]);
}

#[test]
fn two_replicas_lose_no_concurrent_write_and_honour_exclusions() {
    let cluster = Cluster::start();
    let selector = json!({"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]});
    let titledeed = cluster.titledeed(json!({"objectSelector": selector, "namespaceSelector": selector}));
    let _second = titledeed.replica();
    let web = cluster.release(Helm::V4, "ui", "web");
    for (name, label) in [("ignored", IGNORE), ("unselected", "skip")] {
        cluster.create(&labelled(&object("v1", "Namespace", "", name), label, "true")).ok();
    }
    let mut excluded =
        ["kube-system", NAMESPACE, "ignored", "unselected"].map(|ns| config_map(ns, "a")).to_vec();
    excluded.extend([
        annotated(&config_map("ui", "a"), IGNORE, "true"),
        labelled(&config_map("ui", "b"), "skip", "1"),
    ]);
    let busy: Vec<_> = (0..20).map(|n| config_map("ui", &format!("busy{n}"))).collect();
    let last = config_map("ui", "zz-sorts-last");
    let all = || excluded.iter().chain(&busy).chain([&last]);
    all().for_each(|object| drop(cluster.create(object).ok()));

    cluster
        .create(&policy("p", json!({"claims": all().map(|object| web.claim(object)).collect::<Vec<_>>()})))
        .ok();
    let mut writes = 0;
    within(BACKFILL * 2, "all are stamped while being written", || {
        writes += 1;
        busy.iter()
            .for_each(|object| drop(cluster.patch(object, json!({"data": {format!("k{writes}"): ""}})).ok()));
        busy.iter().chain([&last]).all(|object| settled(&cluster, object, &web))
    });
    for object in &busy {
        assert_eq!(cluster.get(object).ok()["data"].as_object().unwrap().len(), writes);
    }
    for object in &excluded {
        assert_eq!(cluster.owner_of(object), None, "{object}");
    }
}

#[test]
fn a_controller_that_strips_the_keys_causes_a_back_off_not_a_storm() {
    let cluster = Cluster::start();
    // Admission would put the keys straight back, and backfill would never see the fight.
    let mut titledeed = cluster.titledeed(json!({"auditRules": ["preserve"]}));
    let web = cluster.release(Helm::V4, "ui", "web");
    let bare = config_map("ui", "contested");
    cluster.create(&bare).ok();
    cluster.declare("p", json!({"claims": [web.claim(&bare)]}));
    let loops = |server: &Server| server.metric("titledeed_repair_loops_total", &[("kind", "ConfigMap")]);
    let mut stamps = Vec::new();
    eventually("backfill has backed off twice", || {
        if settled(&cluster, &bare, &web) {
            stamps.push(Instant::now());
            cluster.replace(&bare).ok();
        }
        stamps.len() == 4
    });
    assert!((stamps[3] - stamps[2]).as_secs() >= 3, "the fourth repair waits");
    eventually("it is counted", || loops(&titledeed) == 2.0);
    assert_eq!(titledeed.metric("titledeed_backfill_writes_total", &[("result", "repaired")]), 4.0);
    eventually("it is logged", || {
        titledeed.logs().contains("keeps undoing this repair; backing off for 10 s")
    });

    titledeed.reconfigure(json!({}));
    within(BACKFILL, "it is stamped", || settled(&cluster, &bare, &web));
    let versions: Vec<_> =
        (0..30).map(|_| cluster.replace(&bare).ok()["metadata"]["resourceVersion"].take()).collect();
    assert_eq!(versions[1], versions[29], "a repaired write changes nothing, so it wakes no controller");
    assert_eq!(loops(&titledeed), 1.0);
}

#[test]
fn a_lagging_watch_makes_it_stamp_nothing_for_a_release_that_has_let_go() {
    let cluster = Cluster::start();
    let (titledeed, proxy) = cluster.titledeed_behind_proxy(json!({"auditRules": ["preserve"]}));
    let web = cluster.release(Helm::V4, "ui", "web");
    let [dropped, listed] = ["dropped", "listed"].map(|name| config_map("ui", name));
    web.install(&[&annotated(&dropped, KEEP, "keep"), &listed]).ok();
    cluster.catch_up(&titledeed);
    proxy.hold_only("/secrets");
    web.upgrade(&[&listed]).ok();
    for object in [&dropped, &listed] {
        assert_eq!(owner(&cluster.replace(object).ok()), None);
    }
    within(BACKFILL, "the later of the two is stamped", || settled(&cluster, &listed, &web));
    assert_eq!(cluster.owner_of(&dropped), None);
}

#[test]
fn a_claim_that_was_deleted_while_its_watch_lagged_stamps_nothing() {
    let cluster = Cluster::start();
    let (_titledeed, proxy) = cluster.titledeed_behind_proxy(json!({}));
    let web = cluster.release(Helm::V4, "ui", "web");
    let [withdrawn, standing] = ["a-withdrawn", "b-standing"].map(|name| config_map("ui", name));
    cluster.declare("withdrawn", json!({"claims": [web.claim(&withdrawn)]}));
    cluster.declare("standing", json!({"claims": [web.claim(&standing)]}));
    proxy.hold_only("/ownershippolicies");
    cluster.delete(&policy("withdrawn", json!({}))).ok();
    for object in [&withdrawn, &standing] {
        // The opt-out gets the object past admission, so that only backfill can stamp it.
        cluster.create(&annotated(object, IGNORE, "true")).ok();
        cluster.annotate(object, IGNORE, Value::Null).ok();
    }
    eventually("the later of the two is stamped", || settled(&cluster, &standing, &web));
    assert_eq!(cluster.owner_of(&withdrawn), None);
}

#[test]
fn a_broken_watch_stops_only_the_repairs_that_rest_on_it() {
    let cluster = Cluster::start();
    let (titledeed, proxy) = cluster.titledeed_behind_proxy(json!({}));
    let web = cluster.release(Helm::V4, "ui", "web");
    let [first, second] = ["first", "second"].map(|name| config_map("ui", name));
    let flux = helm_release("ui", "db");
    [&first, &second, &flux].into_iter().for_each(|object| drop(cluster.create(object).ok()));
    let break_only = |path, source| {
        proxy.refuse_only(path);
        let stale = |labels: &[_]| titledeed.metric("titledeed_cache_stale", labels);
        eventually("that source alone is stale", || stale(&[("source", source)]) == 1.0 && stale(&[]) == 1.0);
    };
    let waits = || cluster.get(&flux).ok()["spec"]["install"]["disableWait"] != true;

    // An ApplicationDefinition can say how a HelmRelease waits, but nothing about owners.
    break_only("/applicationdefinitions", "definitions");
    cluster.declare("first", json!({"claims": [web.claim(&first)]}));
    eventually("a claim is backfilled", || settled(&cluster, &first, &web));

    // ConfigMaps sort first, so this stamp would come before the wait setting.
    break_only("/secrets labelSelector", "records/Secret");
    let spec = json!({"claims": [web.claim(&second)], "waitRules": [{"selector": {}, "wait": "Disabled"}]});
    let stored = cluster.create(&policy("second", spec)).ok();
    eventually("a wait rule is backfilled", || !waits());
    assert_eq!(cluster.owner_of(&second), None);
    assert!(cluster.get(&stored).ok()["status"].is_null(), "the state of a claim rests on the records");

    proxy.refuse_nothing();
    eventually("what was held back is done", || {
        settled(&cluster, &second, &web) && cluster.get(&stored).ok()["status"].is_object()
    });
}

#[test]
fn a_wait_rule_that_was_deleted_while_its_watch_was_down_changes_nothing() {
    let cluster = Cluster::start();
    let (titledeed, proxy) = cluster.titledeed_behind_proxy(json!({}));
    cluster.namespace("ui");
    cluster.declare("withdrawn", json!({"waitRules": [{"selector": {}, "wait": "Disabled"}]}));
    proxy.refuse_only("/ownershippolicies");
    eventually("it is stale", || titledeed.metric("titledeed_cache_stale", &[("source", "policies")]) == 1.0);
    cluster.delete(&policy("withdrawn", json!({}))).ok();

    // The opt-out gets the object past admission.
    let flux = helm_release("ui", "db");
    cluster.create(&annotated(&flux, IGNORE, "true")).ok();
    cluster.annotate(&flux, IGNORE, Value::Null).ok();

    // Removing our own entry rests on no policy. Once the second removal is done, backfill has finished the first.
    for name in ["first", "second"] {
        let cut_short = owned_by(config_map("ui", name), "ui/web");
        cluster.manager("titledeed").create(&cut_short).ok();
        eventually("our entry is removed", || managers(&cluster.get(&cut_short).ok()) == ["unmanaged"]);
    }
    assert_eq!(cluster.get(&flux).ok()["spec"]["install"]["disableWait"], Value::Null);
}

#[test]
fn declared_claims_share_one_confirmation_of_the_policies() {
    let cluster = Cluster::start();
    let (_titledeed, proxy) = cluster.titledeed_behind_proxy(json!({}));
    let web = cluster.release(Helm::V4, "ui", "web");
    let objects: Vec<_> = (0..60).map(|n| config_map("ui", &format!("c{n}"))).collect();
    objects.iter().for_each(|object| drop(cluster.create(object).ok()));
    let is_list = |request: &&String| request.contains("/ownershippolicies?limit=");
    let lists = || proxy.requests().iter().filter(is_list).count();
    let before = lists();
    cluster
        .declare("p", json!({"claims": objects.iter().map(|object| web.claim(object)).collect::<Vec<_>>()}));
    eventually("all are stamped", || objects.iter().all(|object| settled(&cluster, object, &web)));
    assert!((1..=30).contains(&(lists() - before)), "{} lists", lists() - before);
}

#[test]
fn a_namespace_that_is_no_longer_excluded_is_backfilled() {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({}));
    let web = cluster.release(Helm::V4, "ui", "web");
    let namespace = object("v1", "Namespace", "", "ui");
    let bare = config_map("ui", "settings");
    cluster.create(&bare).ok();
    cluster.patch(&namespace, json!({"metadata": {"labels": {IGNORE: "true"}}})).ok();
    let status = cluster.declare("p", json!({"claims": [web.claim(&bare)]}));
    assert_eq!((&status["entries"][0]["state"], cluster.owner_of(&bare)), (&json!("Unmatched"), None));
    cluster.patch(&namespace, json!({"metadata": {"labels": {IGNORE: null}}})).ok();
    eventually("the claim takes effect", || {
        let status = cluster.get(&policy("p", json!({}))).ok()["status"].take();
        settled(&cluster, &bare, &web) && status["entries"][0]["state"] == "InForce"
    });
}
