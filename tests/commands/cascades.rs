//! What Kubernetes deletes along with the objects that Helm deletes.

use std::sync::Arc;

use serde_json::Value;

use crate::{common::*, place::*, support::*};

fn actions(report: &Value) -> Vec<&Value> {
    report["steps"].as_array().unwrap().iter().map(|step| &step["action"]).collect()
}

#[test]
fn keep_does_not_save_an_object_from_its_owners_deletion_but_a_handover_of_both_does() {
    let cluster = Arc::new(Cluster::start_without_crds());
    cluster.start_controllers();
    for helm in Helm::BOTH {
        let at = &Place::new(&cluster, helm, helm.program());
        let install = |name: &str| {
            let [owner, child, grandchild] = [1, 2, 3].map(|it| config_map(&at.ns, &format!("{name}{it}")));
            let objects = [owner, kept(child), kept(grandchild)];
            at.deploy(name, &objects);
            objects.windows(2).for_each(|pair| at.make_owner(&pair[0], &pair[1]));
            objects
        };
        let [owner, child, _] = install("old");
        at.chart("chart", std::slice::from_ref(&child));
        let take = "titledeed plan install new ./chart --take-from old --fix --yes";
        assert_eq!(findings(&at.report(take, 1)), ["left-behind old1", "other-owner old2"]);
        at.chart("chart", &[owner, child.clone()]);
        at.sh(&format!("{take} && helm install new ./chart && helm uninstall old")).ok();

        let [.., grandchild] = install("web");
        let spared = at.report("titledeed plan uninstall web --cascade orphan", 0);
        assert_eq!(actions(&spared), ["delete", "keep", "keep"]);
        assert_eq!(actions(&at.report("titledeed plan uninstall web", 0)), ["delete"; 3]);
        at.sh("helm uninstall web").ok();
        eventually("the garbage collector has followed", || !at.exists(&grandchild));
        assert_eq!(at.owner_of(&child), "new");
    }
}

#[test]
fn what_the_garbage_collector_deletes_needs_no_right_of_the_users() {
    with_each_helm("collected", |at| {
        let (owner, account) = (config_map(&at.ns, "a"), kept(object("v1", "ServiceAccount", &at.ns, "b")));
        at.deploy("web", &[owner.clone(), account.clone()]);
        at.make_owner(&owner, &account);
        for (name, rule) in
            [("all", "--verb '*' --resource cm,secrets"), ("read", "--verb get --resource sa")]
        {
            at.sh(&format!("kubectl create role {name} {rule}")).ok();
            at.sh(&format!("kubectl create rolebinding {name} --role {name} --user tenant")).ok();
        }
        eventually("the rights are in force", || at.sh("kubectl auth can-i get sa --as tenant").succeeded());

        let line = "uninstall web --kube-as-user tenant";
        assert_eq!(actions(&at.report(&format!("titledeed plan {line}"), 0)), ["delete"; 2]);
        at.sh(&format!("helm {line}")).ok();
    });
}

#[test]
fn renaming_a_stateful_set_that_deletes_its_claims_is_a_finding() {
    with_each_helm("retention", |at| {
        let set = |name: &str, when_deleted: &str| stateful_set(&at.ns, name, when_deleted);
        at.deploy("web", &[set("db", "Delete"), set("cache", "Retain")]);
        at.chart("chart", &[set("db2", "Delete"), set("cache2", "Retain")]);

        let report = at.report("titledeed plan upgrade web ./chart", 1);

        assert_eq!(findings(&report), ["deletes-data db"]);
        let (why, keep) =
            report["findings"][0]["message"].as_str().unwrap().split_once("first run: ").unwrap();
        assert!(why.contains("(its volume claims)"), "{why}");
        at.sh(&format!("{keep} && titledeed plan upgrade web ./chart && helm upgrade web ./chart")).ok();
        assert!(at.exists(&set("db", "")) && !at.exists(&set("cache", "")));
    });
}
