//! `check` on a repository's folder, with the real kustomize that is in kubectl.

mod applications;
mod cost;
mod files;
mod findings;
mod fleet;
mod flux;
mod generators;
mod kustomize;
mod old_settings;
mod revisions;
mod unchecked;
mod untrusted;
mod values;

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{common::*, support::*};

pub struct Repository(pub TempDir);

impl Repository {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn text(self, name: &str, text: &str) -> Self {
        write(self.0.path(), name, text);
        self
    }

    pub fn file(self, name: &str, objects: &[Value]) -> Self {
        self.text(name, &stream(objects))
    }

    fn kustomization(self, folder: &str, fields: Value) -> Self {
        self.file(&format!("{folder}/kustomization.yaml"), &[fields])
    }

    fn command(&self, arguments: &str) -> Command {
        let mut check = with_path(command("titledeed"));
        check.current_dir(self.0.path()).arg("check").args(arguments.split_whitespace());
        check
    }

    pub fn check(&self, arguments: &str) -> Output {
        run(&mut self.command(arguments))
    }

    /// Asserts that there are exactly these findings, each as `CODE FILE:LINE`.
    #[track_caller]
    fn finds(&self, expected: &[&str]) {
        let report = json_of(&self.check(". -o json"), (!expected.is_empty()).into());
        let line = |finding: &Value| {
            let (file, rest) = finding["location"].as_str().unwrap().split_once(", ").unwrap();
            format!("{} {file}:{}", finding["code"].as_str().unwrap(), rest.rsplit(' ').next().unwrap())
        };
        assert_eq!(
            report["findings"].as_array().unwrap().iter().map(line).collect::<Vec<_>>(),
            expected,
            "{report:#}"
        );
    }
}

/// A HelmRelease with no namespace.
pub fn release(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": name}, "spec": spec})
}

pub fn web(name: &str) -> Value {
    merged(release(name, json!({"releaseName": "web"})), json!({"metadata": {"namespace": "ui"}}))
}

fn flux(name: &str, path: &str, spec: Value) -> Value {
    let own = json!({"path": path, "sourceRef": {"kind": "GitRepository", "name": "flux-system"}});
    merged(
        object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "flux-system", name),
        json!({"spec": merged(own, spec)}),
    )
}

/// One cluster with two Flux Kustomizations. `a` has a HelmRelease for the release `web`, and `b` has `other`.
fn two_apps(a: Value, b: Value, other: Value) -> Repository {
    Repository::new()
        .file("clusters/prod/apps.yaml", &[flux("a", "./apps/a", a), flux("b", "./apps/b", b)])
        .file("apps/a/release.yaml", &[release("web", json!({}))])
        .kustomization("apps/b", json!({"resources": ["release.yaml"]}))
        .file("apps/b/release.yaml", &[other])
}

fn into(namespace: &str) -> Value {
    json!({"targetNamespace": namespace})
}

const DUPLICATE: &[&str] = &["duplicate-helmrelease apps/b/release.yaml:2"];
