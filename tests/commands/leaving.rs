//! `move` and `disown` , followed by the steps that they then leave to the user.

use serde_json::{Value, json};

use crate::{common::*, place::*, support::*};

#[test]
fn objects_change_hands_and_leave_helm_without_being_deleted() {
    let cluster = shared_cluster();

    for (helm, ns) in Helm::BOTH.into_iter().zip(["three", "four"]) {
        splits(&cluster, helm, ns);
    }
}

#[test]
fn a_webhook_that_denies_takeovers_lets_the_commands_through() {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({"onTakeover": "deny"}));
    splits(&cluster, Helm::V4, "guarded");
    renames_and_leaves(&cluster);
}

fn splits(cluster: &Cluster, helm: Helm, ns: &str) {
    cluster.namespace(ns);
    let (old, new) = (format!("{ns}/old"), format!("{ns}/new"));
    let stays = data(ns, "stays", SECRET_VALUE);
    let leavers = [data(ns, "moves", SECRET_VALUE), cluster_issuer(ns), data(ns, "leaves", SECRET_VALUE)];
    deploy(cluster, helm, &old, &[&leavers[..], &[stays.clone(), config_map(ns, "dropped")]].concat()).ok();
    let uids = || leavers.each_ref().map(|object| cluster.get(object).ok()["metadata"]["uid"].clone());
    let before = uids();

    let r#move = format!("move cm/moves clusterissuer/{ns} --to new -n {ns} --yes");
    let steps = [format!("chart of release {new}"), format!("chart of release {old}")];
    says(&titledeed(cluster, &r#move), 0, &steps.each_ref().map(String::as_str));
    says(&titledeed(cluster, &r#move), 0, &["Nothing to change", &steps[0]]);
    let disown = format!("disown cm/leaves -n {ns} --yes");
    says(&titledeed(cluster, &disown), 0, &["Changed 1 object", &steps[1]]);
    says(&titledeed(cluster, &disown), 0, &["Nothing to change"]);

    deploy(cluster, helm, &new, &[data(ns, "moves", "changed"), cluster_issuer(ns)]).ok();
    deploy(cluster, helm, &old, &[stays]).ok();
    assert!(!cluster.exists(&config_map(ns, "dropped")), "Helm deletes what was not moved");
    cluster.helm(helm, &["uninstall", "old", "-n", ns]).ok();

    assert_eq!(uids(), before);
    let after = leavers.each_ref().map(|object| cluster.get(object).ok());
    assert_eq!(after.each_ref().map(owner), [Some(new.clone()), Some(new), None]);
    assert_eq!(after[0]["data"]["key"], "changed");
    assert_eq!(after[0]["metadata"]["annotations"]["titledeed.dev/transfer-to"], Value::Null);
    assert!(after.iter().all(|object| !managers(object).contains(&"titledeed")));
    cluster.manager("next-tool").apply(&data(ns, "leaves", "changed")).ok();
}

fn renames_and_leaves(cluster: &Cluster) {
    cluster.namespace("ui");
    let objects = [
        data("ui", "settings", SECRET_VALUE),
        cluster_issuer("ui"),
        object("v1", "ServiceAccount", "ui", "web"),
    ];
    deploy(cluster, Helm::V3, "ui/before", &objects).ok();
    let owners = || objects.each_ref().map(|object| owner(&cluster.get(object).ok()).unwrap_or_default());
    let forget = |result: Value| {
        let mut steps = result["remaining"].as_array().unwrap().iter();
        let command = steps.find_map(|step| step.as_str()?.split_once("Uninstall it: ")).unwrap().1;
        shell(cluster, &command.replace("helm ", "helm4 ")).ok();
    };

    // By hand, the webhook refuses both.
    let by_hand = |name: Value| json!({"metadata": {"annotations": {"meta.helm.sh/release-name": name}}});
    cluster.patch(&objects[0], by_hand("after".into())).fails_with(403, "belongs to release ui/before");
    cluster.patch(&objects[0], by_hand(Value::Null)).warns("keep the ownership keys");

    let reservation = policy("pki", json!({"reservedIssuers": [{"name": "ui"}]}));
    cluster.create(&reservation).ok();
    let rename = "move --release before --to after -n ui --yes -o json";
    assert_eq!(findings(&json_of(&titledeed(cluster, rename), 1)), ["reserved-issuer ui"]);
    assert_eq!(owners(), ["ui/before"; 3]);
    cluster.delete(&reservation).ok();

    let result = json_of(&titledeed(cluster, rename), 0);
    deploy(cluster, Helm::V4, "ui/after", &objects).ok();
    forget(result);
    assert_eq!(owners(), ["ui/after"; 3]);
    says(
        &titledeed(cluster, "move --release before --to after -n ui"),
        2,
        &["release ui/before is not installed"],
    );

    forget(json_of(&titledeed(cluster, "disown --release ui/after --yes -o json"), 0));
    assert_eq!(owners(), [""; 3]);
    assert_eq!(cluster.helm(Helm::V4, &["list", "--short", "-n", "ui"]).ok(), "");
    assert_eq!(json_of(&titledeed(cluster, "audit -n ui -o json"), 0)["findings"], json!([]));
}
