use serde_json::{Value, json};

use super::*;
use crate::model::{object::Kind, text::listed};

fn merged(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

fn spec(spec: Value) -> Value {
    json!({"spec": spec})
}

fn live(object: Value) -> Value {
    merged(object, &json!({"metadata": {"uid": "1"}}))
}

fn template(patch: Value) -> Value {
    let claim =
        json!({"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}});
    spec(json!({"volumeClaimTemplates": [merged(claim, &patch)]}))
}

fn sized(size: &str) -> Value {
    spec(json!({"resources": {"requests": {"storage": size}}}))
}

fn running(container: Value) -> Value {
    let container = merged(json!({"name": "main", "image": "one"}), &container);
    spec(json!({"template": {"spec": {"containers": [container]}}}))
}

#[track_caller]
fn check(kind: &str, cases: &[(Value, Value, &str)]) {
    let key = kind.parse::<Kind>().unwrap().key("ui", "web");
    for (old, new, expected) in cases {
        assert_eq!(listed(changed_fields(&key, old, new)), *expected, "{kind} from {old} to {new}");
    }
}

#[test]
fn an_omitted_field_equals_its_default() {
    let stored = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"creationTimestamp": null},
        "spec": {"volumeMode": "Filesystem"}, "status": {"phase": "Pending"}});
    let ordered = spec(json!({"podManagementPolicy": "OrderedReady", "serviceName": ""}));
    check(
        "StatefulSet.apps",
        &[
            (json!({}), ordered.clone(), ""),
            (ordered, json!({}), ""),
            (json!({}), spec(json!({"podManagementPolicy": "Parallel"})), "spec.podManagementPolicy"),
            (spec(json!({"podManagementPolicy": "Parallel"})), json!({}), "spec.podManagementPolicy"),
            (live(template(stored)), template(json!({"metadata": {"annotations": {}}})), ""),
            (template(json!({})), template(sized("1024Mi")), ""),
        ],
    );
    check(
        "Secret",
        &[
            (json!({}), json!({"type": "Opaque"}), ""),
            (json!({}), json!({"type": "kubernetes.io/tls"}), "type"),
        ],
    );
    check(
        "StorageClass.storage.k8s.io",
        &[
            (
                json!({}),
                json!({"reclaimPolicy": "Delete", "parameters": {}, "allowVolumeExpansion": true}),
                "",
            ),
            (
                json!({"parameters": {"a": "b"}}),
                json!({"reclaimPolicy": "Retain"}),
                "parameters, reclaimPolicy",
            ),
        ],
    );
    check(
        "CSIDriver.storage.k8s.io",
        &[
            (json!({}), spec(json!({"attachRequired": true, "volumeLifecycleModes": ["Persistent"]})), ""),
            (
                json!({}),
                spec(json!({"attachRequired": false, "podInfoOnMount": true})),
                "spec.attachRequired",
            ),
        ],
    );
}

#[test]
fn any_change_to_a_claim_template_counts() {
    let changed = "spec.volumeClaimTemplates";
    check(
        "StatefulSet.apps",
        &[
            (live(template(json!({"metadata": {"labels": {"app": "db"}}}))), template(json!({})), changed),
            (template(json!({})), template(sized("2Gi")), changed),
            (template(json!({})), template(spec(json!({"storageClassName": ""}))), changed),
            (template(json!({})), json!({}), changed),
        ],
    );
}

#[test]
fn a_claim_may_grow_once_it_is_bound() {
    let class = |name: &str| spec(json!({"storageClassName": name}));
    let pending = live(merged(sized("1Gi"), &json!({"status": {"phase": "Pending"}})));
    check(
        "PersistentVolumeClaim",
        &[
            (sized("1Gi"), sized("2Gi"), ""),
            (sized("1Gi"), sized("1000M"), SIZE),
            (pending, sized("2Gi"), SIZE),
            (class("fast"), class("slow"), "spec.storageClassName"),
            (class("fast"), json!({}), "spec.storageClassName"),
            (json!({}), class("fast"), "spec.storageClassName"),
            (live(class("fast")), json!({}), ""),
            (live(json!({})), class("fast"), ""),
        ],
    );
}

#[test]
fn a_service_keeps_what_the_cluster_gave_it() {
    let headless = spec(json!({"clusterIP": "None"}));
    let addressed = live(spec(json!({"clusterIP": "10.0.0.1", "ipFamilies": ["IPv4"]})));
    let balanced = |class: &str| spec(json!({"type": "LoadBalancer", "loadBalancerClass": class}));
    check(
        "Service",
        &[
            (json!({}), headless.clone(), "spec.clusterIP"),
            (addressed.clone(), headless.clone(), "spec.clusterIP"),
            (addressed.clone(), spec(json!({"type": "NodePort", "ipFamilies": ["IPv4", "IPv6"]})), ""),
            (addressed, spec(json!({"ipFamilies": ["IPv6"]})), "spec.ipFamilies"),
            (headless.clone(), spec(json!({"type": "NodePort"})), "spec.type"),
            (spec(json!({"type": "ExternalName"})), headless, ""),
            (balanced("a"), balanced("b"), "spec.loadBalancerClass"),
            (json!({}), balanced("b"), ""),
        ],
    );
}

#[test]
fn a_live_job_has_more_than_its_manifest() {
    let stored = live(running(json!({"imagePullPolicy": "Always", "terminationMessagePolicy": "File"})));
    let indexed = |count: u32| spec(json!({"completionMode": "Indexed", "completions": count}));
    check(
        "Job.batch",
        &[
            (stored.clone(), running(json!({"resources": {}})), ""),
            (stored, running(json!({"image": "two"})), "spec.template"),
            (running(json!({"args": ["a"]})), running(json!({})), "spec.template"),
            (json!({}), spec(json!({"completions": 2})), "spec.completions"),
            (indexed(2), indexed(3), ""),
        ],
    );
    let pod = |container| running(container)["spec"]["template"].clone();
    check(
        "Pod",
        &[
            (pod(json!({})), pod(json!({"image": "two"})), ""),
            (pod(json!({})), pod(json!({"args": ["a"]})), "spec"),
        ],
    );
}

#[test]
fn content_is_fixed_only_where_it_is_marked() {
    let frozen = json!({"immutable": true, "data": {"key": "YQ=="}});
    check(
        "Secret",
        &[
            (frozen.clone(), json!({"immutable": true, "stringData": {"key": "a"}}), ""),
            (frozen.clone(), json!({"immutable": true, "stringData": {"key": "a", "empty": ""}}), "data"),
            (frozen, json!({"data": {"key": "YQ=="}}), "immutable"),
            (json!({"data": {"key": "YQ=="}}), json!({"immutable": true, "data": {"key": "Yg=="}}), ""),
        ],
    );
}

#[test]
fn a_crd_keeps_its_stored_versions() {
    let versions = |versions: Value| spec(json!({"versions": versions}));
    let old = versions(json!([{"name": "v1alpha1"}, {"name": "v1", "storage": true}]));
    let migrating = merged(old.clone(), &json!({"status": {"storedVersions": ["v1alpha1", "v1"]}}));
    check(
        "CustomResourceDefinition.apiextensions.k8s.io",
        &[
            (old.clone(), versions(json!([{"name": "v1"}])), ""),
            (old, versions(json!([{"name": "v2"}])), "spec.versions"),
            (migrating, versions(json!([{"name": "v1"}])), "spec.versions"),
        ],
    );
}

#[test]
fn a_field_that_only_older_clusters_refuse_is_named_after_a_refusal() {
    let key = Kind::new("apps", "StatefulSet").key("ui", "db");
    let new = spec(json!({"revisionHistoryLimit": 3}));
    assert!(changed_fields(&key, &json!({}), &new).is_empty());
    assert_eq!(refused_fields(&key, &json!({}), &new), ["spec.revisionHistoryLimit"]);
}

fn describe(field: &ImmutableField) -> String {
    let condition = match field.when {
        RefusedWhen::Always => "",
        RefusedWhen::OnceSet => " once it is set",
        RefusedWhen::MarkedImmutable => " under `immutable: true`",
        RefusedWhen::UnlessIndexed => " unless the Job is Indexed",
        RefusedWhen::UnlessExternalName => ", so also becoming headless",
        RefusedWhen::UnlessGrowing => ", except that a bound claim may grow",
        RefusedWhen::WhileLoadBalancer => " while it is a LoadBalancer",
        RefusedWhen::HeadlessGetsNodePorts => " from headless to NodePort or LoadBalancer",
        RefusedWhen::FirstItem => ", in its first item",
        RefusedWhen::DropsStoredVersion => ", if it drops a stored version",
        RefusedWhen::OnOlderClusters => " on Kubernetes 1.31, but not on 1.34",
    };
    let exception = if field.path == "spec" && !field.ignore.is_empty() {
        format!(", except for {}", listed(field.ignore.iter().map(|key| format!("`{key}`"))))
    } else {
        String::new()
    };
    format!("`{}`{condition}{exception}", field.path)
}

#[test]
fn the_reference_lists_every_immutable_field() {
    let table: Vec<ImmutableKind> = serde_saphyr::from_str(include_str!("fields.yaml")).unwrap();
    let mut page = String::from(
        "<!-- Generated from src/model/immutable/fields.yaml by `make generate`. -->\n# Immutable fields\n\n\
         The API server refuses an update that changes one of these fields, and the commands report it as\n\
         `immutable-field`. `plan` also asks the API server, and so finds those of custom resources too. The\n\
         [recipe](../recipes.md#field-is-immutable) shows the fix, and when `--fix` declines.\n\n\
         | Kind | Fields that cannot change | What `--fix` does | What deleting the object does |\n|---|---|---|---|\n",
    );
    for row in table {
        let fields: Vec<_> = row.fields.iter().map(describe).collect();
        let fix = match row.recreate {
            Recreate::Orphan => "Deletes it with orphaning, and relabels what it owned",
            Recreate::Delete => "Deletes it",
            Recreate::DeleteIfFinished => "Deletes it, if it has finished",
            Recreate::Refill => "Replaces it by a copy that can change",
            Recreate::Never => "Nothing",
        };
        page += &format!("| {} | {} | {fix} | {} |\n", listed(&row.kinds), fields.join("; "), row.effect);
    }
    crate::testing::assert_generated("docs/reference/immutable-fields.md", &page);
}
