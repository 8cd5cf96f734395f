//! Every entry point gives the same answer about data: `plan`, `check --cluster`, `check --base` with and without a
//! cluster, and the webhook's `release-target`.

mod agreement;
mod pull_requests;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{commits::*, common::*, place::Place, support::*};

/// One release, `db`, which is both installed in a cluster and deployed by a Git repository.
struct Release {
    at: Place,
    git: Git,
}

impl Release {
    fn deploy(cluster: &Arc<Cluster>, namespace: &str, objects: &[Value]) -> Self {
        let release = Self { at: Place::new(cluster, Helm::V4, namespace), git: Git::new() };
        release.at.deploy("db", objects);
        release.write(objects, json!({})).git.commit("Start");
        release
    }

    /// Gives the chart these objects, in the working folder and in the repository.
    fn write(&self, objects: &[Value], spec: Value) -> &Self {
        self.at.chart("chart", objects);
        let helm_release = release(&self.at.ns, "db", &Vec::from_iter(objects), spec);
        self.git.deploy(&self.at.ns, &[vec![helm_release], Vec::new()]);
        self
    }

    fn check_base(&self, flags: &str) -> Output {
        self.at.sh(&format!(
            "HELM_BIN=helm titledeed check {} --base HEAD -o json {flags}",
            self.git.path().display()
        ))
    }

    /// What each command says of an upgrade to the objects that were last written.
    fn upgrade_reports(&self, flags: &str) -> [(&'static str, Output); 4] {
        let rendered =
            format!("helm template db ./chart | titledeed check --cluster --release db - -o json {flags}");
        [
            ("plan", self.at.sh("titledeed plan upgrade db ./chart -o json")),
            ("check --cluster", self.at.sh(&rendered)),
            ("check --base", self.check_base(flags)),
            ("check --base --cluster", self.check_base(&format!("--cluster {flags}"))),
        ]
    }

    /// Asks the webhook about a new `releaseName`, under a HelmRelease that is there only for that.
    fn rename(&self) -> Reply {
        let Self { at, .. } = self;
        let object = helm_release(&at.ns, "db");
        at.create(&object).ok();
        let snapshot = json!({
            "name": "db", "namespace": at.ns, "version": 1, "status": "deployed", "digest": "", "configDigest": "",
            "chartName": "test", "chartVersion": "1.0.0", "firstDeployed": ago(0), "lastDeployed": ago(0),
        });
        at.patch_status(&object, json!({"storageNamespace": at.ns, "history": [snapshot]}));
        let reply = at.dry_run().patch(&object, json!({"spec": {"releaseName": "store"}}));
        at.delete(&object).ok();
        reply
    }
}

/// The codes of a JSON report's findings.
fn codes(output: &Output) -> String {
    let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{}", output.text()));
    assert_eq!(report["unchecked"], json!([]), "{}", output.command);
    Vec::from_iter(report["findings"].as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap()))
        .join(" ")
}
