//! The largest inputs that titledeed accepts, as docs/reference/README.md gives them.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::*;

const REVIEW_BYTES: usize = 16 << 20;
const RECORD_BYTES: usize = 63 << 20;
const OBJECTS_PER_RECORD: usize = 2000;
/// Stands for bulk that is put in as text, which is far quicker than serialising it in a debug build.
const BULK: &str = "@bulk@";

fn review(object: &Value, old: Option<&Value>) -> String {
    let plural = format!("{}s", object["kind"].as_str().unwrap().to_lowercase());
    let request = json!({
        "uid": "flood",
        "kind": {"group": "", "version": "v1", "kind": object["kind"]},
        "resource": {"group": "", "version": "v1", "resource": plural},
        "name": object["metadata"]["name"],
        "namespace": object["metadata"]["namespace"],
        "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
        "userInfo": {"username": "operator"},
        "object": object,
        "oldObject": old,
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string()
}

/// A review of an update that drops a huge ConfigMap's ownership keys.
pub fn stripping_review() -> String {
    let bare = merged(config_map("app", "huge"), json!({"data": {"file": BULK}}));
    let frame = review(&bare, Some(&owned_by(bare.clone(), "app/web")));
    frame.replace(BULK, &"x".repeat((REVIEW_BYTES - frame.len()) / 2))
}

/// A review of the first record of an install.
pub fn gate_review() -> String {
    review(&record("incoming", "pending-install"), None)
}

/// The name of the last ConfigMap that `record` lists.
pub fn last_object(release: &str) -> String {
    format!("{release}-{OBJECTS_PER_RECORD}")
}

/// A release record in the namespace `app`.
pub fn record(release: &str, status: &str) -> Value {
    let line = format!(r"    {}\n", "x".repeat(74));
    let lines = line.repeat(RECORD_BYTES / OBJECTS_PER_RECORD / line.len() - 1);
    let document = |number| {
        format!(
            r"---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {release}-{number}\ndata:\n  k: |\n{lines}"
        )
    };
    let manifest: String = (1..=OBJECTS_PER_RECORD).map(document).collect();
    let stored = json!({"name": release, "namespace": "app", "version": 1, "info": {"status": status}, "manifest": BULK});
    let packed = BASE64_STANDARD.encode(gzip(&stored.to_string().replace(BULK, &manifest)));
    let fields = json!({
        "type": "helm.sh/release.v1",
        "metadata": {"labels": {"owner": "helm", "name": release, "status": status, "version": "1"}},
        "data": {"release": BASE64_STANDARD.encode(packed)},
    });
    merged(object("v1", "Secret", "app", &format!("sh.helm.release.v1.{release}.v1")), fields)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    let output = command("gzip").arg("-c").arg(file.path()).output().unwrap();
    assert!(output.status.success(), "gzip failed");
    output.stdout
}
