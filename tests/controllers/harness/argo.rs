//! A control plane with Argo CD, whose root Application deploys the folder `argo` of a Git repository.

use std::{
    fs,
    net::TcpStream,
    ops::Deref,
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
};

use serde_json::{Value, json};

use super::{account, is_deleted, isolation::is_isolated, serve_git, until};
use crate::{commits::Git, support::*};

const VERSION: &str = "argoproj.io/v1alpha1";
const REFRESH: &str = "argocd.argoproj.io/refresh";
const REFRESH_SET: &str = "argocd.argoproj.io/application-set-refresh";

/// Dereferences to its `Cluster`.
pub struct Argo {
    _processes: [Process; 5],
    pub git: Git,
    pub url: String,
    cluster: Cluster,
}

impl Argo {
    pub fn start() -> Self {
        assert!(is_isolated(), "no flag keeps the controller's metrics off other addresses; use isolated()");
        let (cluster, git) = (Cluster::start(), Git::new());
        configure(&cluster);
        let [cache, repository] = [(); 2].map(|()| free_port());
        let cache_flag = format!("--redis=127.0.0.1:{cache}");

        let mut redis = command("redis-server");
        redis.current_dir(cluster.folder());
        redis.args(["--bind", "127.0.0.1", "--save", "", "--port", &cache.to_string()]);
        let mut server = cluster.command("argocd-repo-server");
        server.args(["--address=127.0.0.1", "--metrics-address=127.0.0.1", "--metrics-port=0", &cache_flag]);
        server.arg(format!("--port={repository}")).env("ARGOCD_GPG_ENABLED", "false");
        server.env("PATH", search_path(Some(helpers(&cluster)))).env("TMPDIR", cluster.folder());
        server.env("ARGOCD_ASK_PASS_SOCK", cluster.folder().join("askpass"));
        let (redis, server) = (Process::spawn(redis, 0), Process::spawn(server, 5));
        for port in [cache, repository] {
            eventually("Argo CD's servers listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        }

        let mut controller = account::administrator(&cluster, "argocd", "argocd-application-controller");
        // With no polling, it sees a commit only when `sync` says so, and a test decides who is first.
        controller.args(["--namespace=argocd", "--app-resync=0", "--metrics-port=0", &cache_flag]);
        controller.arg(format!("--repo-server=127.0.0.1:{repository}")).env("ARGOCD_FAKE_IN_CLUSTER", "true");
        let mut sets = account::administrator(&cluster, "argocd", "argocd-applicationset-controller");
        sets.args(["--namespace=argocd", "--metrics-addr=0", "--probe-addr=0", "--webhook-addr=127.0.0.1:0"]);
        sets.args(["--enable-scm-providers=false", &format!("--argocd-repo-server=127.0.0.1:{repository}")]);
        let _processes = [
            Process::spawn(controller, 20),
            Process::spawn(sets, 20),
            account::collector(&cluster),
            server,
            redis,
        ];
        let argo = Self { _processes, url: serve_git(git.path()), git, cluster };

        let root =
            [merged(argo.application("root", "argocd", "argo"), json!({"metadata": {"finalizers": null}}))];
        argo.git.file("root.yaml", &root).file("argo/a.yaml", &[config_map("argocd", "a")]).commit("Start");
        argo.create(&root[0]).ok();
        argo
    }

    /// It syncs and prunes by itself, and takes its objects along when it is deleted.
    pub fn application(&self, name: &str, namespace: &str, path: &str) -> Value {
        let spec = json!({
            "project": "default",
            "source": {"repoURL": self.url, "targetRevision": "main", "path": path},
            "destination": {"server": "https://kubernetes.default.svc", "namespace": namespace},
            "syncPolicy": {"automated": {"prune": true}},
        });
        let finalizers = ["resources-finalizer.argocd.argoproj.io"];
        merged(named(name), json!({"metadata": {"finalizers": finalizers}, "spec": spec}))
    }

    /// Commits, and returns the commit once the root Application and each ApplicationSet have acted on it.
    pub fn push(&self) -> String {
        let revision = self.git.commit("Change");
        self.sync("root", &revision);
        for listed in self.list(VERSION, "ApplicationSet", "argocd", "") {
            let set =
                object(VERSION, "ApplicationSet", "argocd", listed["metadata"]["name"].as_str().unwrap());
            self.patch(&set, json!({"metadata": {"annotations": {REFRESH_SET: "true"}}})).ok();
            until(self, &set, "is refreshed", |set| set["metadata"]["annotations"][REFRESH_SET].is_null());
        }
        revision
    }

    /// Pushes, and then lets the other Applications settle on the commit, in the order of their names.
    pub fn merge(&self) {
        let revision = self.push();
        for application in self.list(VERSION, "Application", "argocd", "") {
            let name = application["metadata"]["name"].as_str().unwrap();
            match is_deleted(&application) {
                true => _ = until(self, &named(name), "is gone", Value::is_null),
                false => self.sync(name, &revision),
            }
        }
    }

    /// Has an Application look for new commits, and returns it.
    pub fn refresh(&self, name: &str) -> Value {
        self.patch(&named(name), json!({"metadata": {"annotations": {REFRESH: "normal"}}})).ok()
    }

    fn sync(&self, name: &str, revision: &str) {
        until(self, &self.refresh(name), "has settled on the commit", |it| {
            let (status, prunes) = (&it["status"], it["spec"]["syncPolicy"]["automated"]["prune"] == true);
            let mut objects = status["resources"].as_array().into_iter().flatten();
            let only_awaits_pruning =
                objects.all(|it| it["status"] == "Synced" || it["requiresPruning"] == true);
            it["metadata"]["annotations"][REFRESH].is_null()
                && it["operation"].is_null()
                && status["sync"]["revision"] == revision
                && (status["sync"]["status"] == "Synced" || !prunes && only_awaits_pruning)
        });
    }
}

impl Deref for Argo {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

fn named(name: &str) -> Value {
    object(VERSION, "Application", "argocd", name)
}

/// The least that Argo CD starts with, and a project that allows everything.
fn configure(cluster: &Cluster) {
    let mut crds = ["Application", "AppProject"].map(|kind| crd(VERSION, kind, "Namespaced"));
    // Argo CD writes the status with the rest of the object.
    crds.iter_mut().for_each(|crd| crd["spec"]["versions"][0]["subresources"] = json!({}));
    cluster.install_crds(&crds);
    cluster.install_crds(&[crd(VERSION, "ApplicationSet", "Namespaced")]);
    cluster.namespace("argocd");
    let own = json!({"metadata": {"labels": {"app.kubernetes.io/part-of": "argocd"}}});
    let secret = merged(object("v1", "Secret", "argocd", "argocd-secret"), own.clone());
    let anything = json!({
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    });
    for object in [
        merged(config_map("argocd", "argocd-cm"), own),
        merged(secret, json!({"stringData": {"server.secretkey": "unused"}})),
        merged(object(VERSION, "AppProject", "argocd", "default"), json!({"spec": anything})),
    ] {
        cluster.create(&object).ok();
    }
}

/// A folder with the programs that the repo server calls by name. No commit here has a signature to verify.
fn helpers(cluster: &Cluster) -> PathBuf {
    let folder = cluster.folder().join("bin");
    let verifier = folder.join("git-verify-wrapper.sh");
    fs::create_dir(&folder).unwrap();
    symlink(command("helm4").get_program(), folder.join("helm")).unwrap();
    fs::write(&verifier, "#!/bin/sh\n").unwrap();
    fs::set_permissions(verifier, PermissionsExt::from_mode(0o755)).unwrap();
    folder
}
