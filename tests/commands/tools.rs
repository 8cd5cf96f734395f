//! What the commands say and do where a Kustomization or an Application is an owner. No webhook runs.

use serde_json::{Value, json};

use crate::{common::*, place::*, support::*};

fn uids(cluster: &Cluster, objects: &[Value]) -> Vec<Value> {
    let uid = |object| {
        let metadata = cluster.get(object).ok()["metadata"].take();
        assert!(metadata["deletionTimestamp"].is_null(), "{object} is being deleted");
        metadata["uid"].clone()
    };
    objects.iter().map(uid).collect()
}

#[test]
fn audit_ends_a_stale_release_and_deletes_nothing() {
    let cluster = Cluster::start();
    for ((tool, helm), ns) in Tool::BOTH.into_iter().zip(Helm::BOTH).zip(["flux", "argo"]) {
        cluster.namespace(ns);
        let (release, git) = (format!("{ns}/old"), cluster.git_ops(tool, ns));
        let objects =
            [volume_claim(ns), data(ns, "kept-keys", SECRET_VALUE), data(ns, "no-keys", SECRET_VALUE)];
        deploy(&cluster, helm, &release, &objects).ok();
        cluster.age(&release);
        cluster.delete(&objects[2]).ok();
        git.deploy(&[&objects[0], &data(ns, "kept-keys", "from Git"), &config_map(ns, "no-keys")]);
        let (before, run) =
            (uids(&cluster, &objects), |line: &str| titledeed(&cluster, &format!("{line} -n {ns}")));

        let audit = json_of(&run("audit -o json"), 1);
        assert_eq!(
            findings(&audit),
            ["db", "kept-keys", "no-keys"].map(|it| format!("former-owner-deletes {it}"))
        );
        assert!(
            audit["findings"].as_array().unwrap().iter().all(|it| it["fix"].to_string().contains("disown"))
        );
        let deployed = format!("is deployed by {}", git.name());
        says(&run("explain pvc/db"), 0, &[&format!("{deployed}, and has the keys of release {release}")]);
        says(&run("list --release old"), 0, &["other-owner", &git.name()]);
        let plan = |args: &[&str]| {
            let mut plan = with_path(cluster.command("titledeed"));
            crate::support::run(plan.env("HELM_BIN", helm.program()).arg("plan").args(args).args(["-n", ns]))
        };
        says(&plan(&["uninstall", "old"]), 1, &[&deployed]);
        let upgrade = plan(&["upgrade", "old", Chart::new(&objects).path()]).text();
        assert!(
            upgrade.contains(&format!("db {deployed}, and release {release} writes it too")),
            "{upgrade}"
        );

        let fixed = exits(&run("audit --fix --yes"), 0);
        let rest = fixed.split_once("helm uninstall").unwrap().1.lines().next().unwrap();
        shell(&cluster, &format!("{} uninstall {rest}", helm.program())).ok();
        assert_eq!(uids(&cluster, &objects), before);
        let after = json_of(&run("audit -o json"), 0);
        assert_eq!(after["notes"], json!([]), "nothing is left opted out");
    }
}

#[test]
fn a_release_that_takes_a_tools_objects_is_kept_from_its_prune() {
    let cluster = Cluster::start();
    for ((tool, helm), ns) in Tool::BOTH.into_iter().zip(Helm::BOTH).zip(["flux", "argo"]) {
        cluster.namespace(ns);
        let (git, objects) =
            (cluster.git_ops(tool, ns), [config_map(ns, "adopted"), config_map(ns, "taken")]);
        git.deploy(&objects.each_ref());
        let run = |line: &str| titledeed(&cluster, &format!("{line} -n {ns}"));
        says(&run("adopt cm/adopted --release new --yes"), 0, &["from pruning it"]);
        deploy_chart(&cluster, helm, &format!("{ns}/new"), &Chart::new(&objects), &["--take-ownership"]).ok();
        assert!(git.prune(&objects[0]).is_none());

        let audit = json_of(&run("audit -o json"), 1);
        assert_eq!(findings(&audit), ["former-owner-deletes adopted", "former-owner-deletes taken"]);
        let taken = &audit["findings"][1];
        let message = taken["message"].as_str().unwrap();
        assert!(
            message.contains(&format!("when {} prunes it", git.name())) && taken["fix"].is_null(),
            "{taken}"
        );
        shell(&cluster, message.split('`').nth(1).unwrap()).ok();
        assert!(git.prune(&objects[1]).is_none());
        git.deploy(&[]);
        exits(&run("audit"), 0);
    }
}

#[test]
fn a_release_that_git_deploys_is_changed_by_commits() {
    let cluster = Cluster::start();
    cluster.namespace("shop");
    let (git, shop) = (cluster.git_ops(Tool::Flux, "apps"), helm_release("shop", "shop"));
    let objects = [volume_claim("shop"), config_map("shop", "a"), kept(config_map("shop", "kept"))];
    deploy(&cluster, Helm::V4, "shop/shop", &objects).ok();
    let spared = annotated(config_map("shop", "spared"), "kustomize.toolkit.fluxcd.io/prune", "disabled");
    git.deploy(&[&shop, &spared]);
    let run = |line: &str| titledeed(&cluster, line);

    let source = "HelmRelease shop/shop, which Kustomization flux-system/apps deploys";
    let lost = ["is deployed by Kustomization flux-system/apps", "PersistentVolumeClaim shop/db, with all"];
    says(&run("explain hr/shop -n shop"), 0, &lost);
    let also_deleted = |line| {
        let objects = json_of(&run(line), 0)["alsoDeleted"].take();
        Vec::from_iter(objects.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().to_owned()))
    };
    assert_eq!(also_deleted("explain kustomization/apps -n flux-system -o json"), ["a", "db", "shop"]);
    says(
        &run("disown --release shop -n shop --yes"),
        1,
        &[&format!("first commit `suspend: true` on {source}")],
    );

    git.deploy(&[&merged(shop, json!({"spec": {"suspend": true}})), &spared]);
    assert_eq!(also_deleted("explain hr/shop -n shop -o json"), [""; 0]);
    let resume = format!("commit that together with the end of `suspend: true` on {source}");
    says(&run("move cm/a --to other -n shop --yes"), 0, &[&resume]);
    let steps = exits(&run("disown --release shop -n shop --yes"), 0);
    assert!(steps.contains(&format!("remove {source}")) && !steps.contains("kubectl delete"), "{steps}");
}

#[test]
fn an_application_in_another_cluster_is_named_as_not_checked() {
    let cluster = shared_cluster();
    cluster.namespace("spoke");
    let settings = config_map("spoke", "settings");
    deploy(&cluster, Helm::V3, "spoke/old", std::slice::from_ref(&settings)).ok();
    cluster
        .replace(&annotated(settings, "argocd.argoproj.io/tracking-id", "far:/ConfigMap:spoke/settings"))
        .ok();
    let unchecked = "has the mark of Application far, which may be in another cluster";
    says(&titledeed(&cluster, "explain cm/settings -n spoke"), 0, &[unchecked]);
    let audit = json_of(&titledeed(&cluster, "audit -n spoke -o json"), 1);
    assert!(
        audit["notes"].to_string().contains(unchecked) && audit["findings"][0]["fix"].is_null(),
        "{audit}"
    );
}

#[test]
fn list_shows_a_release_that_has_no_record() {
    let cluster = shared_cluster();
    cluster.namespace("recordless");
    deploy(&cluster, Helm::V3, "recordless/gone", &[kept(service("recordless", "left"))]).ok();
    cluster.helm(Helm::V3, &["uninstall", "gone", "-n", "recordless"]).ok();
    let list = |flags: &str| titledeed(&cluster, &format!("list -n recordless {flags}"));
    says(&list(""), 0, &["recordless/gone", "no-record"]);
    says(&list("--release gone"), 0, &["Service recordless/left"]);
    says(&list("--release never"), 2, &["is not installed, and no object names it"]);
}
