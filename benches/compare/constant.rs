//! The cheapest possible webhook: titledeed's own listener, which answers every review with one patch.

use std::{
    env,
    path::Path,
    process::Command,
    sync::{Arc, LazyLock},
};

use axum::{Router, extract::Request, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use serde_json::json;

use crate::{
    reviews::RELEASE,
    support::{Authority, Process, free_port},
};

// Their unit tests are compiled here with nothing to run them.
#[allow(unused)]
#[path = "../../src/server/body.rs"]
mod body;
#[allow(unused)]
#[path = "../../src/server/listener.rs"]
mod listener;

/// Gives a ConfigMap that has labels and no annotations the keys of `RELEASE`.
static PATCH: LazyLock<String> = LazyLock::new(|| {
    let (namespace, name) = RELEASE.split_once('/').unwrap();
    let annotations = json!({"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace});
    let patch = json!([
        {"op": "add", "path": "/metadata/labels/app.kubernetes.io~1managed-by", "value": "Helm"},
        {"op": "add", "path": "/metadata/annotations", "value": annotations},
    ]);
    BASE64_STANDARD.encode(patch.to_string())
});

/// The API server insists on its review's uid, which is the first in the body.
fn constant_patch(review: &[u8]) -> String {
    let start = memchr::memmem::find(review, br#""uid":""#).unwrap() + 7;
    let uid = str::from_utf8(&review[start..start + 36]).unwrap();
    let response = json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": *PATCH});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string()
}

/// Starts this program again as that webhook, and returns its port. It keeps its certificate in `folder`.
pub fn start(authority: &Authority, folder: &Path) -> (Process, u16) {
    authority.issue().write(folder);
    let (mut webhook, port) = (Command::new(env::current_exe().unwrap()), free_port());
    webhook.arg("--constant").arg(folder).arg(port.to_string());
    (Process::spawn(webhook, 20), port)
}

pub fn serve(folder: &Path, port: u16) {
    let chain = vec![CertificateDer::from_pem_file(folder.join("tls.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(folder.join("tls.key")).unwrap();
    let key = CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider()).unwrap();
    let tls = listener::acceptor(Arc::new(SingleCertAndKey::from(key))).unwrap();
    let patch = async |request: Request| {
        let review = body::read(request.into_body()).await;
        review.map(|review| ([("content-type", "application/json")], constant_patch(&review.bytes)))
    };
    // As many threads as titledeed takes.
    let workers = std::thread::available_parallelism().unwrap().get().min(4);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build();
    runtime.unwrap().block_on(async {
        let socket = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        listener::serve(socket, Some(tls), Router::new().route("/mutate", post(patch)), Default::default())
            .await;
    });
}
