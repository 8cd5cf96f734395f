//! Stands in for a Flux Kustomization or an Argo CD Application, and writes what their controllers write.

use serde_json::{Value, json};

use super::{Api, Reply, crd, merged, object};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Flux,
    Argo,
}

pub struct GitOps {
    api: Api,
    tool: Tool,
    pub definition: Value,
}

impl Tool {
    pub const BOTH: [Self; 2] = [Self::Flux, Self::Argo];
}

impl Api {
    /// Makes a Kustomization or an Application that prunes and lists nothing yet, with its CRD.
    pub fn git_ops(&self, tool: Tool, name: &str) -> GitOps {
        let (api_version, kind, namespace, manager) = match tool {
            Tool::Flux => {
                ("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "flux-system", "kustomize-controller")
            }
            Tool::Argo => ("argoproj.io/v1alpha1", "Application", "argocd", "argocd-controller"),
        };
        let fields = match tool {
            Tool::Flux => json!({"spec": {"prune": true}}),
            Tool::Argo => json!({
                "metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]},
                "spec": {"destination": {"server": "https://kubernetes.default.svc"}},
            }),
        };
        self.install_crds(&[crd(api_version, kind, "Namespaced")]);
        self.namespace(namespace);
        let definition = self.create(&merged(object(api_version, kind, namespace, name), fields)).ok();
        GitOps { api: self.manager(manager).force(), tool, definition }
    }

    pub fn patch_status(&self, object: &Value, status: Value) {
        let request = self.request(reqwest::Method::PATCH, &format!("{}/status", self.path(object)));
        let request = request.header("content-type", "application/merge-patch+json");
        request.body(json!({"status": status}).to_string()).send().unwrap().error_for_status().unwrap();
    }
}

impl GitOps {
    /// As messages call it.
    pub fn name(&self) -> String {
        let [_, kind, namespace, name] = parts(&self.definition);
        format!("{kind} {namespace}/{name}")
    }

    pub fn marked(&self, object: &Value) -> Value {
        let ([_, _, home, own], [group, kind, namespace, name]) = (parts(&self.definition), parts(object));
        let metadata = match self.tool {
            Tool::Flux => json!({"labels": {
                "kustomize.toolkit.fluxcd.io/name": own, "kustomize.toolkit.fluxcd.io/namespace": home,
            }}),
            Tool::Argo if kind == "CustomResourceDefinition" => json!({}),
            Tool::Argo => {
                let namespace = if namespace.is_empty() { "destination" } else { namespace };
                json!({"annotations": {"argocd.argoproj.io/tracking-id": format!("{own}:{group}/{kind}:{namespace}/{name}")}})
            }
        };
        merged(object.clone(), json!({"metadata": metadata}))
    }

    pub fn apply(&self, object: &Value) -> Reply {
        self.api.apply(&self.marked(object))
    }

    /// Applies the objects, and lists them and no others.
    pub fn deploy(&self, objects: &[&Value]) {
        self.set_working(true);
        objects.iter().for_each(|object| _ = self.apply(object).ok());
        let entry = |object: &&Value| match (self.tool, parts(object)) {
            (Tool::Flux, [group, kind, namespace, name]) => {
                json!({"id": format!("{namespace}_{}_{group}_{kind}", name.replace(':', "__"))})
            }
            (Tool::Argo, [group, kind, namespace, name]) => {
                json!({"group": group, "kind": kind, "namespace": namespace, "name": name})
            }
        };
        let entries = Vec::from_iter(objects.iter().map(entry));
        self.api.patch_status(
            &self.definition,
            match self.tool {
                Tool::Flux => json!({"inventory": {"entries": entries}}),
                Tool::Argo => json!({"resources": entries}),
            },
        );
        self.set_working(false);
    }

    pub fn set_working(&self, is_working: bool) {
        self.api.patch_status(
            &self.definition,
            match (self.tool, is_working) {
                (Tool::Flux, true) => {
                    json!({"conditions": [{"type": "Reconciling", "reason": "Progressing"}]})
                }
                (Tool::Flux, false) => json!({"conditions": []}),
                (Tool::Argo, _) => {
                    json!({"operationState": {"phase": if is_working { "Running" } else { "Succeeded" }}})
                }
            },
        );
    }

    /// None if the object has the tool's mark against pruning.
    pub fn prune(&self, object: &Value) -> Option<Reply> {
        let annotations = self.api.get(object).ok()["metadata"]["annotations"].take();
        let is_spared = match self.tool {
            Tool::Flux => annotations["kustomize.toolkit.fluxcd.io/prune"] == "disabled",
            Tool::Argo => annotations["argocd.argoproj.io/sync-options"].to_string().contains("Prune=false"),
        };
        self.set_working(true);
        let reply = (!is_spared).then(|| self.api.delete(object));
        self.set_working(false);
        reply
    }
}

/// Group, kind, namespace and name.
fn parts(object: &Value) -> [&str; 4] {
    let [api_version, kind, namespace, name] =
        ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"]
            .map(|pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default());
    [api_version.split_once('/').map_or("", |(group, _)| group), kind, namespace, name]
}
