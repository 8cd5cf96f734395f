//! Stamp, Preserve, Free the fields and Restore data, at admission.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::steps::*;

const RESTORE_DATA: &str = "titledeed.dev/restore-data";

#[test]
fn a_declared_claim_lets_a_plain_install_adopt_a_bare_config_map() {
    let cluster = Cluster::start();
    for (helm, namespace) in each_helm("harm") {
        let web = cluster.release(helm, &namespace, "web");
        cluster.recreate(&web.config("settings", json!({"mode": "operator"}))).ok();
        web.install(&[&web.config("settings", json!({"mode": "chart"}))]).fails_with(NOT_OWNED);
    }
    let _titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("cure") {
        let web = cluster.release(helm, &namespace, "web");
        let shipped = web.config("settings", json!({"mode": "chart"}));
        cluster.declare(&namespace, json!({"claims": [web.claim(&shipped)]}));
        let created = cluster.recreate(&web.config("settings", json!({"mode": "operator"}))).ok();
        assert_eq!(owner(&created), Some(web.id()));
        // A write that owns nothing new must not cost the placeholder, or Helm 4 would conflict after all.
        cluster.manager("operator").replace(&created).ok();
        web.install(&[&shipped]).ok();
        let stored = cluster.get(&shipped).ok();
        assert_eq!(
            (&stored["metadata"]["uid"], &stored["data"]),
            (&created["metadata"]["uid"], &shipped["data"])
        );
    }
}

#[test]
fn a_kept_object_survives_a_stripping_put_and_is_adopted_again() {
    let cluster = Cluster::start();
    let play = |helm, namespace: &str| {
        let web = cluster.release(helm, namespace, "web");
        let shipped = annotated(&web.config("settings", json!({"mode": "chart"})), KEEP, "keep");
        web.install(&[&shipped]).ok();
        let put = cluster.manager("operator").replace(&web.config("settings", json!({"mode": "operator"})));
        web.uninstall().ok();
        (put, web.install(&[&shipped]), cluster.get(&shipped).ok())
    };
    for (helm, namespace) in each_helm("harm") {
        play(helm, &namespace).1.fails_with(NOT_OWNED);
    }
    let titledeed = cluster.titledeed(json!({"remember": "0"}));
    for (helm, namespace) in each_helm("cure") {
        let (put, install, stored) = play(helm, &namespace);
        let put = put.warns("to disown it on purpose, annotate it titledeed.dev/ignore=true");
        assert_eq!(put["metadata"]["annotations"][KEEP], "keep");
        install.ok();
        assert_eq!(
            (&stored["metadata"]["uid"], &stored["data"]["mode"]),
            (&put["metadata"]["uid"], &json!("chart"))
        );
    }
    assert_eq!(decisions(&titledeed, "preserve", "repaired"), 2.0);
}

#[test]
fn a_recreated_object_gets_its_identity_and_keep_in_the_creates_own_reply() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    cluster.namespace("flux-system");
    for (helm, namespace) in each_helm("live") {
        let web = cluster.release(helm, &namespace, &namespace);
        let bare = web.config("settings", json!({}));
        web.install(&[&annotated(&bare, KEEP, "keep")]).ok();
        let check = || {
            cluster.catch_up(&titledeed);
            let created = cluster.recreate(&bare).ok();
            assert_eq!(
                (owner(&created), &created["metadata"]["annotations"][KEEP]),
                (Some(web.id()), &json!("keep"))
            );
        };
        check();
        // Flux keeps the records beside the HelmRelease, away from the release.
        let mut record = web.records().remove(0);
        cluster.delete(&record).ok();
        record["metadata"] = json!({"name": record["metadata"]["name"], "namespace": "flux-system", "labels": record["metadata"]["labels"]});
        cluster.create(&record).ok();
        check();

        let other = web.config("other", json!({}));
        let stored = format!("{namespace}/stored");
        let chart = Chart::new(std::slice::from_ref(&other));
        let args = ["install", "stored", chart.path(), "-n", &namespace];
        run(cluster.command(helm.program()).env("HELM_DRIVER", "configmap").args(args)).ok();
        cluster.delete(&other).ok();
        eventually("the ConfigMap driver's record counts", || {
            owner(&cluster.dry_run().create(&other).ok()) == Some(stored.clone())
        });
        let records = cluster.list("v1", "ConfigMap", &namespace, "owner=helm");
        assert!(records.len() == 1 && records[0]["metadata"]["annotations"].is_null());
    }
}

#[test]
fn helm_4_upgrades_over_a_recreated_object_and_extra_keys_stay() {
    let cluster = Cluster::start();
    let web = cluster.release(Helm::V4, "ui", "web");
    let shipped = web.config("settings", json!({"mode": "chart"}));
    let operators = web.config("settings", json!({"mode": "operator", "extra": "1"}));
    web.install(&[&shipped]).ok();
    cluster.recreate(&owned_by(operators.clone(), "ui/web")).ok();
    web.upgrade(&[&shipped]).fails_with("conflict with \"operator\"");

    let _titledeed = cluster.titledeed(json!({}));
    cluster.recreate(&operators).ok();
    web.upgrade(&[&shipped]).ok();
    assert_eq!(cluster.get(&shipped).ok()["data"], json!({"mode": "chart", "extra": "1"}));
}

#[test]
fn restore_data_adds_missing_keys_and_overwrites_none() {
    let cluster = Cluster::start();
    let mut titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("restore") {
        let web = cluster.release(helm, &namespace, "web");
        let data = web.config("settings", json!({"mode": "chart", "token": "hunter2\nline"}));
        let shipped = merged(data, json!({"binaryData": {"blob": "AAEC"}}));
        let operators = web.config("settings", json!({"mode": "operator"}));
        web.install(&[&shipped]).ok();
        cluster.catch_up(&titledeed);
        assert_eq!(cluster.recreate(&operators).ok()["data"], operators["data"], "only a policy asks for it");

        cluster.declare(
            &namespace,
            json!({"claims": [merged(web.claim(&shipped), json!({"restoreData": true}))]}),
        );
        let restored = |object: &Value| {
            object["data"] == json!({"mode": "operator", "token": "hunter2\nline"})
                && object["binaryData"] == shipped["binaryData"]
        };
        // A dry run needs only the right to create, and a review needs no right at all.
        cluster.delete(&operators).ok();
        let dry_run = format!("{:?}", cluster.dry_run().create(&operators));
        let request =
            json!({"uid": "1", "kind": {"kind": "ConfigMap"}, "operation": "CREATE", "object": operators});
        let review =
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let patch = BASE64_STANDARD.decode(titledeed.review("/mutate", &review)["patch"].as_str().unwrap());
        for answer in [dry_run, String::from_utf8(patch.unwrap()).unwrap()] {
            assert!(
                answer.contains("restore-data") && !answer.contains("hunter2") && !answer.contains("AAEC")
            );
        }

        // Backfill would back off from the third repair of one object.
        for _ in 0..5 {
            let reply = cluster.recreate(&operators);
            let start = std::time::Instant::now();
            assert!(reply.ok()["data"] == operators["data"] && !reply.warnings.concat().contains("hunter2"));
            within(BACKFILL, "the data is restored", || restored(&cluster.get(&shipped).ok()));
            println!("restored after {:?}", start.elapsed());
            assert!(cluster.get(&shipped).ok()["metadata"]["annotations"][RESTORE_DATA].is_null());
        }
        assert_eq!(titledeed.metric("titledeed_repair_loops_total", &[]), 0.0);

        titledeed.kill();
        cluster.recreate(&operators).ok();
        titledeed.restart();
        within(BACKFILL, "backfill restores it too", || restored(&cluster.get(&shipped).ok()));
        web.upgrade(&[&shipped]).ok();
    }
    let events = Value::from(cluster.list("v1", "Event", "", "")).to_string();
    eventually("it is logged", || titledeed.logs().contains("data.token"));
    assert!(!(titledeed.logs() + &events).contains("hunter2"));
}

#[test]
fn deliberate_writes_are_stored_as_written() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("hands-off") {
        let web = cluster.release(helm, &namespace, "web");
        let [disowned, moved, unclaimed] =
            ["disowned", "moved", "web-config"].map(|name| web.config(name, json!({"a": "1"})));
        web.install(&[&disowned, &moved]).ok();
        cluster.catch_up(&titledeed);
        let kubectl = |args: &[&str]| cluster.kubectl(&[args, &["-n", &namespace]].concat()).ok();

        let created = cluster.create(&unclaimed).ok();
        assert!(created["metadata"]["labels"].is_null() && created["metadata"]["annotations"].is_null());
        kubectl(&["label", "configmap/web-config", "app.kubernetes.io/managed-by=Helm"]);
        assert!(cluster.get(&unclaimed).ok()["metadata"]["annotations"].is_null());
        let home = format!("meta.helm.sh/release-namespace={namespace}");
        kubectl(&["annotate", "configmap/web-config", "meta.helm.sh/release-name=adopter", &home]);
        cluster.release(helm, &namespace, "adopter").install(&[&unclaimed]).ok();

        let opted_out = annotated(&disowned, IGNORE, "true");
        assert_eq!(cluster.replace(&opted_out).ok()["metadata"]["annotations"], json!({IGNORE: "true"}));
        assert_eq!(owner(&cluster.recreate(&opted_out).ok()), None);

        let said = kubectl(&["annotate", "--overwrite", "configmap/moved", "meta.helm.sh/release-name=next"]);
        assert!(said.contains("Warning: titledeed") && said.contains("still lists it"), "{said}");
        assert_eq!(cluster.owner_of(&moved), Some(format!("{namespace}/next")));
    }
    let repairs = titledeed.metric("titledeed_decisions_total", &[("outcome", "repaired")]);
    assert_eq!(repairs, decisions(&titledeed, "delete-guard", "repaired"), "only former owners are noted");
}

#[test]
fn a_forged_record_gains_no_object_and_causes_no_denial() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({"onTakeover": "deny"}));
    cluster.namespace("tenant");
    for (helm, namespace) in each_helm("victim") {
        let victim = cluster.release(helm, &namespace, &namespace);
        let [own, bare, later] = ["own", "bare", "later"].map(|name| victim.config(name, json!({})));
        let issuer = cluster_issuer(&namespace);
        victim.install(&[&own]).ok();
        cluster.create(&bare).ok();
        let wanted = [&own, &bare, &later, &issuer];
        cluster.create(&record("tenant", &format!("tenant/thief-{namespace}"), "deployed", &wanted)).ok();
        cluster.create(&record("tenant", &victim.id(), "deployed", &wanted)).ok();
        cluster
            .create(&record("tenant", &format!("tenant/leaver-{namespace}"), "uninstalling", &wanted))
            .ok();
        cluster.catch_up(&titledeed);

        assert_eq!(owner(&cluster.create(&later).ok()), None);
        assert_eq!(owner(&cluster.create(&issuer).ok()), None);
        cluster.delete(&issuer).ok();
        assert_eq!(owner(&cluster.recreate(&own).ok()), Some(victim.id()), "a forgery makes no tie");
        let other = cluster.release(helm, &namespace, "other");
        other.install(&[&issuer]).ok();
        other.uninstall().ok();
        victim.uninstall().ok();
        assert!(!cluster.exists(&own) && !cluster.exists(&issuer));
        assert_eq!(cluster.owner_of(&bare), None);
    }
    assert_eq!(titledeed.metric("titledeed_decisions_total", &[("outcome", "denied")]), 0.0);
    assert!(titledeed.metric("titledeed_untrusted_claims", &[]) >= 8.0);
    eventually("it is logged", || titledeed.logs().contains("whose record is not in a trusted namespace"));
}

#[test]
fn one_chart_value_guards_another_kind_and_backfill_leaves_roles_alone() {
    let cluster = Cluster::start();
    let guard = json!([
        {"kind": "ServiceAccount", "resource": "serviceaccounts"},
        {"group": "rbac.authorization.k8s.io", "kind": "ClusterRole", "resource": "clusterroles"},
    ]);
    let titledeed = cluster.titledeed(json!({"guard": guard}));
    for (helm, name) in each_helm("kinds") {
        let web = cluster.release(helm, &name, "web");
        let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]}]});
        let objects = [object("v1", "ServiceAccount", &name, "app"), merged(cluster_role(&name), rules)];
        let [account, role] = &objects;
        objects.iter().for_each(|object| drop(cluster.create(object).ok()));
        web.install(&[account, role]).fails_with(NOT_OWNED);
        let status = cluster.declare(&name, json!({"claims": [web.claim(account), web.claim(role)]}));
        within(BACKFILL, "the account is stamped", || cluster.owner_of(account) == Some(web.id()));
        assert!(
            status["entries"][0]["message"].as_str().unwrap().contains("run titledeed adopt"),
            "{status}"
        );
        assert_eq!(cluster.owner_of(role), None);
        let adopt = ["adopt", &format!("clusterrole/{name}"), "--release", &web.id(), "-n", &name, "--yes"];
        run(cluster.command("titledeed").args(adopt)).ok();
        web.install(&[account, role]).ok();

        cluster.declare(&name, json!({"claims": []}));
        cluster.catch_up(&titledeed);
        for object in &objects {
            assert_eq!(owner(&cluster.replace(object).warns("keep the ownership keys")), Some(web.id()));
            assert_eq!(owner(&cluster.recreate(object).ok()), Some(web.id()));
        }
    }
    assert_eq!(titledeed.metric("titledeed_backfill_writes_total", &[("result", "failed")]), 0.0);
}
