//! A cluster that one test has to itself.

use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, OnceLock},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use tempfile::TempDir;

use super::{
    Api, Authority, Helm, Output, Process, api::ADMIN_TOKEN, command, control_plane::ControlPlane,
    pool::Loan, run,
};

#[derive(Default)]
pub struct ClusterOptions {
    /// Leaves out the CRDs of cert-manager, Flux and Cozystack.
    pub no_crds: bool,
    pub apiserver_args: Vec<String>,
    /// Leaves the API server's garbage collection as it is in production, and shares it with nobody.
    pub is_for_measuring: bool,
}

/// Dereferences to an administrator's `Api`.
pub struct Cluster {
    pub api: Api,
    pub authority: Arc<Authority>,
    controllers: OnceLock<Process>,
    loan: Option<Loan>,
    folder: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        Self::start_with(ClusterOptions::default())
    }

    pub fn start_without_crds() -> Self {
        Self::start_with(ClusterOptions { no_crds: true, ..Default::default() })
    }

    pub fn start_for_measuring() -> Self {
        Self::start_with(ClusterOptions { is_for_measuring: true, ..Default::default() })
    }

    pub fn start_with(options: ClusterOptions) -> Self {
        let loan = Loan::take(&options);
        let (api, authority) = (loan.plane.api.afresh(), loan.plane.authority.clone());
        let folder = TempDir::new().unwrap();
        let cluster = Self { api, authority, controllers: OnceLock::new(), loan: Some(loan), folder };
        write_kubeconfig(&cluster.kubeconfig(), &cluster.url, &cluster.authority, ADMIN_TOKEN);
        cluster
    }

    /// A scratch folder that goes with the cluster.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// An administrator's.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("kubeconfig")
    }

    /// Writes a kubeconfig for a ServiceAccount. `url` is the API server's or a `Proxy`'s.
    pub fn kubeconfig_for(&self, namespace: &str, account: &str, url: &str) -> PathBuf {
        let path = tempfile::NamedTempFile::new_in(self.folder()).unwrap().keep().unwrap().1;
        write_kubeconfig(&path, url, &self.authority, &self.service_account_token(namespace, account));
        path
    }

    /// A program whose KUBECONFIG is the administrator's.
    pub fn command(&self, program: &str) -> Command {
        let mut command = command(program);
        command.env("KUBECONFIG", self.kubeconfig());
        for name in [
            "KUBECACHEDIR",
            "HELM_CACHE_HOME",
            "HELM_CONFIG_HOME",
            "HELM_DATA_HOME",
            "XDG_STATE_HOME",
            "TITLEDEED_CACHE_DIR",
        ] {
            command.env(name, self.folder().join(name));
        }
        command
    }

    pub fn kubectl(&self, args: &[&str]) -> Output {
        run(self.command("kubectl").args(args))
    }

    pub fn helm(&self, helm: Helm, args: &[&str]) -> Output {
        // Helm would parse the whole OpenAPI document for each object, only to leave validation to the API server.
        let deploys = matches!(args, ["install" | "upgrade", ..]);
        run(self.command(helm.program()).args(args).args(deploys.then_some("--disable-openapi-validation")))
    }

    /// Starts the namespace controller and the garbage collector, under their own ServiceAccounts.
    pub fn start_controllers(&self) {
        self.controllers.get_or_init(|| {
            let mut command = command("kube-controller-manager");
            command.arg("--kubeconfig").arg(self.kubeconfig()).args([
                "--controllers=namespace-controller,garbage-collector-controller",
                "--use-service-account-credentials",
                "--leader-elect=false",
                "--secure-port=0",
            ]);
            Process::spawn(command, 10)
        });
    }

    pub fn kill_apiserver(&mut self) {
        self.keep().apiserver.kill();
    }

    pub fn restart_apiserver(&mut self) {
        self.keep().restart_apiserver();
    }

    pub fn back_up_etcd(&mut self) {
        self.keep().back_up_etcd();
    }

    pub fn restore_etcd(&mut self) {
        self.keep().restore_etcd();
    }

    pub fn apiserver_id(&self) -> u32 {
        self.loan.as_ref().unwrap().plane.apiserver.id()
    }

    pub fn apiserver_logs(&self) -> String {
        self.loan.as_ref().unwrap().plane.apiserver.logs()
    }

    /// The control plane, which no later test will get.
    fn keep(&mut self) -> &mut ControlPlane {
        let loan = self.loan.as_mut().unwrap();
        loan.start = None;
        &mut loan.plane
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.controllers.take();
        self.loan.take().unwrap().give_back();
    }
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

fn write_kubeconfig(path: &Path, url: &str, authority: &Authority, token: &str) {
    let cluster =
        json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(authority.pem())});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
    });
    fs::write(path, config.to_string()).unwrap();
    // Helm warns about a kubeconfig that others can read.
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
}
