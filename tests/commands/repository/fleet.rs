//! Small repositories for Flux and Argo CD, and the verdicts of `check --base` on changes of them.

pub use serde_json::{Value, json};

pub use crate::{commits::*, common::*, support::*};

pub const URL: &str = "https://git.invalid/team/fleet.git";

/// A repository at `URL`. Its chart `charts/db` has a claim for as long as `disk.enabled` is true.
pub fn fleet() -> Git {
    let git = Git::new();
    git.git(&format!("remote add origin {URL}"));
    let template = format!("{{{{ if (.Values.disk).enabled }}}}\n{}{{{{ end }}}}", stream(&[claim("shop")]));
    git.text("charts/db/Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.0.0\n")
        .text("charts/db/values.yaml", "disk: {enabled: true}")
        .text("charts/db/templates/claim.yaml", &template)
        .file("charts/db/templates/settings.yaml", &[config_map("shop", "db")]);
    git
}

pub fn git_source(name: &str, spec: Value) -> Value {
    let usual = json!({"url": URL, "ref": {"branch": "main"}});
    merged(
        object("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", name),
        json!({"spec": merged(usual, spec)}),
    )
}

/// A bootstrapped cluster, whose Kustomization `apps` has these settings and applies the folder `apps`.
pub fn flux(git: &Git, spec: Value) -> &Git {
    let root = kustomization("flux-system", "flux-system", "cluster", json!({}));
    git.file("cluster/sync.yaml", &[git_source("flux-system", json!({})), root])
        .file("cluster/apps.yaml", &[kustomization("flux-system", "apps", "apps", spec)])
        .file("apps/settings.yaml", &[config_map("shop", "settings")])
}

/// Writes a HelmRelease of `charts/db` to the folder `apps`.
pub fn db(git: &Git, spec: Value) -> &Git {
    let usual = json!({"chart": {"spec": {"chart": "charts/db"}}, "values": {"objects": null}});
    git.file("apps/release.yaml", &[release("shop", "db", &[], merged(usual, spec))])
}

pub fn application_spec(source: Value) -> Value {
    json!({
        "source": merged(json!({"repoURL": URL, "targetRevision": "main"}), source),
        "destination": {"server": "https://kubernetes.default.svc", "namespace": "shop"},
        "syncPolicy": {"automated": {"prune": true}},
    })
}

pub fn application(name: &str, source: Value) -> Value {
    let finalizers = ["resources-finalizer.argocd.argoproj.io"];
    let own = json!({"metadata": {"finalizers": finalizers}, "spec": application_spec(source)});
    merged(object("argoproj.io/v1alpha1", "Application", "argocd", name), own)
}

/// A root Application that applies itself and these objects.
pub fn argo<'a>(git: &'a Git, objects: &[Value]) -> &'a Git {
    git.file("argo/root.yaml", &[application("root", json!({"path": "argo"}))]).file("argo/all.yaml", objects)
}

pub trait Verdicts {
    /// Compares the checkout with the last commit, and then goes back to that.
    fn verdict(&self, code: i32, phrases: &[&str]);

    #[track_caller]
    fn loses_the_claim(&self) {
        self.verdict(1, &["deletes-data", "PersistentVolumeClaim shop/data"]);
    }

    #[track_caller]
    fn passes(&self) {
        self.verdict(0, &["0 findings"]);
    }

    #[track_caller]
    fn is_not_checked(&self, phrase: &str) {
        self.verdict(2, &["not-checked", phrase]);
    }
}

impl Verdicts for Git {
    #[track_caller]
    fn verdict(&self, code: i32, phrases: &[&str]) {
        self.commit("Change");
        let mut check = self.command("titledeed");
        says(
            &run(check.env("GIT_ALLOW_PROTOCOL", "file").args(["check", ".", "--base", "HEAD~"])),
            code,
            phrases,
        );
        self.git("reset -q --hard HEAD~");
    }
}

pub fn remove<'a>(git: &'a Git, path: &str) -> &'a Git {
    git.git(&format!("rm -rq {path}"));
    git
}
