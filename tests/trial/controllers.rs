//! Stands in for the controllers and the kubelet that a bare control plane lacks.

use std::{thread, time::Duration};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{inventory::items, support::*};

/// Runs `work`, and meanwhile ends each Job and Pod with success, and lets each deleted volume claim go.
pub fn while_hooks_succeed<T: Send>(api: &Api, namespace: &str, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            thread::sleep(Duration::from_millis(300));
            finish_hooks(api, namespace);
            for claim in api.list("v1", "PersistentVolumeClaim", namespace, "") {
                if claim["metadata"]["deletionTimestamp"].is_string() {
                    api.patch(&claim, json!({"metadata": {"finalizers": null}})).ok();
                }
            }
        }
        worker.join().unwrap()
    })
}

fn finish_hooks(api: &Api, namespace: &str) {
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|name| json!({"type": name, "status": "True"}));
    let now = ago(0);
    let complete = json!({"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions});
    for (api_version, kind, sign, status) in
        [("batch/v1", "Job", "succeeded", complete), ("v1", "Pod", "phase", json!({"phase": "Succeeded"}))]
    {
        for hook in
            api.list(api_version, kind, namespace, "").iter().filter(|it| it["status"][sign] != status[sign])
        {
            let request = api.request(Method::PATCH, &format!("{}/status", api.path(hook)));
            let request = request.header("content-type", "application/merge-patch+json");
            let code = request.body(json!({"status": status}).to_string()).send().unwrap().status();
            assert!(code.is_success() || code == 404, "cannot finish {}: {code}", api.path(hook));
        }
    }
}

/// Gives each StatefulSet the volume claims of its first pod.
pub fn make_claims(api: &Api, namespace: &str) {
    let name = |it: &Value| it["metadata"]["name"].as_str().unwrap().to_owned();
    for set in api.list("apps/v1", "StatefulSet", namespace, "") {
        for template in items(&set["spec"]["volumeClaimTemplates"]) {
            let claim = format!("{}-{}-0", name(template), name(&set));
            let claim = object("v1", "PersistentVolumeClaim", namespace, &claim);
            if !api.exists(&claim) {
                api.create(&merged(claim, json!({"spec": template["spec"]}))).ok();
            }
        }
    }
}
