//! When `move`, `disown` or `--take-from` exits 0, the former release spares the objects. Otherwise nothing changes.

use std::{sync::Arc, thread};

use serde_json::{Value, json};

use crate::{common::*, place::*, records::releases, support::*};

fn statuses(at: &Place, release: &str) -> Vec<Value> {
    releases(at, release).iter().map(|it| it["info"]["status"].clone()).collect()
}

/// Each of the three commands exits 1 with these words, and leaves the claim and the records of `app` as they were.
#[track_caller]
fn all_refuse(at: &Place, flags: [&str; 2], words: &str) -> String {
    at.chart("next", &[volume_claim("")]);
    let state = || (at.get(&volume_claim(&at.ns)).ok(), at.records_of(&at.release("app")));
    let (before, mut said) = (state(), String::new());
    for line in [
        format!("plan install new ./next --take-from app --fix {}", flags[1]),
        format!("move pvc/db --to new {}", flags[0]),
        format!("disown pvc/db {}", flags[0]),
    ] {
        let report =
            at.report(&format!("titledeed {line} --yes --accept record-not-writable,release-busy"), 1);
        let mut messages =
            report["findings"].as_array().unwrap().iter().map(|it| it["message"].as_str().unwrap());
        said = messages.find(|it| it.contains(words)).unwrap_or_else(|| panic!("{line}: {report:#}")).into();
        assert_eq!(state(), before, "{line}");
    }
    said
}

#[test]
fn a_failed_release_is_rewritten_for_its_upgrade_its_rollback_and_its_uninstall() {
    with_each_helm("failed", |at| {
        for (name, was_deployed, next) in [
            ("a", true, "upgrade a ./empty"),
            ("b", true, "uninstall b"),
            ("c", true, "rollback c"),
            ("d", false, "upgrade d ./empty"),
            ("e", false, "uninstall e"),
        ] {
            let claim = merged(volume_claim(&at.ns), json!({"metadata": {"name": name}}));
            let own = config_map(&at.ns, name);
            if was_deployed {
                at.deploy(name, &[claim.clone(), own.clone()]);
            }
            // Helm writes a Service after a volume claim.
            at.chart(
                "chart",
                &[claim.clone(), own.clone(), merged(service("", "bad"), json!({"spec": {"type": "Odd"}}))],
            );
            at.sh(&format!("helm upgrade --install {name} ./chart")).fails_with("Odd");
            let (before, disown) = (releases(at, name), format!("titledeed disown pvc/{name} --yes"));
            at.sh(&format!("{disown} && titledeed undo --yes")).ok();
            assert_eq!(releases(at, name), before);

            at.sh(&disown).ok();

            let expected: &[_] = if was_deployed {
                &["superseded", "failed", "deployed", "failed"]
            } else {
                &["failed", "failed"]
            };
            assert_eq!(statuses(at, name), expected);
            at.chart("empty", &[]);
            at.sh(&format!("helm {next}")).ok();
            assert!(at.survives(&claim), "{next}");
            assert_eq!(at.exists(&own), next.starts_with("rollback"), "{next}");
        }
    });
}

#[test]
fn a_release_that_a_failed_rollback_has_left_with_nothing_deployed_gives_up_its_claim_too() {
    let at = &Place::shared(Helm::V4, "rolled-back");
    at.deploy("app", &[volume_claim("")]);
    at.deploy("app", &[volume_claim("")]);
    at.strand("app", "failed", 0);
    let before = releases(at, "app");
    at.sh("titledeed disown pvc/db --yes && titledeed undo --yes").ok();
    assert_eq!(releases(at, "app"), before);

    at.sh("titledeed disown pvc/db --yes && titledeed audit -n rolled-back").ok();

    assert_eq!(statuses(at, "app"), ["superseded", "failed", "superseded", "failed"]);
    at.sh("helm uninstall app").ok();
    assert!(at.survives(&volume_claim(&at.ns)));
}

#[test]
fn each_obstacle_comes_with_the_step_that_removes_it() {
    let at = &Place::shared(Helm::V4, "obstacles");
    at.deploy("app", &[volume_claim("")]);
    at.deploy("app", &[volume_claim("")]);

    at.sh("kubectl create role records --verb get,list,create --resource secrets,cm && kubectl create role claims --verb '*' --resource pvc").ok();
    at.sh("for role in records claims; do kubectl create rolebinding $role --role $role --user tenant; done")
        .ok();
    at.sh("cp kubeconfig tenant && kubectl --kubeconfig tenant config set users.test.act-as tenant").ok();
    eventually("the rights are in force", || {
        at.sh("kubectl --kubeconfig tenant get pvc,secrets").succeeded()
    });
    all_refuse(at, ["--kubeconfig tenant"; 2], "ask someone who may write Helm's records");

    at.strand("app", "pending-upgrade", 5);
    let busy = all_refuse(at, [""; 2], "has been pending-upgrade");
    at.sh(&format!("{} --yes", busy.rsplit_once(": ").unwrap().1)).ok();

    at.create(&helm_release(&at.ns, "app")).ok();
    let active = all_refuse(at, [""; 2], "Flux deploys release");
    at.sh(active.rsplit_once("first run: ").unwrap().1).ok();

    at.file("blocked", "a file where a folder should be");
    let before = at.get(&volume_claim(&at.ns)).ok();
    says(
        &at.sh("XDG_STATE_HOME=$PWD/blocked titledeed disown pvc/db --yes"),
        2,
        &["Nothing was changed", "set XDG_STATE_HOME"],
    );
    assert_eq!((at.get(&before).ok(), releases(at, "app").len()), (before.clone(), 2));

    at.sh("titledeed disown pvc/db --yes && helm uninstall app").ok();
    assert!(at.survives(&before));
}

#[test]
fn of_two_commands_at_once_each_does_all_or_nothing() {
    let at = &Place::shared(Helm::V4, "race");
    let both = |lines: [String; 2]| {
        thread::scope(|scope| {
            lines.map(|line| scope.spawn(move || at.sh(&line))).map(|run| run.join().unwrap())
        })
    };
    let mut refused = 0;
    for round in 0..6 {
        let (release, objects) =
            (format!("app{round}"), [0, 1, 2, 3].map(|n| config_map(&at.ns, &format!("part{round}{n}"))));
        at.deploy(&release, &objects);
        let disowned = both([0, 1].map(|n| format!("titledeed disown cm/part{round}{n} --yes")));
        let moved = both(["x", "y"].map(|to| format!("titledeed move --release {release} --to {to} --yes")));
        at.sh(&format!("helm uninstall {release}")).ok();

        for output in disowned.iter().chain(&moved).filter(|output| !output.succeeded()) {
            says(output, 1, &["release-busy", "Nothing was changed"]);
            refused += 1;
        }
        let winner = at.owner_of(&objects[3]);
        assert!(moved[usize::from(winner == "y")].succeeded() && ["x", "y"].contains(&&*winner));
        for (number, object) in objects.iter().enumerate() {
            let has_left = disowned.get(number).is_some_and(Output::succeeded);
            assert_eq!(at.owner_of(object), if has_left { "" } else { &winner }, "round {round}");
        }
    }
    assert!(refused > 0, "the commands never met");
}

#[test]
fn a_write_that_fails_does_not_leave_the_release_locked() {
    let cluster = Arc::new(Cluster::start_without_crds());
    let at = &Place::new(&cluster, Helm::V4, "ui");
    at.deploy("app", &[config_map("", "a")]);
    // It lets the rehearsal and the first write through, and refuses the change of owner.
    let kind = |kind: &str, spec| {
        merged(object("admissionregistration.k8s.io/v1", kind, "", "hold"), json!({"spec": spec}))
    };
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]});
    let validations =
        json!([{"expression": "object.metadata.annotations['meta.helm.sh/release-name'] == 'app'"}]);
    at.create(&kind(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations}),
    ))
    .ok();
    at.create(&kind(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": "hold", "validationActions": ["Deny"]}),
    ))
    .ok();
    eventually("it is in force", || {
        !at.sh("kubectl annotate cm/a meta.helm.sh/release-name- --dry-run=server").succeeded()
    });

    says(&at.sh("titledeed move cm/a --to new --yes"), 2, &["Stopped after 0 of 3"]);

    assert_eq!(statuses(at, "app"), ["deployed"]);
    at.sh("helm upgrade app ./chart").ok();
}

#[test]
fn a_claim_that_its_stateful_set_would_take_along_is_not_disowned() {
    let cluster = Arc::new(Cluster::start_without_crds());
    cluster.start_controllers();
    let at = &Place::new(&cluster, Helm::V4, "ui");
    at.deploy("app", &[stateful_set("ui", "my-db", "Delete")]);
    let claims = [0, 1].map(|n| {
        merged(volume_claim("ui"), json!({"metadata": {"name": format!("data-my-db-{n}"), "finalizers": []}}))
    });
    claims.iter().for_each(|claim| _ = at.create(claim).ok());
    // As its controller does, though only once it has got to the pod.
    at.make_owner(&stateful_set("ui", "my-db", ""), &claims[0]);

    for line in ["disown pvc/data-my-db-0", "disown pvc/data-my-db-1", "move pvc/data-my-db-0 --to new"] {
        let report = at.report(&format!("titledeed {line} --yes"), 1);
        assert_eq!(findings(&report), ["left-behind my-db"]);
        assert!(
            report.to_string().contains("take it along, set its whenDeleted to Retain first"),
            "{report:#}"
        );
    }

    at.sh("titledeed disown sts/my-db pvc/data-my-db-0 --yes && helm uninstall app --wait").ok();
    assert!(claims.iter().all(|claim| at.survives(claim)));
}
