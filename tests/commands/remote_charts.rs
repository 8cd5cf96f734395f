//! `plan` on charts that Helm downloads, from a chart repository and an OCI registry on loopback.

use std::fs;

use serde_json::{Value, json};

use crate::{common::*, place::*, support::*};

/// Each version ships a ConfigMap named after itself, and version 1's exists with no owner.
fn publish(at: &Place) -> FileServer {
    for version in [1, 2] {
        at.chart("test", &[config_map("", &format!("from-{version}"))]);
        at.sh(&format!("helm package ./test --version {version}.0.0 --destination site")).ok();
    }
    at.create(&config_map(&at.ns, "from-1")).ok();
    FileServer::start(at.path().join("site"))
}

/// Stores `content` where a registry would serve it, and describes it.
fn blob(at: &Place, folder: &str, media_type: &str, content: &[u8]) -> Value {
    at.file(&format!("site/v2/test/{folder}/{}", digest(content)), content);
    json!({"mediaType": media_type, "digest": digest(content), "size": content.len()})
}

fn push(at: &Place, version: &str) {
    let config = json!({"apiVersion": "v2", "name": "test", "version": version}).to_string();
    let archive = fs::read(at.path().join(format!("site/test-{version}.tgz"))).unwrap();
    let manifest = json!({
        "schemaVersion": 2,
        "config": blob(at, "blobs", "application/vnd.cncf.helm.config.v1+json", config.as_bytes()),
        "layers": [blob(at, "blobs", "application/vnd.cncf.helm.chart.content.v1.tar+gzip", &archive)],
    });
    blob(at, "manifests", "", manifest.to_string().as_bytes());
    at.file(&format!("site/v2/test/manifests/{version}"), manifest.to_string());
}

/// `chart` is the words that name it, less the version.
fn cures_the_chosen_version(at: &Place, chart: &str) {
    let install = |version: &str| format!("install web {chart} --version {version}");
    assert!(findings(&at.report(&format!("titledeed plan {}", install("2.0.0")), 0)).is_empty());
    assert_eq!(findings(&at.report(&format!("titledeed plan {}", install("1.0.0")), 1)), ["unowned from-1"]);

    at.sh(&format!("titledeed plan {0} --fix --yes && helm {0}", install("1.0.0"))).ok();

    assert_eq!(at.owner_of(&config_map(&at.ns, "from-1")), "web");
}

#[test]
fn a_chart_from_a_repository_is_cured() {
    with_each_helm("repository", |at| {
        let site = publish(at);
        at.sh(&format!("helm repo index site --url {0} && helm repo add charts {0}", site.url())).ok();
        cures_the_chosen_version(at, "charts/test");
    });
}

#[test]
fn a_chart_from_an_oci_registry_is_cured() {
    with_each_helm("registry", |at| {
        let site = publish(at);
        ["1.0.0", "2.0.0"].into_iter().for_each(|version| push(at, version));
        cures_the_chosen_version(at, &format!("{}/test --plain-http", site.url().replace("http:", "oci:")));
    });
}
