//! The floor: titledeed's own listener and body reader, with a constant in place of the review.

use std::{path::Path, sync::Arc};

use axum::{Router, extract::Request, routing::post};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};

// Their unit tests are compiled here with nothing to run them.
#[allow(unused)]
#[path = "../../src/server/body.rs"]
mod body;
#[allow(unused)]
#[path = "../../src/server/listener.rs"]
mod listener;

const ANSWER: &str =
    r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"","allowed":true}}"#;

pub fn serve(folder: &Path, port: u16) {
    let chain = vec![CertificateDer::from_pem_file(folder.join("tls.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(folder.join("tls.key")).unwrap();
    let key = CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider()).unwrap();
    let tls = listener::acceptor(Arc::new(SingleCertAndKey::from(key))).unwrap();
    let answer = async |request: Request| {
        body::read(request.into_body()).await.map(|_| ([("content-type", "application/json")], ANSWER))
    };
    // As many threads as titledeed takes.
    let workers = std::thread::available_parallelism().unwrap().get().min(4);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build();
    runtime.unwrap().block_on(async {
        let socket = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        listener::serve(socket, Some(tls), Router::new().route("/mutate", post(answer)), Default::default())
            .await;
    });
}
