//! An etcd and a kube-apiserver on loopback.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use rcgen::KeyPair;
use reqwest::Method;
use tempfile::TempDir;

use super::{
    Api, Authority, ClusterOptions, Process, api::ADMIN_TOKEN, command, crds, eventually, free_port, run,
};

/// `TITLEDEED_TEST_APISERVER` names another API server program.
pub struct ControlPlane {
    pub api: Api,
    pub authority: Arc<Authority>,
    pub etcd_url: String,
    pub apiserver: Process,
    etcd: Process,
    folder: TempDir,
}

impl ControlPlane {
    pub fn start(options: &ClusterOptions) -> Self {
        let folder = TempDir::new().unwrap();
        let authority = Arc::new(Authority::generate());
        let (etcd_url, port) = (format!("http://127.0.0.1:{}", free_port()), free_port());
        let etcd = Process::spawn(etcd(folder.path(), &etcd_url), 0);
        let mut apiserver = apiserver(folder.path(), &authority, &etcd_url, port);
        // The tests trade memory for speed.
        apiserver
            .args(&options.apiserver_args)
            .env("GOGC", if options.is_for_measuring { "100" } else { "300" });
        let api = Api::new(format!("https://127.0.0.1:{port}"), authority.client().build().unwrap());
        let mut plane =
            Self { api, authority, etcd_url, apiserver: Process::spawn(apiserver, 0), etcd, folder };
        plane.wait_until_ready();
        if !options.no_crds {
            plane.api.install_crds(&crds::usual());
        }
        plane
    }

    /// The ids of its processes, and its files.
    pub fn belongings(&self) -> ([u32; 2], [PathBuf; 3]) {
        let files = [self.folder.path(), self.apiserver.log_file(), self.etcd.log_file()];
        ([self.apiserver.id(), self.etcd.id()], files.map(Into::into))
    }

    pub fn restart_apiserver(&mut self) {
        self.apiserver.restart();
        self.wait_until_ready();
    }

    /// Copies etcd's data, for `restore_etcd`.
    pub fn back_up_etcd(&mut self) {
        self.etcd.terminate();
        self.etcd.wait();
        run(command("cp").current_dir(self.folder.path()).args(["-R", "etcd", "backup"])).ok();
        self.etcd.restart();
        self.wait_until_ready();
    }

    /// Stops the control plane and starts it on the backup, so that resource versions go back too.
    pub fn restore_etcd(&mut self) {
        self.apiserver.kill();
        self.etcd.kill();
        fs::remove_dir_all(self.folder.path().join("etcd")).unwrap();
        fs::rename(self.folder.path().join("backup"), self.folder.path().join("etcd")).unwrap();
        self.etcd.restart();
        self.restart_apiserver();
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

fn etcd(folder: &Path, url: &str) -> Command {
    let peer = format!("http://127.0.0.1:{}", free_port());
    let mut etcd = command("etcd");
    etcd.current_dir(folder).env("ETCD_UNSUPPORTED_ARCH", "arm64");
    etcd.args(["--data-dir=etcd", "--unsafe-no-fsync", "--election-timeout=500"]);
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
    apiserver.current_dir(folder);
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
