//! The named cluster, which each test gets to itself with no titledeed on it.

use std::{
    env, fs,
    ops::Deref,
    os::unix::fs::symlink,
    path::Path,
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use reqwest::blocking::Client;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

/// For whatever waits on the kubelet, which can take over a minute to update a mounted Secret.
pub const SLOW: Duration = Duration::from_secs(240);
pub const TIMEOUT: &str = "--timeout=240s";

/// The repository of the image under test. Its tag is the chart's version.
pub fn image() -> String {
    env::var("TITLEDEED_E2E_IMAGE").unwrap_or("localhost/titledeed".into())
}

/// Dereferences to an administrator's `Api`.
pub struct RealCluster {
    api: Api,
    _proxy: Process,
    folder: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl RealCluster {
    /// Waits for the other tests, and clears what they left. The namespace `app` and the kind ClusterIssuer exist.
    pub fn take() -> Self {
        // A cluster holds one titledeed.
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = TempDir::new().unwrap();
        let (kubeconfig, socket) = (folder.path().join("kubeconfig"), folder.path().join("api"));
        write_kubeconfig(&kubeconfig);

        // kubectl knows every way of logging in, so it does that for us.
        let mut proxy = command("kubectl");
        proxy.env("KUBECONFIG", kubeconfig).args(["proxy", "--unix-socket"]).arg(&socket);
        let mut proxy = Process::spawn(proxy, 0);
        eventually("kubectl proxy listens", || {
            proxy.assert_running();
            proxy.logs().contains("Starting to serve")
        });
        let client = Client::builder().no_proxy().unix_socket(socket).timeout(SLOW).build().unwrap();

        let api = Api::anonymous("http://localhost".into(), client);
        let cluster = Self { api, _proxy: proxy, folder, _turn: turn };
        cluster.mark_as_disposable();
        cluster.clear();
        cluster.namespace("app");
        cluster.install_crds(&[crd("cert-manager.io/v1", "ClusterIssuer", "Cluster")]);
        cluster
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn kubectl(&self, args: &[&str]) -> Output {
        run(self.command("kubectl").args(args))
    }

    pub fn helm(&self, helm: Helm, args: &[&str]) -> Output {
        run(self.command(helm.program()).args(args))
    }

    /// Runs a line as a user would, with this version as `helm` and the image's repository in IMAGE.
    pub fn shell(&self, helm: Helm, line: &str) -> Output {
        let bin = TempDir::new_in(self.folder()).unwrap();
        for (name, program) in [("helm", helm.program()), ("kubectl", "kubectl")] {
            symlink(command(program).get_program(), bin.path().join(name)).unwrap();
        }
        let inherited = env::var_os("PATH").unwrap();
        let path = env::join_paths([bin.path().into()].into_iter().chain(env::split_paths(&inherited)));
        run(self.command("sh").env("PATH", path.unwrap()).env("IMAGE", image()).args(["-c", line]))
    }

    /// Installs or upgrades titledeed with exactly these values, and waits for its pods.
    pub fn deploy(&self, helm: Helm, values: Value) {
        self.deploy_chart(helm, &repository().join("deploy/chart"), &image(), values);
    }

    pub fn deploy_chart(&self, helm: Helm, chart: &Path, image: &str, values: Value) {
        let file = self.folder().join("values.json");
        fs::write(&file, values.to_string()).unwrap();
        let mut deploy = self.command(helm.program());
        deploy.args(["upgrade", "--install", "titledeed"]).arg(chart).arg("--values").arg(file);
        deploy.args(["-n", NAMESPACE, "--create-namespace", "--set", &format!("image.repository={image}")]);
        run(&mut deploy).ok();
        self.wait_for_rollout();
    }

    fn command(&self, program: &str) -> Command {
        let mut command = command(program);
        command.env("KUBECONFIG", self.folder().join("kubeconfig"));
        for name in ["KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"] {
            command.env(name, self.folder().join(name));
        }
        command
    }

    /// A mistyped context must not cost anyone their data, so the first run wants nothing there to delete.
    fn mark_as_disposable(&self) {
        let mark = config_map("default", "titledeed-e2e");
        if !self.exists(&mark) {
            let found: Vec<_> = leftovers().into_iter().filter(|it| self.exists(it)).collect();
            assert!(
                found.is_empty(),
                "this cluster is in use, and the tests would delete {}",
                Value::from(found)
            );
            self.create(&mark).ok();
        }
    }

    fn clear(&self) {
        let kinds = "mutatingwebhookconfiguration,validatingwebhookconfiguration";
        self.kubectl(&["delete", kinds, "-l", "app.kubernetes.io/name=titledeed"]).ok();
        let leftovers = leftovers();
        for object in &leftovers {
            eventually("a leftover is deleted", || matches!(self.delete(object).code, 200 | 404 | 409));
        }
        within(SLOW, "what the last test left is gone", || {
            // Spares us the pods' delay at shutdown.
            let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods?gracePeriodSeconds=0");
            self.request(reqwest::Method::DELETE, &pods).send().unwrap();
            !leftovers.iter().any(|object| self.exists(object))
        });
    }
}

/// Everything that the tests create, but for the webhooks.
fn leftovers() -> Vec<Value> {
    let named = |api_version, kind, name| object(api_version, kind, "", name);
    vec![
        named("v1", "Namespace", NAMESPACE),
        named("v1", "Namespace", "app"),
        named("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", "titledeed"),
        named("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "titledeed"),
        named("rbac.authorization.k8s.io/v1", "ClusterRole", "titledeed"),
        named("apiextensions.k8s.io/v1", "CustomResourceDefinition", "ownershippolicies.titledeed.dev"),
        named("apiextensions.k8s.io/v1", "CustomResourceDefinition", "clusterissuers.cert-manager.io"),
        named("apiextensions.k8s.io/v1", "CustomResourceDefinition", "issuers.cert-manager.io"),
        named("apiextensions.k8s.io/v1", "CustomResourceDefinition", "certificates.cert-manager.io"),
    ]
}

/// Writes a kubeconfig that holds the named context alone, so that no command can reach another cluster.
fn write_kubeconfig(path: &Path) {
    let context = env::var("TITLEDEED_E2E_CONTEXT").unwrap_or_default();
    assert!(!context.is_empty(), "set TITLEDEED_E2E_CONTEXT to the context of a disposable cluster");
    let mut view = command("kubectl");
    match env::var_os("KUBECONFIG") {
        Some(files) => view.env("KUBECONFIG", files),
        None => view.env_remove("KUBECONFIG"),
    };
    let view = run(view.args(["config", "view", "--minify", "--flatten", "--context", &context]));
    view.ok();
    fs::write(path, view.stdout).unwrap();
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
}

impl Deref for RealCluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for RealCluster {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = ["logs", "--selector=app.kubernetes.io/name=titledeed", "--prefix", "--tail=15"];
            for args in [&["get", "pods,events"][..], &logs] {
                eprintln!("{}", self.kubectl(&[args, &["-n", NAMESPACE]].concat()).text());
            }
        }
    }
}
