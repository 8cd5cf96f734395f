//! Questions that several commands answer, and on which they once disagreed.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{advice::message, common::*, crds, place::*, support::*, verdicts::check};

#[test]
fn a_cluster_issuer_that_is_claimed_but_absent_is_refused_to_another_release() {
    let cluster = Arc::new(Cluster::start());
    let _titledeed = cluster.titledeed(json!({}));
    let at = &Place::new(&cluster, Helm::V4, "ui");
    at.deploy("first", &[cluster_issuer("ca")]);
    let is_refused = || at.dry_run().create(&owned_by(cluster_issuer("ca"), "ui/web")).code == 403;
    eventually("the webhook has seen it", is_refused);
    at.delete(&cluster_issuer("ca")).ok();
    let claim = "is claimed by release ui/first";

    for report in [at.report("titledeed plan install web ./chart", 1), check(at, "", 1)] {
        assert_eq!(findings(&report), ["claimed-issuer ca"]);
        assert!(message(&report, "claimed-issuer").contains(claim), "{report:#}");
    }
    let explained = at.report("titledeed explain clusterissuer/ca", 0);
    let by_another = explained["next"].as_array().unwrap().last().unwrap();
    assert!(
        by_another["outcome"] == "fails" && by_another["message"].to_string().contains(claim),
        "{explained:#}"
    );
    at.sh("helm install web ./chart").fails_with(claim);
    at.sh("titledeed plan upgrade first ./chart && helm upgrade first ./chart").ok();
}

#[test]
fn a_crd_that_either_tool_deploys_is_not_overwritten() {
    let cluster = Arc::new(Cluster::start());
    for (tool, namespace) in Tool::BOTH.into_iter().zip(["flux", "argo"]) {
        let at = &Place::new(&cluster, Helm::V3, namespace);
        let old = crds::widgets(at, &["size"]);
        at.git_ops(tool, "crds").deploy(&[&old]);
        at.sh(&format!("kubectl wait --for=condition=Established crd/widgets.{namespace}.test")).ok();
        at.deploy("web", &[]);
        crds::chart(
            at,
            &[crds::widgets(at, &["size", "colour"])],
            &[crds::widget(at, "v1", "a", json!({"colour": "red"}))],
        );

        for report in [at.report("titledeed plan upgrade web ./chart --fix --yes", 1), check(at, "", 1)] {
            assert!(message(&report, "stale-crd").ends_with("deploys it, so upgrade it there"), "{report:#}");
        }
        assert_eq!(at.get(&old).ok()["spec"]["versions"], old["spec"]["versions"]);
    }
}

#[test]
fn a_dry_run_for_flux_is_made_as_flux() {
    let at = &Place::shared(Helm::V4, "as-flux");
    let server = |probe: Value| {
        let containers = json!([{"name": "main", "image": "one", "readinessProbe": probe}]);
        merged(
            deployment(&at.ns, "server", "web"),
            json!({"spec": {"template": {"spec": {"containers": containers}}}}),
        )
    };
    let [old, new] = [json!({"httpGet": {"port": 80}}), json!({"tcpSocket": {"port": 80}})].map(server);
    at.deploy("web", std::slice::from_ref(&old));
    at.create(&helm_release(&at.ns, "web")).ok();
    let flux = at.manager("helm-controller").force();
    at.delete(&old).ok();
    flux.apply(&owned_by(old, "as-flux/web")).ok();
    at.chart("chart", std::slice::from_ref(&new));

    assert_eq!(findings(&check(at, "", 0)), [""; 0]);

    // Helm's own program holds none of the fields, so it would leave the old handler beside the new one.
    let by_hand = at.report("titledeed plan upgrade web ./chart", 1);
    assert!(message(&by_hand, "rejected").contains("more than 1 handler"), "{by_hand:#}");
    flux.apply(&owned_by(new, "as-flux/web")).ok();
}

#[test]
fn a_kustomization_that_does_not_prune_is_not_said_to() {
    let at = &Place::new(&Arc::new(Cluster::start()), Helm::V4, "ui");
    let git = at.git_ops(Tool::Flux, "apps");
    git.deploy(&[&data("ui", "settings", "same")]);
    at.wait_until_established(&config_map("ui", "settings"));
    at.chart("chart", &[data("ui", "settings", "same")]);
    at.sh("helm install web ./chart --take-ownership").ok();

    for (spec, deletes) in [
        (json!({"prune": true}), true),
        (json!({"prune": false}), false),
        (json!({"prune": false, "deletionPolicy": "Delete"}), true),
    ] {
        at.patch(&git.definition, json!({"spec": spec})).ok();
        for line in ["titledeed audit -n ui", "titledeed explain cm/settings"] {
            let said = at.sh(line).text();
            assert_eq!(said.contains("prunes it"), deletes, "{spec}: {said}");
        }
    }
}
