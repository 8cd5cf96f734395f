//! Reading and ageing Helm's release records.

use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{Api, eventually};

/// A time so many seconds in the past.
pub fn ago(seconds: i64) -> String {
    Timestamp::from_second(Timestamp::now().as_second() - seconds).unwrap().to_string()
}

/// The release that a Secret holds.
pub fn release_in(record: &Value) -> Value {
    let packed = BASE64_STANDARD.decode(record["data"]["release"].as_str().unwrap()).unwrap();
    let packed = BASE64_STANDARD.decode(packed).unwrap();
    let mut json = Vec::new();
    let is_gzip = flate2::read::GzDecoder::new(&*packed).read_to_end(&mut json).is_ok();
    serde_json::from_slice(if is_gzip { &json } else { &packed }).unwrap()
}

impl Api {
    /// The Secrets of the release `NAMESPACE/NAME`, oldest first.
    pub fn records_of(&self, release: &str) -> Vec<Value> {
        let (namespace, name) = release.split_once('/').unwrap();
        let mut records = self.list("v1", "Secret", namespace, &format!("owner=helm,name={name}"));
        records
            .sort_by_key(|it| it["metadata"]["labels"]["version"].as_str().unwrap().parse::<u32>().unwrap());
        records
    }

    /// Changes the release inside a record, and its status label with it.
    pub fn rewrite(&self, record: &Value, change: impl FnOnce(&mut Value)) {
        let mut release = release_in(record);
        change(&mut release);
        let data = BASE64_STANDARD.encode(BASE64_STANDARD.encode(release.to_string()));
        let labels = json!({"status": release["info"]["status"]});
        self.patch(record, json!({"metadata": {"labels": labels}, "data": {"release": data}})).ok();
    }

    /// Makes a release look as if it had been deployed a month ago.
    pub fn age(&self, release: &str) {
        const MONTH: i64 = 30 * 86400;
        for record in self.records_of(release) {
            self.rewrite(&record, |release| {
                release["info"]["first_deployed"] = ago(MONTH).into();
                release["info"]["last_deployed"] = ago(MONTH).into();
            });
            let then = (Timestamp::now().as_second() - MONTH).to_string();
            self.patch(&record, json!({"metadata": {"labels": {"createdAt": then, "modifiedAt": then}}}))
                .ok();
        }
    }

    /// Returns once the object is old enough to count as having been there before a new release.
    pub fn wait_until_established(&self, object: &Value) {
        let created = self.get(object).ok()["metadata"]["creationTimestamp"].take();
        eventually("the object is 10 s old", || created.as_str().unwrap() < &*ago(10));
    }
}
