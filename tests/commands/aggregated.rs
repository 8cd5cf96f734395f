//! An aggregated API server that ignores `dryRun` gets no write from a command that only reads.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};

use crate::{common::*, place::*, support::*};

const VERSION: &str = "apps.example.test/v1";

fn application(name: &str) -> Value {
    merged(object(VERSION, "App", "ui", name), json!({"spec": {"size": 1}}))
}

/// Has the App `old`. Returns its port, and each request that it gets which is no GET.
fn serve(authority: &Authority) -> (u16, Arc<Mutex<Vec<String>>>) {
    let (pair, listener, writes) =
        (authority.issue(), TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
    let chain = vec![CertificateDer::from_pem_slice(pair.cert.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
    let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = Arc::new(
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    );
    let (port, seen) = (listener.local_addr().unwrap().port(), Arc::clone(&writes));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (tls, seen) =
                (StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream), Arc::clone(&seen));
            thread::spawn(move || answer(tls, &seen));
        }
    });
    (port, writes)
}

fn answer(tls: StreamOwned<ServerConnection, TcpStream>, writes: &Mutex<Vec<String>>) -> io::Result<()> {
    let mut stream = BufReader::new(tls);
    let head: Vec<_> =
        stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let request = head.first().ok_or(io::ErrorKind::UnexpectedEof)?;
    let path = request.split([' ', '?']).nth(1).unwrap_or_default();
    writes.lock().unwrap().extend((!request.starts_with("GET ")).then(|| request.clone()));
    let verbs = ["get", "list", "create", "update", "patch", "delete"];
    let resource =
        json!({"name": "apps", "singularName": "app", "kind": "App", "namespaced": true, "verbs": verbs});
    let (code, body) = match path.strip_prefix(&format!("/apis/{VERSION}")) {
        Some("") => (
            200,
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": VERSION, "resources": [resource]}),
        ),
        Some("/namespaces/ui/apps/old") => {
            (200, merged(application("old"), json!({"metadata": {"uid": "1", "resourceVersion": "1"}})))
        }
        _ => (
            404,
            json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "NotFound", "code": 404}),
        ),
    };
    let (body, stream) = (body.to_string(), stream.get_mut());
    write!(
        stream,
        "HTTP/1.1 {code} -\r\ncontent-type: application/json\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )?;
    stream.flush()
}

#[test]
fn it_gets_no_dry_run_and_the_output_says_so() {
    let cluster = Arc::new(Cluster::start());
    let (at, (port, writes)) = (Place::new(&cluster, Helm::V4, "ui"), serve(&cluster.authority));
    let loopback = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
    at.create(&merged(object("v1", "Service", "ui", "apps"), loopback)).ok();
    let spec = json!({
        "group": "apps.example.test", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1,
        "service": {"namespace": "ui", "name": "apps", "port": port}, "insecureSkipTLSVerify": true,
    });
    at.create(&merged(
        object("apiregistration.k8s.io/v1", "APIService", "", "v1.apps.example.test"),
        json!({"spec": spec}),
    ))
    .ok();
    eventually("the group is served", || at.sh("titledeed explain app/old").succeeded());
    // A tenant may not read APIServices.
    at.sh("kubectl create role all --verb '*' --resource '*.*' && kubectl create rolebinding all --role all --user tenant").ok();
    eventually("the role is in force", || at.sh("kubectl auth can-i get secrets --as tenant").succeeded());

    at.chart("chart", &[application("old"), application("new"), helm_release("ui", "web")]);
    at.sh("helm template web ./chart > rendered.yaml").ok();
    let plan = "titledeed plan install web ./chart --take-ownership --disable-openapi-validation";
    for (line, code, untried) in [
        (plan, 0, "App ui/new, App ui/old"),
        (&format!("HELM_BIN=helm3 {plan}"), 0, "App ui/new, App ui/old"),
        (&format!("{plan} --kube-as-user tenant"), 0, "App ui/new, App ui/old"),
        ("titledeed check --cluster --release web rendered.yaml", 1, "App ui/new, App ui/old"),
        ("titledeed adopt --release web app/old --dry-run", 0, "App ui/old"),
        ("titledeed move --to web app/old --dry-run", 0, "App ui/old"),
    ] {
        says(&at.sh(line), code, &["not tried as a dry run", &format!("for real: {untried}\n")]);
        assert_eq!(*writes.lock().unwrap(), [""; 0], "{line}");
    }
    exits(&at.sh("titledeed adopt --release web app/old --yes"), 2);
    assert_eq!(writes.lock().unwrap().len(), 1, "a real write gets through, and this server keeps none");
}
