//! A Git repository for Flux, and the commits that destroy a volume claim in it.
//!
//! `make test` shows that `check --base` foretells each loss, and `make test-controllers` that Flux causes it.

#![allow(dead_code)]

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

pub struct Git(TempDir);

impl Git {
    /// It has the charts `objects` and `other`, which both render the list `objects` of their values.
    pub fn new() -> Self {
        let repository = Self(TempDir::new().unwrap());
        repository.git("init -q -b main");
        for name in ["objects", "other"] {
            let template = "{{- range .Values.objects }}\n---\n{{ toYaml . }}\n{{- end }}\n";
            repository.text(
                &format!("charts/{name}/Chart.yaml"),
                &format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"),
            );
            repository.text(&format!("charts/{name}/templates/objects.yaml"), template);
        }
        repository
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// A program that runs in it, with none of the developer's Git or Helm settings.
    pub fn command(&self, program: &str) -> Command {
        let mut command = command(program);
        command.current_dir(self.path()).env("PATH", search_path(None)).env("HELM_BIN", "helm4");
        command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        // No test may make `check` fetch from a host.
        command.env("GIT_ALLOW_PROTOCOL", "file");
        for name in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "TITLEDEED_CACHE_DIR"] {
            command.env(name, self.path().join(".git").join(name));
        }
        command
    }

    pub fn git(&self, words: &str) -> String {
        run(self.command("git").args(words.split(' '))).ok()
    }

    pub fn text(&self, name: &str, text: &str) -> &Self {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    pub fn file(&self, name: &str, objects: &[Value]) -> &Self {
        let documents = objects.iter().map(|it| format!("---\n{}", serde_saphyr::to_string(it).unwrap()));
        self.text(name, &documents.collect::<String>())
    }

    /// Returns the commit's hash.
    pub fn commit(&self, message: &str) -> String {
        self.git("add -A");
        let identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"];
        run(self.command("git").args(identity).args(["commit", "-q", "--allow-empty", "-m", message])).ok();
        self.git("rev-parse HEAD").trim().into()
    }

    pub fn check(&self, arguments: &str) -> Output {
        run(self.command("titledeed").arg("check").args(arguments.split(' ')))
    }

    /// What `check` foretells of the changes since the last commit. Each finding must be `deletes-data`.
    pub fn losses(&self) -> Vec<Value> {
        let report: Value = serde_json::from_str(&self.check(". --base HEAD -o json").stdout).unwrap();
        assert_eq!(report["unchecked"], json!([]));
        let findings = report["findings"].as_array().unwrap().clone();
        findings.iter().for_each(|finding| assert_eq!(finding["code"], "deletes-data", "{finding}"));
        findings
    }

    /// Writes the Kustomizations `a` and `b` of a namespace, with their objects. `b` goes after `a`.
    pub fn deploy(&self, namespace: &str, [a, b]: &Layout) -> &Self {
        let own = |name, spec| kustomization(namespace, name, &format!("apps/{namespace}/{name}"), spec);
        self.file(
            &format!("cluster/{namespace}.yaml"),
            &[own("a", json!({})), own("b", json!({"dependsOn": [{"name": "a"}]}))],
        );
        for (name, objects) in [("a", a), ("b", b)] {
            let all = [&[config_map(namespace, name)], &objects[..]].concat();
            self.file(&format!("apps/{namespace}/{name}/all.yaml"), &all);
        }
        self
    }
}

pub fn source() -> Value {
    json!({"kind": "GitRepository", "namespace": "flux-system", "name": "flux-system"})
}

pub fn kustomization(namespace: &str, name: &str, path: &str, spec: Value) -> Value {
    let usual =
        json!({"interval": "1h", "retryInterval": "2s", "path": path, "prune": true, "sourceRef": source()});
    merged(
        object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", namespace, name),
        json!({"spec": merged(usual, spec)}),
    )
}

/// A HelmRelease that waits for nothing, since no claim is ever bound here.
pub fn release(namespace: &str, name: &str, objects: &[&Value], spec: Value) -> Value {
    let at_once = json!({"disableWait": true});
    let usual = json!({
        "interval": "1h",
        "chart": {"spec": {"chart": "./charts/objects", "sourceRef": source()}},
        "values": {"objects": objects},
        "install": at_once, "upgrade": at_once, "uninstall": at_once,
    });
    merged(
        object("helm.toolkit.fluxcd.io/v2", "HelmRelease", namespace, name),
        json!({"spec": merged(usual, spec)}),
    )
}

pub fn claim(namespace: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    merged(object("v1", "PersistentVolumeClaim", namespace, "data"), json!({"spec": spec}))
}

pub fn marked(object: &Value, key: &str, value: &str) -> Value {
    merged(object.clone(), json!({"metadata": {"annotations": {key: value}}}))
}

/// The objects of two Kustomizations.
pub type Layout = [Vec<Value>; 2];

pub struct Case {
    pub start: Layout,
    pub harmful: Layout,
    /// What the finding says of the cause, and of the way out.
    pub phrases: [String; 2],
    /// The commits that it advises.
    pub safe: [Layout; 2],
}

pub const CASES: [&str; 11] = [
    "rename",
    "pinned-rename",
    "release-name",
    "target",
    "storage",
    "chart",
    "values",
    "to-release",
    "from-files",
    "to-files",
    "other-kustomization",
];

/// The case `name`, set in the namespace `ns`. The namespace `other` exists too.
pub fn case(name: &str, ns: &str) -> Case {
    let (data, settings) = (claim(ns), config_map(ns, "settings"));
    let kept = marked(&data, "helm.sh/resource-policy", "keep");
    let unpruned = |object| marked(object, "kustomize.toolkit.fluxcd.io/prune", "disabled");
    let with = |name, objects: &[&Value], spec| release(ns, name, objects, spec);
    let db = |spec| with("db", &[&data, &settings], spec);
    let (usual, pinned) = (db(json!({})), json!({"releaseName": "db"}));
    let (keeping, without) =
        (with("db", &[&kept, &settings], json!({})), with("db", &[&settings], json!({})));
    let taker = with("store", &[&data], json!({}));
    let a = |objects: &[&Value]| [objects.iter().copied().cloned().collect(), Vec::new()];
    let b = |first: &[&Value], second: &Value| [a(first)[0].clone(), vec![second.clone()]];
    let case = |harmful, what: &str, way_out: &str, safe| Case {
        start: a(&[&usual]),
        harmful,
        phrases: [what.into(), way_out.into()],
        safe,
    };
    let edit = |spec, what: &str| {
        case(a(&[&db(spec)]), what, "keep `releaseName: db`", [(); 2].map(|()| a(&[&db(pinned.clone())])))
    };
    const KEEP: &str = "first deploy a commit that has the chart annotate it `helm.sh/resource-policy: keep`";
    match name {
        "rename" | "pinned-rename" => {
            let renamed = |spec| with("store", &[&data, &settings], spec);
            let harmful = renamed(if name == "rename" { json!({}) } else { pinned.clone() });
            let safe = [a(&[&db(json!({"suspend": true}))]), a(&[&renamed(pinned.clone())])];
            let way_out = format!(
                "`suspend: true` in HelmRelease {ns}/db, then replace it by one with `releaseName: db`"
            );
            case(
                a(&[&harmful]),
                &format!("is replaced by HelmRelease {ns}/store, so Flux uninstalls release {ns}/db"),
                &way_out,
                safe,
            )
        }
        "release-name" => edit(json!({"releaseName": "store"}), "changes its releaseName from db to store"),
        "target" => edit(json!({"targetNamespace": "other"}), "changes its targetNamespace"),
        "storage" => edit(json!({"storageNamespace": "other"}), "changes its storageNamespace"),
        "chart" => {
            let other = json!({"chart": {"spec": {"chart": "./charts/other"}}});
            let in_place =
                db(merged(other.clone(), json!({"upgrade": {"chartNameChangeStrategy": "InPlaceUpdate"}})));
            case(
                a(&[&db(other)]),
                "changes its chart from objects to other",
                "InPlaceUpdate",
                [a(&[&in_place]), a(&[&in_place])],
            )
        }
        "values" => case(a(&[&without]), "is upgraded. That deletes", KEEP, [a(&[&keeping]), a(&[&without])]),
        "to-release" => {
            let moved = a(&[&without, &merged(taker, json!({"spec": {"dependsOn": [{"name": "db"}]}}))]);
            case(
                moved.clone(),
                &format!("although HelmRelease {ns}/store now deploys it"),
                KEEP,
                [a(&[&keeping]), moved],
            )
        }
        "to-files" => {
            let moved = a(&[&without, &data]);
            case(
                moved.clone(),
                &format!("although Kustomization {ns}/a now deploys it"),
                KEEP,
                [a(&[&keeping]), moved],
            )
        }
        "from-files" => {
            let safe = [a(&[&unpruned(&data)]), a(&[&taker])];
            let what = format!("Kustomization {ns}/a prunes");
            Case {
                start: a(&[&data]),
                ..case(
                    a(&[&taker]),
                    &what,
                    "annotates it `kustomize.toolkit.fluxcd.io/prune: disabled`",
                    safe,
                )
            }
        }
        "other-kustomization" => {
            let what = format!("passes from Kustomization {ns}/a to Kustomization {ns}/b");
            let way_out =
                format!("annotates HelmRelease {ns}/db `kustomize.toolkit.fluxcd.io/prune: disabled`");
            case(b(&[], &usual), &what, &way_out, [a(&[&unpruned(&usual)]), b(&[], &usual)])
        }
        _ => panic!("no case {name}"),
    }
}
