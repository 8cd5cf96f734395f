//! Stands in for the kubelet, and waits for the real controllers of workloads.

use std::{thread, time::Duration};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    inventory::{is_made_by_workload, items},
    support::*,
};

/// Runs `work`, and meanwhile ends each Job and Pod with success.
pub fn while_hooks_succeed<T: Send>(api: &Api, namespace: &str, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            thread::sleep(Duration::from_millis(300));
            finish_hooks(api, namespace);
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
        for hook in api
            .list(api_version, kind, namespace, "")
            .iter()
            .filter(|it| it["status"][sign] != status[sign] && !is_made_by_workload(kind, &it["metadata"]))
        {
            let request = api.request(Method::PATCH, &format!("{}/status", api.path(hook)));
            let request = request.header("content-type", "application/merge-patch+json");
            let code = request.body(json!({"status": status}).to_string()).send().unwrap().status();
            assert!(code.is_success() || code == 404, "cannot finish {}: {code}", api.path(hook));
        }
    }
}

/// Waits until each StatefulSet has the volume claims of its first pod.
pub fn wait_for_claims(api: &Api, namespace: &str) {
    let name = |it: &Value| it["metadata"]["name"].as_str().unwrap().to_owned();
    for set in
        api.list("apps/v1", "StatefulSet", namespace, "").iter().filter(|it| it["spec"]["replicas"] != 0)
    {
        for template in items(&set["spec"]["volumeClaimTemplates"]) {
            let claim = format!("{}-{}-0", name(template), name(set));
            let claim = object("v1", "PersistentVolumeClaim", namespace, &claim);
            eventually("a StatefulSet has its claim", || api.exists(&claim));
        }
    }
}

/// Waits until each pod and ReplicaSet that a workload has made has an owner.
pub fn wait_until_nothing_is_unowned(api: &Api, namespace: &str) {
    for (api_version, kind) in [("v1", "Pod"), ("apps/v1", "ReplicaSet")] {
        eventually(&format!("each {kind} is adopted"), || {
            let all = api.list(api_version, kind, namespace, "");
            let mut made = all.iter().map(|it| &it["metadata"]).filter(|it| is_made_by_workload(kind, it));
            made.all(|metadata| metadata["ownerReferences"][0].is_object())
        });
    }
}
