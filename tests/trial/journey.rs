//! One pair of charts under one Helm: install, upgrade, roll back and uninstall, each foreseen and then run.

use std::{collections::BTreeSet, fs, process::Command};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    controllers,
    inventory::{Inventory, Name, items},
    pair::Pair,
    support::*,
};

const RELEASE: &str = "app";

/// What Helm says when the fault is in the chart or its values, so that there is no manifest to forecast.
const RENDER_ERRORS: [&str; 5] = [
    "execution error at",
    "error calling",
    "parse error",
    "values don't meet the specifications",
    "chart requires kubeVersion",
];

/// API versions that Kubernetes has removed, with those that now serve the same objects.
const REMOVED: [(&str, &str); 4] = [
    ("autoscaling/v2beta2", "autoscaling/v2"),
    ("batch/v1beta1", "batch/v1"),
    ("policy/v1beta1", "policy/v1"),
    ("rbac.authorization.k8s.io/v1beta1", "rbac.authorization.k8s.io/v1"),
];

pub struct Journey<'a> {
    pub log: Vec<String>,
    /// What is to be counted.
    pub events: Vec<String>,
    cluster: &'a Cluster,
    pair: &'a Pair,
    helm: Helm,
    namespace: String,
    at_start: Inventory,
    /// Helm's cache and titledeed's journal.
    folder: TempDir,
}

impl<'a> Journey<'a> {
    pub fn new(cluster: &'a Cluster, pair: &'a Pair, helm: Helm, namespace: String) -> Self {
        cluster.namespace(&namespace);
        let account = object("v1", "ServiceAccount", &namespace, "default");
        eventually("the namespace has its account", || cluster.exists(&account));
        let (at_start, folder) = (Inventory::take(cluster), TempDir::new_in(cluster.folder()).unwrap());
        Self { log: Vec::new(), events: Vec::new(), cluster, pair, helm, namespace, at_start, folder }
    }

    pub fn make(&mut self) {
        let [old, new] = ["old", "new"].map(|version| self.pair.chart(version));
        match &self.pair.earlier_cluster {
            Some(flag) => self.install_long_ago(&old, flag),
            None => assert!(self.compare("install", &["install", RELEASE, &old]), "choose other values"),
        }
        controllers::wait_for_claims(self.cluster, &self.namespace);
        let upgrade = ["upgrade", RELEASE, &new];
        if !self.compare("upgrade", &upgrade) && self.fix(&upgrade) {
            assert!(self.compare("upgrade after --fix", &upgrade), "--fix exits 0, and Helm still fails");
            controllers::wait_until_nothing_is_unowned(self.cluster, &self.namespace);
        }
        controllers::wait_for_claims(self.cluster, &self.namespace);
        self.compare("rollback", &["rollback", RELEASE, "1"]);
        self.compare("uninstall", &["uninstall", RELEASE]);
    }

    /// Deletes all that the journey has made.
    pub fn clear(&self) {
        let now = Inventory::take(self.cluster);
        for (_, found) in now.0.iter().filter(|(name, _)| !self.at_start.0.contains_key(name)) {
            let path = format!("{}?propagationPolicy=Background", found.path);
            self.cluster.request(Method::DELETE, &path).send().unwrap();
        }
    }

    /// Leaves the release as an upgrade of the cluster does: its objects are served under today's versions, or are
    /// gone with their kind, and its record still has the old ones.
    fn install_long_ago(&mut self, chart: &str, kube_version: &str) {
        let flags = ["template", RELEASE, chart, "--no-hooks", kube_version];
        let rendered = run(&mut self.command(self.helm.program(), &flags));
        rendered.ok();
        let documents =
            rendered.stdout.split("\n---\n").filter(|it| !it.contains("\nkind: PodSecurityPolicy"));
        let today = REMOVED.iter().fold(Vec::from_iter(documents).join("\n---\n"), |text, (old, new)| {
            text.replace(&format!("apiVersion: {old}"), &format!("apiVersion: {new}"))
        });
        assert_ne!(today, rendered.stdout, "the chart has nothing that Kubernetes has removed");
        let copy = Chart::new(&[]);
        fs::write(format!("{}/objects", copy.path()), today).unwrap();
        fs::write(format!("{}/templates/all.yaml", copy.path()), r#"{{ .Files.Get "objects" }}"#).unwrap();
        run(&mut self.command(self.helm.program(), &["install", RELEASE, copy.path()])).ok();
        let records = self.cluster.records_of(&format!("{}/{RELEASE}", self.namespace));
        self.cluster.rewrite(&records[0], |release| release["manifest"] = rendered.stdout.into());
    }

    /// Foresees the operation and then runs it. Returns whether Helm succeeds.
    fn compare(&mut self, what: &str, line: &[&str]) -> bool {
        let before = Inventory::take(self.cluster);
        let forecast = self.plan(line, &[]).1;
        let mut helm = self.command(self.helm.program(), line);
        let output = controllers::while_hooks_succeed(self.cluster, &self.namespace, || run(&mut helm));
        let lost = before.lost_by(&Inventory::take(self.cluster));
        self.log.push(format!(
            "Helm exits {:?} and deletes {}. {}\n",
            output.code,
            lost.len(),
            output.stderr
        ));

        let announced = announced(&forecast, &before);
        let unannounced = Vec::from_iter(lost.difference(&announced));
        assert!(unannounced.is_empty(), "{what} deletes these unannounced: {unannounced:?}");
        if forecast.is_null() {
            assert!(RENDER_ERRORS.iter().any(|it| output.stderr.contains(it)), "{what} has no forecast");
            self.events.push(format!("{what} does not render"));
            return false;
        }
        assert_eq!(forecast["succeeds"], output.succeeded(), "the forecast (left) of {what} and Helm differ");
        let spared = Vec::from_iter(announced.difference(&lost).filter(|_| output.succeeded()));
        assert!(spared.is_empty(), "{what} does not delete these: {spared:?}");

        let outcome = if output.succeeded() { "succeeds" } else { "fails" };
        let codes = BTreeSet::from_iter(items(&forecast["findings"]).filter_map(|it| it["code"].as_str()));
        assert!(output.succeeded() || !codes.is_empty(), "plan gives no reason why {what} fails");
        self.events.push(format!("{what} {outcome}"));
        self.events.extend(codes.iter().map(|code| format!("{what} {outcome} with {code}")));
        self.events.extend(lost.iter().map(|_| "objects deleted as announced".into()));
        output.succeeded()
    }

    /// Returns whether `--fix` says that it has cured the operation.
    fn fix(&mut self, line: &[&str]) -> bool {
        let before = Inventory::take(self.cluster);
        let (is_cured, report) = self.plan(line, &["--fix", "--yes"]);
        let recreated = items(&report["fixed"]).filter(|finding| finding["code"] == "immutable-field");
        let recreated: BTreeSet<_> =
            recreated.map(|it| Name::new(&it["object"]["kind"], &it["object"])).collect();
        assert_eq!(before.lost_by(&Inventory::take(self.cluster)), recreated, "--fix lost objects");
        assert!(recreated.iter().all(|name| name.kind != "PersistentVolumeClaim"));
        is_cured
    }

    /// Whether `titledeed plan` exits with 0, and its forecast. That is null if it ends in an error.
    fn plan(&mut self, line: &[&str], flags: &[&str]) -> (bool, Value) {
        let output = run(&mut self.command("titledeed", &[&["plan"], line, flags, &["-o", "json"]].concat()));
        let mut forecast: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        if let Some(steps) = forecast.get_mut("steps").and_then(Value::as_array_mut) {
            steps.retain(|step| step["action"] == "delete" || step["action"] == "replace");
        }
        let told = ["findings", "unchecked", "notes", "steps"].iter().flat_map(|list| items(&forecast[list]));
        self.log.push(format!("{}\nexits {:?}. {}", output.command, output.code, output.stderr.trim()));
        self.log.extend(told.map(|it| {
            format!("  {}", it.get("code").map_or(it.clone(), |code| json!([code, it["message"]])))
        }));
        (output.succeeded(), forecast)
    }

    fn command(&self, program: &str, line: &[&str]) -> Command {
        let mut command = self.cluster.command(program);
        command.args(line).args(["--namespace", &self.namespace]);
        if !line.contains(&"rollback") && !line.contains(&"uninstall") {
            command.args(&self.pair.flags);
        }
        command.env("HELM_BIN", crate::support::command(self.helm.program()).get_program());
        command.env("KUBECACHEDIR", self.folder.path()).env("XDG_STATE_HOME", self.folder.path());
        // Helm otherwise spends most of its time on its own rate limit and on collecting garbage.
        command.env("HELM_QPS", "200").env("GOGC", "400");
        command
    }
}

/// The existing objects that the forecast says will be deleted or replaced, by name or as the contents of another.
fn announced(forecast: &Value, existing: &Inventory) -> BTreeSet<Name> {
    let mut names = BTreeSet::new();
    for step in items(&forecast["steps"]) {
        let deleted = Name::new(&step["object"]["kind"], &step["object"]);
        let goes = existing.0.iter().filter(|(name, found)| {
            **name == deleted || (step["contents"].is_string() && found.crd == deleted.name)
        });
        names.extend(goes.map(|(name, _)| name.clone()));
    }
    names
}
