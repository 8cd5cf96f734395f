//! Busy servers, proxies and credential plugins, against a mock API server on loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{common::*, support::*};

/// Serves discovery and empty lists over TLS. It is also a proxy, whose every tunnel ends at itself.
struct Mock {
    address: String,
    /// The head of each request.
    requests: Arc<Mutex<Vec<String>>>,
    folder: TempDir,
}

impl Mock {
    /// The first `busy` requests get a 429 that asks for a wait of `seconds`.
    fn start(busy: usize, seconds: u32) -> Self {
        let made = rcgen::generate_simple_self_signed(["mock".into()]).unwrap();
        let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let tls =
            Arc::new(tls.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        let serve = move |mut socket: TcpStream| -> std::io::Result<()> {
            socket.set_read_timeout(Some(Duration::from_secs(10)))?;
            let mut first = [0];
            socket.peek(&mut first)?;
            if first == *b"C" {
                seen.lock().unwrap().push(head(&mut socket));
                socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            }
            let mut stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket);
            let request = head(&mut stream);
            let body = answer(request.split(' ').nth(1).unwrap_or_default()).to_string();
            let mut seen = seen.lock().unwrap();
            seen.push(request);
            let (status, body) = if seen.len() <= busy { (429, "") } else { (200, body.as_str()) };
            let headers =
                format!("retry-after: {seconds}\r\nconnection: close\r\ncontent-length: {}", body.len());
            stream.write_all(format!("HTTP/1.1 {status} Mock\r\n{headers}\r\n\r\n{body}").as_bytes())
        };
        std::thread::spawn(move || {
            listener.incoming().take(200).flatten().for_each(|socket| _ = serve(socket))
        });
        Self { address, requests, folder: TempDir::new().unwrap() }
    }

    fn audit(&self, host: &str, user: Value) -> Command {
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": format!("https://{host}"), "insecure-skip-tls-verify": true}}],
            "users": [{"name": "u", "user": user}],
        });
        let mut audit = command("titledeed");
        audit.args(["audit", "--kubeconfig", &write(self.folder.path(), "config", kubeconfig.to_string())]);
        audit.current_dir(self.folder.path());
        audit
    }

    fn count(&self, text: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|request| request.contains(text)).count()
    }

    /// Runs `audit` with a plugin whose token ends at `expiry`, and returns how often the plugin ran.
    fn plugin_runs(&self, expiry: &str) -> usize {
        let answer = json!({"status": {"token": SECRET_VALUE, "expirationTimestamp": expiry}});
        let script = format!("echo >> runs; echo '{answer}'");
        exits(
            &run(&mut self.audit(&self.address, json!({"exec": {"command": "sh", "args": ["-c", script]}}))),
            0,
        );
        assert_eq!(self.count(&format!("Bearer {SECRET_VALUE}")), self.count(""));
        std::fs::read(self.folder.path().join("runs")).unwrap().len()
    }
}

fn head(stream: impl Read) -> String {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

fn answer(path: &str) -> Value {
    let resource = |plural, kind| json!({"resource": plural, "responseKind": {"kind": kind}, "scope": "Namespaced", "verbs": ["get", "list"]});
    let resources = [resource("secrets", "Secret"), resource("configmaps", "ConfigMap")];
    match path {
        "/api" => json!({"items": [{"versions": [{"version": "v1", "resources": resources}]}]}),
        _ => json!({"metadata": {"resourceVersion": "1"}, "items": []}),
    }
}

#[test]
fn a_command_waits_as_long_as_a_busy_server_asks() {
    let (mock, start) = (Mock::start(1, 2), Instant::now());
    exits(&run(&mut mock.audit(&mock.address, json!({}))), 0);
    assert_eq!(mock.count("GET /readyz"), 2);
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[test]
fn a_command_gives_up_on_a_server_that_stays_busy() {
    let mock = Mock::start(usize::MAX, 0);
    says(&run(&mut mock.audit(&mock.address, json!({}))), 2, &["429"]);
    assert_eq!(mock.count(""), 11);
}

#[test]
fn no_proxy_may_end_in_a_comma() {
    let mock = Mock::start(0, 0);
    let mut audit = mock.audit("cluster.invalid", json!({}));
    exits(&run(audit.env("HTTPS_PROXY", &mock.address).env("NO_PROXY", "other.invalid,")), 0);
    assert!(mock.count("CONNECT cluster.invalid:443") > 0);
}

#[test]
fn loopback_is_not_proxied() {
    let (mock, proxy) = (Mock::start(0, 0), Mock::start(0, 0));
    exits(
        &run(mock.audit(&mock.address, json!({})).env("HTTPS_PROXY", format!("http://{}", proxy.address))),
        0,
    );
    assert_eq!(proxy.count(""), 0);
}

#[test]
fn a_credential_plugin_runs_once() {
    assert_eq!(Mock::start(0, 0).plugin_runs("2999-01-01T00:00:00Z"), 1);
}

#[test]
fn a_token_that_has_expired_is_renewed() {
    assert!(Mock::start(0, 0).plugin_runs("2001-01-01T00:00:00Z") > 1);
}

#[test]
fn a_credential_plugin_that_fails_is_named_and_not_quoted() {
    let mock = Mock::start(0, 0);
    let user = json!({"exec": {"command": "sh", "args": ["-c", format!("echo {SECRET_VALUE}; exit 3")]}});
    says(&run(&mut mock.audit(&mock.address, user)), 2, &["the credential plugin sh failed"]);
    let status = json!({"apiVersion": "client.authentication.k8s.io/v1", "status": {"token": format!("{SECRET_VALUE}\n-")}});
    let user = json!({"exec": {"command": "printf", "args": ["%s", status.to_string()]}});
    says(&run(&mut mock.audit(&mock.address, user)), 2, &["the token has a character"]);
}
