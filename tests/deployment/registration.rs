//! Which writes reach which webhook.

use serde_json::{Value, json};

use crate::support::*;

const ISSUERS: &str = "issuers.retry-or-annotate-titledeed.dev-ignore-true";
const LABELLED: &str = "labelled-ownership";
const DATA: &str = "retry-or-annotate-titledeed.dev-ignore-true";

/// Registers one rendered webhook alone, failing closed, at a port where nothing listens. A write then
/// fails if and only if it makes the call, and a condition that cannot be evaluated shows too.
fn register_only(cluster: &Cluster, rendered: &[Value], name: &str, port: u16) {
    for mut configuration in rendered.iter().filter(|object| is_webhook_configuration(object)).cloned() {
        let webhooks = configuration["webhooks"].as_array_mut().unwrap();
        webhooks.retain(|webhook| webhook["name"] == format!("{name}.titledeed.dev"));
        for webhook in webhooks {
            webhook["clientConfig"] = json!({"url": format!("https://127.0.0.1:{port}")});
            webhook["failurePolicy"] = "Fail".into();
        }
        cluster.force().apply(&configuration).ok();
    }
    cluster.wait_for_webhook_changes();
}

fn labelled(object: Value, labels: Value) -> Value {
    merged(object, json!({"metadata": {"labels": labels}}))
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    merged(object, json!({"metadata": {"annotations": {key: value}}}))
}

#[test]
fn a_write_calls_only_the_webhooks_that_can_act_on_it() {
    let cluster = Cluster::start();
    cluster.namespace("app");
    cluster.namespace(NAMESPACE);
    let ignored = labelled(object("v1", "Namespace", "", "ignored"), json!({"titledeed.dev/ignore": "true"}));
    cluster.create(&ignored).ok();

    let new = config_map("app", "new");
    let bare = config_map("app", "bare");
    let owned = owned_by(config_map("app", "owned"), "app/a");
    let bare_issuer = cluster_issuer("bare");
    let issuer = owned_by(cluster_issuer("owned"), "app/a");
    let role = owned_by(object("rbac.authorization.k8s.io/v1", "Role", "app", "owned"), "app/a");
    let release = helm_release("app", "stored");
    let stored_record = labelled(
        object("v1", "Secret", "app", "sh.helm.release.v1.s.v1"),
        json!({"owner": "helm", "app.kubernetes.io/managed-by": "Helm"}),
    );
    let own_role = owned_by(
        object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "titledeed"),
        "titledeed/titledeed",
    );
    let applied = cluster.manager("helm").apply(&owned_by(deployment("app", "applied", "web"), "app/a")).ok();
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = owned_by(
        merged(object("v1", "PersistentVolumeClaim", "app", "data"), json!({"spec": spec})),
        "app/a",
    );
    cluster.install_crds(&[crd("example.test/v1", "Widget", "Namespaced")]);
    let widget = |name: &str| object("example.test/v1", "Widget", "app", name);
    let bare_widget = widget("bare");
    let owned_widget = owned_by(widget("owned"), "app/a");
    let moved = annotated(owned_by(widget("moved"), "app/a"), "titledeed.dev/former-owners", "app/old");
    let flux =
        json!({"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": "flux"});
    let from_git = labelled(widget("from-git"), flux.clone());
    let system_claim = merged(claim.clone(), json!({"metadata": {"namespace": "kube-system"}}));
    let copy = labelled(owned_by(widget("copy"), "app/a"), json!({"pod-template-hash": "1"}));
    for stored in [&bare_widget, &owned_widget, &moved, &from_git, &system_claim, &copy] {
        cluster.create(stored).ok();
    }
    for stored in [&claim, &stored_record, &own_role, &bare, &owned, &bare_issuer, &issuer, &role, &release] {
        cluster.create(stored).ok();
    }

    let api = &cluster.dry_run();
    let create = |object: Value| Box::new(move || api.create(&object)) as Box<dyn Fn() -> Reply>;
    let put = |object: Value| Box::new(move || api.replace(&object)) as Box<dyn Fn() -> Reply>;
    let delete = |user: &str, object: &Value| {
        let api = api.as_user(user);
        let object = object.clone();
        Box::new(move || api.delete(&object)) as Box<dyn Fn() -> Reply>
    };
    let edited = |object: &Value| annotated(object.clone(), "note", "edited");
    let opted_out = |object: Value| annotated(object, "titledeed.dev/ignore", "true");
    let record = |kind, status| {
        labelled(
            object("v1", kind, "app", "sh.helm.release.v1.r.v1"),
            json!({"owner": "helm", "status": status}),
        )
    };
    let collector = "system:serviceaccount:kube-system:generic-garbage-collector";
    let statefulsets = "system:serviceaccount:kube-system:statefulset-controller";
    let secret = object("v1", "Secret", "app", "new");
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "1", "controller": true});
    let controlled = json!({"metadata": {"ownerReferences": [owner]}});
    let edit_by = |manager: &str, object: &Value| {
        let api = api.manager(manager);
        let object = object.clone();
        Box::new(move || api.patch(&object, edited(&json!({})))) as Box<dyn Fn() -> Reply>
    };
    let scale_by = |manager: &str| {
        let api = api.manager(manager);
        let scale = object("apps/v1", "Deployment", "app", "applied/scale");
        Box::new(move || api.patch(&scale, json!({"spec": {"replicas": 5}}))) as Box<dyn Fn() -> Reply>
    };
    let ownership_and_issuers = format!("ownership {ISSUERS}");
    let cases = [
        ("bare create", create(new.clone()), "ownership"),
        ("create of an added kind", create(object("v1", "ServiceAccount", "app", "new")), "ownership"),
        ("create of another kind", create(object("v1", "LimitRange", "app", "new")), ""),
        ("create of a common kind", create(secret.clone()), "ownership"),
        ("the same, with a controller", create(merged(secret.clone(), controlled)), ""),
        ("the same, by Kubernetes", Box::new(move || api.as_user(statefulsets).create(&secret)), ""),
        ("edit of a common kind", put(edited(&role)), ""),
        (
            "stripping of a common kind",
            put(merged(role.clone(), json!({"metadata": {"labels": null}}))),
            "ownership",
        ),
        (
            "an object with the records' label",
            create(labelled(new.clone(), json!({"owner": "helm"}))),
            "ownership",
        ),
        ("kubectl's edit of what Helm 4 applies", edit_by("kubectl-edit", &applied), LABELLED),
        ("a controller's edit of it", edit_by("operator", &applied), ""),
        ("kubectl's edit of another object", edit_by("kubectl-edit", &owned), ""),
        ("kubectl scale", scale_by("kubectl"), "ownership"),
        ("an autoscaler", scale_by("kube-controller-manager"), ""),
        ("create with identity", create(owned_by(new.clone(), "app/a")), ""),
        ("create with an empty release name", create(owned_by(new.clone(), "app/")), LABELLED),
        ("hook", create(annotated(new.clone(), "helm.sh/hook", "pre-install")), ""),
        ("opt-out", create(opted_out(new.clone())), ""),
        ("in kube-system", create(config_map("kube-system", "new")), ""),
        ("in our namespace", create(config_map(NAMESPACE, "new")), ""),
        ("in an ignored namespace", create(config_map("ignored", "new")), ""),
        ("edit of a bare object", put(edited(&bare)), ""),
        ("edit of an owned object", put(edited(&owned)), ""),
        ("stripping", put(config_map("app", "owned")), "ownership"),
        ("move", put(owned_by(owned.clone(), "app/b")), "takeover labelled-ownership"),
        ("move across namespaces", put(owned_by(owned.clone(), "other/a")), "takeover labelled-ownership"),
        ("new HelmRelease", create(helm_release("app", "new")), "wait takeover"),
        ("edit of a HelmRelease", put(edited(&release)), "wait takeover"),
        ("opted-out HelmRelease", put(opted_out(release.clone())), "takeover"),
        ("new issuer", create(cluster_issuer("new")), &ownership_and_issuers),
        ("opted-out issuer", create(opted_out(cluster_issuer("new"))), "takeover"),
        ("edit of an external issuer", put(edited(&bare_issuer)), "takeover"),
        ("edit of a release's issuer", put(edited(&issuer)), "takeover"),
        ("adoption of an issuer", put(owned_by(bare_issuer.clone(), "app/a")), &ownership_and_issuers),
        ("install record", create(record("Secret", "pending-install")), "release-gate"),
        ("upgrade record", create(record("ConfigMap", "pending-upgrade")), "release-gate"),
        ("rollback record", create(record("ConfigMap", "pending-rollback")), ""),
        ("delete of a bare object", delete("alice", &bare), "unlabelled-delete-guard"),
        ("delete of a release record", delete("alice", &stored_record), ""),
        ("delete of titledeed's own role", delete("alice", &own_role), ""),
        (
            "install record in kube-system",
            create(merged(
                record("Secret", "pending-install"),
                json!({"metadata": {"namespace": "kube-system"}}),
            )),
            "release-gate",
        ),
        ("delete of an owned object", delete("alice", &owned), "delete-guard"),
        ("delete of a common kind", delete("alice", &role), "delete-guard"),
        ("delete of an issuer", delete("alice", &bare_issuer), ISSUERS),
        ("delete of a claim", delete("alice", &claim), DATA),
        ("the same, by Kubernetes", delete(statefulsets, &claim), ""),
        ("edit of a custom resource", put(edited(&owned_widget)), ""),
        ("its move", put(owned_by(owned_widget.clone(), "app/b")), LABELLED),
        ("its adoption", put(owned_by(bare_widget.clone(), "app/a")), LABELLED),
        ("its takeover by a tool", put(labelled(owned_widget.clone(), flux)), LABELLED),
        ("Helm's write of what has moved", edit_by("helm", &moved), LABELLED),
        ("an operator's write of it", edit_by("operator", &moved), ""),
        ("delete of a custom resource", delete("alice", &owned_widget), "delete-guard"),
        ("of one that has moved", delete("alice", &moved), DATA),
        ("of one from Git", delete("alice", &from_git), "prune-guard"),
        ("of a bare one", delete("alice", &bare_widget), ""),
        ("of what Kubernetes has copied the label to", delete("alice", &copy), ""),
        ("delete of a claim in kube-system", delete("alice", &system_claim), "delete-guard"),
        ("garbage collection", delete(collector, &owned), ""),
    ];

    let rendered = render(&json!({"guard": [{"kind": "ServiceAccount", "resource": "serviceaccounts"}]}));
    let port = free_port();
    let configurations = rendered.iter().filter(|object| is_webhook_configuration(object));
    let webhooks: Vec<_> =
        configurations.flat_map(|configuration| configuration["webhooks"].as_array().unwrap()).collect();
    assert_eq!(webhooks.len(), 10);
    for webhook in webhooks {
        let name = webhook["name"].as_str().unwrap().trim_end_matches(".titledeed.dev");
        register_only(&cluster, &rendered, name, port);
        for (case, write, expected) in &cases {
            let reply = write();
            let called = reply.message().contains("failed calling webhook");
            assert!(called || reply.succeeded(), "{case}, {name}: {}", reply.message());
            assert_eq!(
                called,
                expected.split(' ').any(|webhook| webhook == name),
                "does {case:?} call {name}?"
            );
        }
    }
}
