use std::{fs, os::unix::fs::symlink, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{example, support::*};

#[test]
fn the_readmes_example_runs_with_no_arguments() {
    let folder = tempfile::tempdir().unwrap();
    let (port, admin) = (free_port(), free_port());
    let mut serve = command("titledeed");
    serve.arg("serve").current_dir(folder.path()).env("KUBECONFIG", "never-read");
    serve
        .env("TITLEDEED_LISTEN", format!("127.0.0.1:{port}"))
        .env("TITLEDEED_ADMIN_LISTEN", format!("127.0.0.1:{admin}"));
    let server = Process::spawn(serve, 20);
    eventually("it listens", || server.logs().contains("listening"));
    let ca = reqwest::Certificate::from_pem(&fs::read(folder.path().join("certs/ca.crt")).unwrap()).unwrap();
    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([ca]).build().unwrap();
    let answer: Value = client
        .post(format!("https://127.0.0.1:{port}/mutate"))
        .json(&example())
        .send()
        .unwrap()
        .json()
        .unwrap();
    let patch: Vec<Value> = serde_json::from_slice(
        &BASE64_STANDARD.decode(answer["response"]["patch"].as_str().unwrap()).unwrap(),
    )
    .unwrap();
    let shown = include_str!("../../README.md").lines().filter(|line| line.starts_with("{\"op\""));
    assert_eq!(shown.map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>(), patch);
}

#[test]
fn objects_files_fill_the_cache() {
    let server = Server::start(&[
        "--objects",
        "docs/examples/policy.yaml",
        "tests/fixtures/remembered-claims-format-1.yaml",
    ]);
    let create = merged(example(), json!({"request": {"operation": "CREATE", "oldObject": null}}));
    assert!(server.review("/mutate", &create)["auditAnnotations"]["stamp"].is_string());
    assert_eq!(server.metric("titledeed_cache_entries", &[("type", "remembered")]), 2.0);
}

#[test]
fn a_bad_flag_certificate_or_file_stops_start_up_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::generate();
    authority.issue().write(folder.path());
    let policy = |spec| policy("p", spec).to_string();
    for (name, content) in [
        ("other.key", authority.issue().key),
        ("junk", "token: [hunter2".into()),
        ("typo.json", policy(json!({"reservedIssuer": [{"name": "a"}]}))),
        ("invalid.json", policy(json!({"reservedIssuers": [{"name": "A"}]}))),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("--listen {}", taken.local_addr().unwrap());
    for (args, cause) in [
        ("--mode loud", "--mode"),
        ("--guard serviceaccounts", "expected KIND or KIND.GROUP"),
        ("--remember soon", "--remember"),
        ("--audit-rules stomp", "--audit-rules"),
        (r#"--object-selector {"matchlabels":{}}"#, "unknown field \"matchlabels\""),
        ("--tls-cert absent --tls-key tls.key", "cannot read --tls-cert absent"),
        (
            "--tls-cert junk --tls-key tls.key",
            "--tls-cert junk with --tls-key tls.key: there is no PEM certificate",
        ),
        ("--tls-cert tls.crt --tls-key other.key", "the key does not fit the certificate"),
        ("--tls-secret s", "--tls-secret needs a cluster"),
        ("--kubeconfig junk", "--kubeconfig junk"),
        ("--objects absent", "--objects: cannot open absent"),
        ("--objects junk", "junk, document 1, line"),
        ("--objects typo.json", "typo.json, document 1, line 1: unknown field spec.reservedIssuer"),
        ("--objects invalid.json", "reservedIssuers[0]: name is not"),
        (&taken, "cannot bind --listen"),
    ] {
        let output = run(command("titledeed").arg("serve").args(args.split(' ')).current_dir(folder.path()));
        assert!(!output.fails_with(cause).contains("hunter2") && output.code == Some(2), "{}", output.text());
    }
}

#[test]
fn the_certificate_reloads_however_it_changes_and_a_bad_one_is_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let version = |name: &str| {
        let authority = Arc::new(Authority::generate());
        fs::create_dir_all(path(name)).unwrap();
        authority.issue().write(&path(name));
        authority
    };
    // The layout of a mounted Secret.
    let first = version("v1");
    for (target, link) in [("v1", "..data"), ("..data/tls.crt", "tls.crt"), ("..data/tls.key", "tls.key")] {
        symlink(target, path(link)).unwrap();
    }
    let mut serve = command("titledeed");
    serve.arg("serve").arg("--tls-cert").arg(path("tls.crt")).arg("--tls-key").arg(path("tls.key"));
    let mut server = Server::spawn(serve, first.clone(), [free_port(), free_port()]);
    server.wait_until_ready();
    let serves = |authority: &Authority| {
        authority.client().build().unwrap().post(server.url("/mutate")).send().is_ok()
    };

    let swapped = version("v2");
    assert!(serves(&first) && !serves(&swapped));
    symlink("v2", path("..next")).unwrap();
    fs::rename(path("..next"), path("..data")).unwrap();
    eventually("a symlink swap is noticed", || serves(&swapped));

    let overwritten = version("v2");
    eventually("an overwrite is noticed", || serves(&overwritten));

    let renamed = version("v3");
    let errors = server.metric("titledeed_certificate_errors_total", &[]);
    fs::rename(path("v3/tls.crt"), path("tls.crt")).unwrap();
    eventually("half a pair is refused", || {
        server.metric("titledeed_certificate_errors_total", &[]) > errors
    });
    assert!(serves(&overwritten));
    fs::rename(path("v3/tls.key"), path("tls.key")).unwrap();
    eventually("a rename is noticed", || serves(&renamed));
}

#[test]
fn on_sigterm_it_goes_unready_serves_on_and_exits_cleanly() {
    let mut server = Server::start(&["--shutdown-delay", "5s"]);
    let client = server.authority.client().http1_only().build().unwrap();
    server.terminate();
    eventually("it is unready", || server.admin("/readyz") == Some((503, "shutting down\n".into())));
    let reply = client.post(server.url("/mutate")).json(&example()).send().unwrap();
    assert!(reply.status() == 200 && reply.headers()["connection"] == "close");
    assert!(server.wait().success());
}

#[test]
fn it_is_unready_while_its_certificate_has_expired() {
    let mut server = Server::start(&[]);
    let folder = server.cert.parent().unwrap().to_owned();
    let soon = time::OffsetDateTime::now_utc() + std::time::Duration::from_secs(6);
    server.authority.issue_with(|params| params.not_after = soon).write(&folder);
    let expired = Some((503, "waiting for the certificate: it has expired\n".into()));
    eventually("it says why it is unready", || server.admin("/readyz") == expired);
    server.authority.issue().write(&folder);
    server.wait_until_ready();
}
