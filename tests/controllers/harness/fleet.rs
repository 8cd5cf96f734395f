//! Flux, bootstrapped on the folder `cluster` of a Git repository.

use std::ops::Deref;

use serde_json::{Value, json};

use super::{Flux, condition, is_deleted, is_ready, serve_git, until};
use crate::{
    commits::{Git, kustomization},
    support::*,
};

/// Dereferences to its `Flux`.
pub struct Fleet {
    _kustomize: Process,
    pub git: Git,
    flux: Flux,
}

impl Fleet {
    pub fn start() -> Self {
        let (flux, git) = (Flux::start(), Git::new());
        let spec = json!({"interval": "1h", "url": serve_git(git.path()), "ref": {"branch": "main"}});
        let own = [merged(source(), json!({"spec": spec})), root()];
        git.file("cluster/flux-system.yaml", &own).commit("Start");
        own.iter().for_each(|object| _ = flux.create(object).ok());
        Self { _kustomize: flux.kustomize_controller(), git, flux }
    }

    /// Commits, has Flux fetch the commit, and returns its name for the revision.
    pub fn commit(&self) -> String {
        let revision = format!("main@sha1:{}", self.git.commit("Change"));
        let request = json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": revision}}});
        self.patch(&source(), request).ok();
        revision
    }

    /// The same, but returns once the first Kustomization has applied the commit.
    pub fn push(&self) -> String {
        let revision = self.commit();
        self.applied(&root(), &revision);
        revision
    }

    /// Commits, and waits until every Kustomization has applied the commit and every HelmRelease has settled.
    pub fn merge(&self) {
        let revision = self.push();
        for object in self.list("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "", "") {
            self.applied(&object, &revision);
        }
        for object in self.list("helm.toolkit.fluxcd.io/v2", "HelmRelease", "", "") {
            // After the harm, a release may fail on the claim that is being deleted.
            let is_harmed = object["metadata"]["namespace"].as_str().unwrap().starts_with("harm-");
            until(self, &object, "has settled", |it| {
                it["spec"]["suspend"] == true
                    || is_ready(it)
                    || it.is_null()
                    || is_harmed && condition(it, "Ready")["status"] == "False"
            });
        }
    }

    fn applied(&self, kustomization: &Value, revision: &str) {
        until(self, kustomization, "has applied the commit or is gone", |it| {
            it.is_null() || !is_deleted(it) && is_ready(it) && it["status"]["lastAppliedRevision"] == revision
        });
    }
}

impl Deref for Fleet {
    type Target = Flux;

    fn deref(&self) -> &Flux {
        &self.flux
    }
}

fn source() -> Value {
    object("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", "flux-system")
}

fn root() -> Value {
    kustomization("flux-system", "flux-system", "cluster", json!({}))
}
