//! One `titledeed serve` process.

use std::{
    ops::{Deref, DerefMut},
    path::PathBuf,
    process::Command,
    sync::Arc,
};

use reqwest::blocking::Client;
use serde_json::Value;
use tempfile::TempDir;

use super::{Authority, Metrics, Process, command, eventually, free_port};

/// Dereferences to its `Process`, for `logs`, `kill`, `terminate` and `wait`.
pub struct Server {
    pub port: u16,
    pub admin_port: u16,
    /// Signed the certificate in `cert` and `key`.
    pub authority: Arc<Authority>,
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Trusts `authority`.
    pub client: Client,
    process: Process,
    folder: TempDir,
}

impl Server {
    /// `titledeed serve ARGS` with no cluster, run in the repository's root. Returns when it is ready.
    pub fn start(args: &[&str]) -> Self {
        let mut serve = command("titledeed");
        serve.arg("serve").args(args).env("TITLEDEED_LOG_FORMAT", "json");
        let mut server = Self::spawn(serve, Arc::new(Authority::generate()), [free_port(), free_port()]);
        server.wait_until_ready();
        server
    }

    /// Gives `serve` its addresses, and a certificate unless it names its own. Does not wait.
    pub fn spawn(mut serve: Command, authority: Arc<Authority>, [port, admin_port]: [u16; 2]) -> Self {
        let folder = TempDir::new().unwrap();
        let (cert, key) = authority.issue().write(folder.path());
        if !serve.get_args().any(|arg| arg.to_string_lossy().starts_with("--tls-")) {
            serve.env("TITLEDEED_TLS_CERT", &cert).env("TITLEDEED_TLS_KEY", &key);
        }
        serve.env("TITLEDEED_LISTEN", format!("127.0.0.1:{port}"));
        serve.env("TITLEDEED_ADMIN_LISTEN", format!("127.0.0.1:{admin_port}"));
        let client = authority.client().build().unwrap();
        Self { port, admin_port, authority, cert, key, client, process: Process::spawn(serve, 60), folder }
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.port)
    }

    /// Posts an AdmissionReview, and returns the `response` of the answer.
    pub fn review(&self, path: &str, review: &Value) -> Value {
        let reply = self.client.post(self.url(path)).json(review).send().unwrap();
        assert!(reply.status().is_success(), "{}: {}", reply.status(), reply.text().unwrap());
        reply.json::<Value>().unwrap()["response"].take()
    }

    /// Status and body from the admin port, if it answers.
    pub fn admin(&self, path: &str) -> Option<(u16, String)> {
        let reply = self.client.get(format!("http://127.0.0.1:{}{path}", self.admin_port)).send().ok()?;
        Some((reply.status().as_u16(), reply.text().ok()?))
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.admin("/readyz"), Some((200, _)))
    }

    pub fn wait_until_ready(&mut self) {
        eventually("titledeed is ready", || {
            self.process.assert_running();
            self.is_ready()
        });
    }

    pub fn metrics(&self) -> Metrics {
        Metrics(self.admin("/metrics").expect("the admin port answers").1)
    }

    /// The sum of the series that have all these labels.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.metrics().sum(name, labels)
    }

    /// Kills it if it runs, starts it on the same ports, and returns when it is ready.
    pub fn restart(&mut self) {
        self.process.restart();
        self.wait_until_ready();
    }
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
