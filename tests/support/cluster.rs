//! One test's own etcd and kube-apiserver.

use std::{
    env, fs,
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, OnceLock},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::KeyPair;
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;

use super::{
    Api, Authority, Helm, Output, Process, api::ADMIN_TOKEN, command, crds, eventually, free_port, run,
};

#[derive(Default)]
pub struct ClusterOptions {
    /// Leaves out the CRDs of cert-manager, Flux and Cozystack.
    pub no_crds: bool,
    pub apiserver_args: Vec<String>,
}

/// Dereferences to an administrator's `Api`. `TITLEDEED_TEST_APISERVER` names another API server program.
pub struct Cluster {
    pub api: Api,
    pub authority: Arc<Authority>,
    controllers: OnceLock<Process>,
    apiserver: Process,
    etcd: Process,
    folder: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        Self::start_with(ClusterOptions::default())
    }

    pub fn start_without_crds() -> Self {
        Self::start_with(ClusterOptions { no_crds: true, ..Default::default() })
    }

    pub fn start_with(options: ClusterOptions) -> Self {
        let folder = TempDir::new().unwrap();
        let authority = Arc::new(Authority::generate());
        let (etcd_url, port) = (format!("http://127.0.0.1:{}", free_port()), free_port());
        let etcd = Process::spawn(etcd(folder.path(), &etcd_url), 0);
        let mut apiserver = apiserver(folder.path(), &authority, &etcd_url, port);
        apiserver.args(&options.apiserver_args);
        let api = Api::new(format!("https://127.0.0.1:{port}"), authority.client().build().unwrap());
        let apiserver = Process::spawn(apiserver, 0);
        let mut cluster = Self { api, authority, controllers: OnceLock::new(), apiserver, etcd, folder };
        write_kubeconfig(&cluster.kubeconfig(), &cluster.url, &cluster.authority, ADMIN_TOKEN);
        cluster.wait_until_ready();
        if !options.no_crds {
            cluster.install_crds(&crds::usual());
        }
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
        for name in
            ["KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "XDG_STATE_HOME"]
        {
            command.env(name, self.folder().join(name));
        }
        command
    }

    pub fn kubectl(&self, args: &[&str]) -> Output {
        run(self.command("kubectl").args(args))
    }

    pub fn helm(&self, helm: Helm, args: &[&str]) -> Output {
        run(self.command(helm.program()).args(args))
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
        self.apiserver.kill();
    }

    pub fn restart_apiserver(&mut self) {
        self.apiserver.restart();
        self.wait_until_ready();
    }

    /// Copies etcd's data, for `restore_etcd`.
    pub fn back_up_etcd(&mut self) {
        self.etcd.terminate();
        self.etcd.wait();
        run(command("cp").current_dir(self.folder()).args(["-R", "etcd", "backup"])).ok();
        self.etcd.restart();
        self.wait_until_ready();
    }

    /// Stops the control plane and starts it on the backup, so that resource versions go back too.
    pub fn restore_etcd(&mut self) {
        self.apiserver.kill();
        self.etcd.kill();
        fs::remove_dir_all(self.folder().join("etcd")).unwrap();
        fs::rename(self.folder().join("backup"), self.folder().join("etcd")).unwrap();
        self.etcd.restart();
        self.restart_apiserver();
    }

    pub fn apiserver_logs(&self) -> String {
        self.apiserver.logs()
    }

    fn wait_until_ready(&mut self) {
        eventually("the API server is ready", || {
            self.etcd.assert_running();
            self.apiserver.assert_running();
            ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"].iter().all(|path| {
                self.api.request(Method::GET, path).send().is_ok_and(|reply| reply.status().is_success())
            })
        });
    }
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

fn etcd(folder: &Path, url: &str) -> Command {
    let peer = format!("http://127.0.0.1:{}", free_port());
    let mut etcd = command("etcd");
    etcd.current_dir(folder).env("ETCD_UNSUPPORTED_ARCH", "arm64");
    etcd.args(["--data-dir=etcd", "--unsafe-no-fsync", "--heartbeat-interval=10", "--election-timeout=100"]);
    etcd.args(["--listen-client-urls", url, "--advertise-client-urls", url]);
    etcd.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
    etcd.arg(format!("--initial-cluster=default={peer}"));
    etcd
}

fn apiserver(folder: &Path, authority: &Authority, etcd_url: &str, port: u16) -> Command {
    authority.issue().write(folder);
    fs::write(folder.join("ca.crt"), authority.pem()).unwrap();
    let signer = KeyPair::generate().unwrap();
    fs::write(folder.join("accounts.key"), signer.serialize_pem()).unwrap();
    fs::write(folder.join("accounts.pub"), signer.public_key_pem()).unwrap();
    fs::write(folder.join("tokens.csv"), format!("{ADMIN_TOKEN},admin,admin,system:masters\n")).unwrap();
    let mut apiserver = command(&env::var("TITLEDEED_TEST_APISERVER").unwrap_or("kube-apiserver".into()));
    // Trades memory for a quicker start.
    apiserver.current_dir(folder).env("GOGC", "300");
    apiserver.arg(format!("--etcd-servers={etcd_url}")).arg(format!("--secure-port={port}")).args([
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--tls-cert-file=tls.crt",
        "--tls-private-key-file=tls.key",
        "--client-ca-file=ca.crt",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        "--service-account-key-file=accounts.pub",
        "--service-account-signing-key-file=accounts.key",
    ]);
    apiserver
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
