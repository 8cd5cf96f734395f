//! Commits to ApplicationSets and to sync options under Argo CD: `check --base` foretells each loss, and no other.

use crate::{commits::*, harness::*};

const VERSION: &str = "argoproj.io/v1alpha1";

/// Each is the namespace of one case. The last loses nothing.
const CASES: [&str; 7] = ["element", "folder", "renamed-set", "patch", "hook", "replace", "preserved"];

/// A set that makes an Application of each folder `apps/NAMESPACE/FOLDER` for which its generator gives a row.
fn application_set(argo: &Argo, namespace: &str, generator: Value, folder: &str, spec: Value) -> Value {
    let name = format!("{namespace}-{folder}");
    let application = argo.application(&name, namespace, &format!("apps/{namespace}/{folder}"));
    let template = json!({"metadata": {"name": name}, "spec": application["spec"]});
    let usual = json!({"goTemplate": true, "generators": [generator], "template": template});
    merged(object(VERSION, "ApplicationSet", "argocd", namespace), json!({"spec": merged(usual, spec)}))
}

fn write(argo: &Argo, namespace: &str, is_changed: bool) {
    let of_list = |names: &[&str], spec| {
        let elements: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
        application_set(argo, namespace, json!({"list": {"elements": elements}}), "{{ .name | lower }}", spec)
    };
    let both = ["DB", "Web"];
    let remaining = if is_changed { &both[1..] } else { &both[..] };
    let mut data = claim(namespace);
    let deployer = match (namespace, is_changed) {
        ("element", _) => of_list(remaining, json!({})),
        ("preserved", _) => of_list(remaining, json!({"syncPolicy": {"preserveResourcesOnDeletion": true}})),
        ("folder", _) => {
            let git =
                json!({"repoURL": argo.url, "revision": "main", "directories": [{"path": "apps/folder/*"}]});
            application_set(argo, namespace, json!({"git": git}), "{{ .path.basename }}", json!({}))
        }
        ("renamed-set", true) => merged(of_list(&both, json!({})), json!({"metadata": {"name": "another"}})),
        ("patch", true) => {
            let patch = r#"{{ if eq .name "DB" }}spec: {source: {directory: {exclude: claim.yaml}}}{{ else }}{}{{ end }}"#;
            of_list(&both, json!({"templatePatch": patch}))
        }
        ("hook", true) => {
            data = marked(&data, "argocd.argoproj.io/hook", "Sync");
            of_list(&both, json!({}))
        }
        ("replace", true) => {
            data = marked(&data, "argocd.argoproj.io/sync-options", "Force=true,Replace=true");
            of_list(&both, json!({}))
        }
        _ => of_list(&both, json!({})),
    };
    let git = &argo.git;
    git.file(&format!("argo/{namespace}.yaml"), &[deployer]);
    git.file(&format!("apps/{namespace}/web/settings.yaml"), &[config_map(namespace, "web")]);
    if namespace == "folder" && is_changed {
        git.git("rm -rq apps/folder/db");
        return;
    }
    // Argo CD runs a hook only when something else is out of sync.
    let settings = merged(config_map(namespace, "db"), json!({"data": {"changed": is_changed.to_string()}}));
    git.file(&format!("apps/{namespace}/db/settings.yaml"), &[settings]);
    git.file(&format!("apps/{namespace}/db/claim.yaml"), &[data]);
}

#[test]
fn each_foretold_loss_happens_and_no_other() {
    isolated(|| {
        let argo = Argo::start();
        for namespace in CASES {
            argo.namespace(namespace);
            write(&argo, namespace, false);
        }
        argo.merge();
        let uids = CASES.map(|namespace| identity(&argo, &claim(namespace)).expect(namespace));

        CASES.iter().for_each(|namespace| write(&argo, namespace, true));
        let mut harmed = CASES[..6].to_vec();
        harmed.sort_unstable();
        assert_eq!(namespaces_of_lost_claims(&argo.git), harmed);

        argo.push();
        for name in ["patch-db", "hook-db", "replace-db"] {
            argo.refresh(name);
        }
        for (namespace, uid) in CASES[..6].iter().zip(&uids) {
            until(&argo, &claim(namespace), "is deleted", |stored| stored["metadata"]["uid"] != *uid);
        }
        until(&argo, &object(VERSION, "Application", "argocd", "preserved-db"), "is gone", Value::is_null);
        assert_eq!(identity(&argo, &claim("preserved")).as_ref(), uids.last());
    });
}
