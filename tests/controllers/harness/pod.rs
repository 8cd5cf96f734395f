//! The kubelet's and the Deployment controller's part, for a titledeed that was installed from its chart.

use std::{ops::Deref, path::PathBuf};

use reqwest::Method;
use serde_json::{Value, json};

use super::{secret_value, until};
use crate::support::*;

/// One replica, as the stored Deployment describes it. Dereferences to its `Server`.
pub struct Pod {
    server: Server,
    api: Api,
    volume: Option<Volume>,
}

struct Volume {
    secret: Value,
    folder: PathBuf,
}

impl Pod {
    /// Waits for the Deployment and its Secret, and returns once the Deployment says that it is available.
    pub fn start(cluster: &Cluster) -> Self {
        let deployment = until(cluster, &deployment(), "exists", Value::is_object);
        let spec = &deployment["spec"]["template"]["spec"];
        let container = &spec["containers"][0];
        let mut args = container_args(&deployment, &["--listen", "--admin-listen"]);
        let volume = spec["volumes"][0]["secret"]["secretName"].as_str().map(|name| Volume {
            secret: object("v1", "Secret", NAMESPACE, name),
            folder: cluster.folder().join("volume"),
        });
        if let Some(volume) = &volume {
            volume.write(cluster);
            let mount = format!("={}/", container["volumeMounts"][0]["mountPath"].as_str().unwrap());
            let folder = format!("={}/", volume.folder.display());
            args = args.iter().map(|arg| arg.replace(&mount, &folder)).collect();
        }

        let account = spec["serviceAccountName"].as_str().unwrap();
        let mut serve = command("titledeed");
        serve
            .args(args)
            .env("TITLEDEED_KUBECONFIG", cluster.kubeconfig_for(NAMESPACE, account, &cluster.url));
        let port = container["ports"][0]["containerPort"].as_u64().unwrap().try_into().unwrap();
        let mut server = Server::spawn(serve, cluster.authority.clone(), [port, free_port()]);
        server.wait_until_ready();
        let pod = Self { server, api: cluster.api.clone(), volume };
        pod.report_available();
        pod
    }

    /// Delivers the Secret's present content, as the kubelet does some time after it changes.
    pub fn refresh_volume(&self) {
        self.volume.as_ref().expect("the Deployment mounts a Secret").write(&self.api);
    }

    fn report_available(&self) {
        let stored = self.api.get(&deployment()).ok();
        let count = &stored["spec"]["replicas"];
        let status = json!({"status": {
            "observedGeneration": stored["metadata"]["generation"],
            "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
            "conditions": [
                {"type": "Available", "status": "True"},
                {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
            ],
        }});
        let request = self.api.request(Method::PATCH, &format!("{}/status", self.api.path(&stored)));
        let request = request.header("content-type", "application/merge-patch+json").body(status.to_string());
        request.send().unwrap().error_for_status().unwrap();
    }
}

impl Deref for Pod {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Volume {
    fn write(&self, api: &Api) {
        let secret = until(api, &self.secret, "is issued", |it| it["data"]["tls.crt"].is_string());
        Pair { cert: secret_value(&secret, "tls.crt"), key: secret_value(&secret, "tls.key") }
            .write(&self.folder);
    }
}

fn deployment() -> Value {
    object("apps/v1", "Deployment", NAMESPACE, "titledeed")
}
