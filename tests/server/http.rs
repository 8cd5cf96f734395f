use std::io::{Read, Write};

use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;

use crate::{example, support::*};

#[test]
fn it_answers_over_http_1_and_http_2() {
    let server = Server::start(&[]);
    for (client, version) in [
        (server.authority.client().http1_only(), reqwest::Version::HTTP_11),
        (server.authority.client().http2_prior_knowledge(), reqwest::Version::HTTP_2),
    ] {
        let reply =
            client.build().unwrap().post(server.url("/mutate?timeout=3s")).json(&example()).send().unwrap();
        assert_eq!(reply.version(), version);
        let answer: serde_json::Value = reply.json().unwrap();
        assert_eq!(
            (&answer["response"]["uid"], &answer["response"]["patchType"]),
            (&json!("example"), &json!("JSONPatch"))
        );
    }
    assert_eq!(server.admin("/healthz").unwrap().0, 200);
}

#[test]
fn bad_requests_get_their_status_and_cause() {
    let server = Server::start(&[]);
    let with = |patch| merged(example(), patch).to_string();
    for (content_type, body, status, cause) in [
        ("text/plain", example().to_string(), 415, "must be application/json"),
        ("application/json", String::new(), 400, "EOF while parsing"),
        ("application/json", "[".repeat(100_000), 400, "not an AdmissionReview"),
        (
            "application/json",
            with(json!({"apiVersion": "admission.k8s.io/v1beta1"})),
            400,
            "apiVersion must be",
        ),
        ("Application/JSON; charset=utf-8", with(json!({"request": null})), 400, "no request.uid"),
    ] {
        let reply = server
            .client
            .post(server.url("/validate"))
            .header("content-type", content_type)
            .body(body)
            .send()
            .unwrap();
        let (code, text) = (reply.status().as_u16(), reply.text().unwrap());
        assert!(code == status && text.contains(cause), "{code} {text}");
    }
}

#[test]
fn an_oversized_body_is_refused_before_it_is_sent() {
    let server = Server::start(&[]);
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(server.authority.pem().as_bytes()).unwrap()).unwrap();
    let builder =
        rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connection = rustls::ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(
        connection,
        std::net::TcpStream::connect(("127.0.0.1", server.port)).unwrap(),
    );
    let length = (16 << 20) + 1;
    write!(stream, "POST /mutate HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n").unwrap();
    let mut reply = String::new();
    let _ = stream.read_to_string(&mut reply);
    assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("limit of 16 MiB"), "{reply}");

    let large = merged(example(), json!({"request": {"object": {"data": {"x": "x".repeat(15 << 20)}}}}));
    assert_eq!(server.review("/mutate", &large)["patchType"], "JSONPatch");
}

#[test]
fn an_unexpected_kind_or_an_odd_object_is_allowed_untouched() {
    let server = Server::start(&[]);
    for request in [
        json!({"kind": {"kind": "Pod"}}),
        json!({"operation": "CONNECT"}),
        json!({"subResource": "status"}),
        json!({"object": null}),
        json!({"object": "text"}),
        json!({"object": {"metadata": {"labels": 5}}}),
    ] {
        for path in ["/mutate", "/validate"] {
            let response = server.review(path, &merged(example(), json!({"request": request})));
            assert_eq!(response, json!({"uid": "example", "allowed": true}), "{request}");
        }
    }
}

#[test]
fn users_text_stays_text_in_warnings_and_logs() {
    let server = Server::start(&["--log-format", "text"]);
    let name = "a\r\n\u{1b}[2Jforged";
    let request = json!({"object": {"metadata": {"name": name}}, "userInfo": {"username": name}});
    let response = server.review("/mutate", &merged(example(), json!({"request": request})));
    assert!(response["warnings"][0].as_str().unwrap().contains(r"a\r\n\u{1b}[2Jforged"));
    eventually("the decision is logged", || server.logs().contains("forged"));
    let logs = server.logs();
    assert_eq!(logs.lines().filter(|line| line.contains("forged")).count(), 1);
    assert!(!logs.contains(['\u{1b}', '\r']) && !logs.contains("dark"), "{logs}");
}
