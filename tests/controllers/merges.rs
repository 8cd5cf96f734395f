//! Commits to a real Git repository under Flux: `check --base` foretells each loss, and its advice loses nothing.

use crate::{commits::*, harness::*};

/// Commits, and waits until every Kustomization has applied the commit and every HelmRelease has settled.
fn merge(flux: &Flux, git: &Git) {
    let revision = format!("main@sha1:{}", git.commit("Change"));
    let request = json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": revision}}});
    flux.patch(&repository_object(), request).ok();
    let root = kustomization("flux-system", "flux-system", "cluster", json!({}));
    let has_applied = |it: &Value| is_ready(it) && it["status"]["lastAppliedRevision"] == revision;
    until(flux, &root, "has applied the commit", has_applied);
    for object in flux.list("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "", "") {
        until(flux, &object, "has applied the commit", has_applied);
    }
    for object in flux.list("helm.toolkit.fluxcd.io/v2", "HelmRelease", "", "") {
        // After the harm, a release may fail on the claim that is being deleted.
        let is_harmed = object["metadata"]["namespace"].as_str().unwrap().starts_with("harm-");
        until(flux, &object, "has settled", |it| {
            it["spec"]["suspend"] == true
                || is_ready(it)
                || it.is_null()
                || is_harmed && condition(it, "Ready")["status"] == "False"
        });
    }
}

fn repository_object() -> Value {
    object("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", "flux-system")
}

/// The namespace of each finding, all of which must be `deletes-data`.
fn foretold(git: &Git) -> Vec<String> {
    let report: Value = serde_json::from_str(&git.check(". --base HEAD -o json").stdout).unwrap();
    assert_eq!(report["unchecked"], json!([]));
    let findings = report["findings"].as_array().unwrap().iter();
    let findings = findings.inspect(|finding| assert_eq!(finding["code"], "deletes-data", "{finding}"));
    let mut namespaces: Vec<String> =
        findings.map(|it| it["object"]["namespace"].as_str().unwrap().into()).collect();
    namespaces.sort();
    namespaces
}

#[test]
fn each_foretold_loss_happens_and_the_advised_commits_lose_nothing() {
    let (flux, git) = (Flux::start(), Git::new());
    let _kustomize = flux.kustomize_controller();
    let spec = json!({"interval": "1h", "url": serve_git(git.path()), "ref": {"branch": "main"}});
    let root = kustomization("flux-system", "flux-system", "cluster", json!({}));
    let own = [merged(repository_object(), json!({"spec": spec})), root];
    let [harm, safe] = ["harm", "safe"]
        .map(|side| CASES.map(|name| (format!("{side}-{name}"), case(name, &format!("{side}-{name}")))));
    flux.namespace("other");
    for (namespace, case) in harm.iter().chain(&safe) {
        flux.namespace(namespace);
        git.deploy(namespace, &case.start);
    }
    git.file("cluster/flux-system.yaml", &own).commit("Start");
    own.iter().for_each(|object| _ = flux.create(object).ok());
    merge(&flux, &git);
    let uid = |namespace: &str| flux.get(&claim(namespace)).ok()["metadata"]["uid"].take();
    let uids = safe.each_ref().map(|(namespace, _)| uid(namespace));

    harm.iter().for_each(|(namespace, case)| _ = git.deploy(namespace, &case.harmful));
    let mut harmed = harm.each_ref().map(|(namespace, _)| namespace.clone());
    harmed.sort();
    assert_eq!(foretold(&git), harmed);
    merge(&flux, &git);
    // With no controller to lift its protection, a deleted claim stays in sight.
    let is_deleted = |claim: &Value| claim["metadata"]["deletionTimestamp"].is_string();
    harmed.iter().for_each(|namespace| _ = until(&flux, &claim(namespace), "is deleted", is_deleted));

    for step in 0..2 {
        safe.iter().for_each(|(namespace, case)| _ = git.deploy(namespace, &case.safe[step]));
        assert_eq!(foretold(&git), [""; 0]);
        merge(&flux, &git);
    }
    for ((namespace, _), before) in safe.iter().zip(uids) {
        assert!(!is_deleted(&flux.get(&claim(namespace)).ok()) && uid(namespace) == before, "{namespace}");
    }
}
