use super::*;

const TOPIC: &str = "kafka.strimzi.io/v1beta2";
const CUSTOM: &str = "db.example.com/v1";

fn cluster() -> Arc<Cluster> {
    let cluster = Cluster::start();
    cluster.install_crds(&[crd(TOPIC, "KafkaTopic", "Namespaced"), crd(CUSTOM, "Database", "Namespaced")]);
    Arc::new(cluster)
}

fn with_spec(object: Value, spec: Value) -> Value {
    merged(object, json!({"spec": spec}))
}

fn volume(name: &str, policy: &str) -> Value {
    let spec = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "persistentVolumeReclaimPolicy": policy,
        "hostPath": {"path": "/tmp/none"},
    });
    with_spec(object("v1", "PersistentVolume", "", name), spec)
}

fn retained(namespace: &str) -> Vec<Value> {
    vec![volume(namespace, "Retain"), with_spec(claim(namespace), json!({"volumeName": namespace}))]
}

#[test]
fn every_command_says_the_same_of_an_upgrade() {
    let cluster = cluster();
    let set = |namespace, name| stateful_set(namespace, name, "Retain");
    let scaled = |replicas| {
        with_spec(
            set("scaled", "db"),
            json!({"replicas": replicas, "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}),
        )
    };
    let container = json!({"name": "a", "image": "a", "envFrom": [{"secretRef": {"name": "password"}}]});
    let reader = with_spec(set("read", "db"), json!({"template": {"spec": {"containers": [container]}}}));
    let hook = |object: &Value, events| marked(object, "helm.sh/hook", events);
    let topic = |namespace| object(TOPIC, "KafkaTopic", namespace, "orders");
    let class = |name| with_spec(claim("immutable"), json!({"storageClassName": name}));
    // The namespace, the objects before and after, and the findings.
    let cases = [
        ("renamed", vec![set("renamed", "db")], vec![set("renamed", "store")], "strands-data"),
        (
            "read",
            vec![reader.clone(), object("v1", "Secret", "read", "password")],
            vec![reader],
            "deletes-in-use",
        ),
        (
            "hook",
            vec![hook(&claim("hook"), "pre-install")],
            vec![hook(&claim("hook"), "pre-install,pre-upgrade")],
            "deletes-data",
        ),
        ("immutable", vec![class("slow")], vec![class("fast")], "immutable-field"),
        ("accepted", vec![marked(&claim("accepted"), "titledeed.dev/accept", "deletes-data")], vec![], ""),
        ("topic", vec![topic("topic")], vec![], "deletes-data"),
        ("unmanaged", vec![marked(&topic("unmanaged"), "strimzi.io/managed", "false")], vec![], ""),
        (
            "topic-hook",
            vec![hook(&topic("topic-hook"), "post-install,post-upgrade")],
            vec![hook(&topic("topic-hook"), "post-install,post-upgrade"), config_map("topic-hook", "new")],
            "deletes-data",
        ),
        ("scaled", vec![scaled(3)], vec![scaled(1)], "deletes-data"),
        ("retained", retained("retained"), vec![], ""),
    ];
    for (namespace, before, after, expected) in cases {
        let settings = [config_map(namespace, "settings")];
        let release = Release::deploy(&cluster, namespace, &[&settings[..], &before].concat());
        if namespace == "renamed" {
            cluster.create(&merged(claim(namespace), json!({"metadata": {"name": "data-db-0"}}))).ok();
        }
        release.write(&[&settings[..], &after].concat(), json!({}));
        for (command, output) in release.upgrade_reports("") {
            assert_eq!(codes(&output), expected, "{namespace}: {command}: {}", output.stdout);
        }
    }
}

#[test]
fn the_webhook_and_check_say_the_same_of_a_new_release_name() {
    let cluster = cluster();
    let _titledeed = cluster.titledeed(json!({}));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [kept(claim("list"))]});
    // The namespace, its objects, and the one that is lost.
    let cases = [
        ("owning", vec![stateful_set("owning", "db", "Delete")], Some("StatefulSet owning/db")),
        ("sparing", vec![stateful_set("sparing", "db", "Retain")], None),
        ("list", vec![list], Some("PersistentVolumeClaim list/data")),
        ("topic", vec![object(TOPIC, "KafkaTopic", "topic", "orders")], Some("KafkaTopic topic/orders")),
        ("retained", retained("retained"), None),
        ("accepted", vec![marked(&claim("accepted"), "titledeed.dev/accept", "deletes-data")], None),
    ];
    for (namespace, objects, lost) in cases {
        let release = Release::deploy(&cluster, namespace, &objects);
        let check = release.write(&objects, json!({"releaseName": "store"})).check_base("");
        match lost {
            Some(lost) => {
                release.rename().fails_with(403, &format!("which deletes {lost}"));
                if namespace == "list" {
                    // Helm stored this release. Flux would have stored the item without its list, and kept it.
                    assert!(!codes(&check).contains("deletes-data"), "{}", check.stdout);
                } else {
                    says(&check, 1, &["deletes-data", &format!("That deletes {lost}")]);
                }
            }
            None => {
                release.rename().warns("and install it anew");
                assert!(!codes(&check).contains("deletes-data"), "{namespace}: {}", check.stdout);
            }
        }
    }
}

#[test]
fn a_custom_resource_that_owns_a_claim_is_reported_everywhere_and_its_claim_really_goes() {
    let cluster = cluster();
    cluster.start_controllers();
    let _titledeed = cluster.titledeed(json!({}));
    let (settings, database) = (config_map("shop", "settings"), object(CUSTOM, "Database", "shop", "orders"));
    let release = Release::deploy(&cluster, "shop", &[settings.clone(), database.clone()]);
    let at = &release.at;
    release.write(&[settings], json!({}));

    // With no finalizer and no claim, only the files leave it in doubt.
    let found = release.upgrade_reports("").map(|(_, output)| codes(&output));
    assert_eq!(found, ["", "", "deletes-data", ""]);

    // An operator puts other objects between its resource and the claim.
    let between = object("v1", "ServiceAccount", "shop", "orders");
    for (owner, object) in [(&database, &between), (&between, &claim("shop"))] {
        at.create(object).ok();
        at.make_owner(owner, object);
    }
    for (command, output) in release.upgrade_reports("") {
        let lost = if command == "check --base" {
            "Database shop/orders, which may hold data"
        } else {
            "PersistentVolumeClaim shop/data"
        };
        says(&output, 1, &["deletes-data", "Database shop/orders", lost]);
    }
    release.rename().warns("may delete data along with Database shop/orders");

    at.sh("helm upgrade db ./chart").ok();
    eventually("the garbage collector has deleted the claim", || !at.survives(&claim("shop")));
}

#[test]
fn a_policy_settles_a_kind_everywhere() {
    let cluster = cluster();
    let _titledeed = cluster.titledeed(json!({}));
    for (namespace, api_version, kind, holds_data) in
        [("more", CUSTOM, "Database", true), ("less", TOPIC, "KafkaTopic", false)]
    {
        let settings = config_map(namespace, "settings");
        let release = Release::deploy(
            &cluster,
            namespace,
            &[settings.clone(), object(api_version, kind, namespace, "orders")],
        );
        let entry =
            json!({"group": api_version.split_once('/').unwrap().0, "kind": kind, "holdsData": holds_data});
        let policy = with_spec(
            object("titledeed.dev/v1", "OwnershipPolicy", "", namespace),
            json!({"dataKinds": [entry]}),
        );
        cluster.create(&policy).ok();
        eventually("the policy is in force", || {
            cluster.get(&policy).ok()["status"]["entries"][0]["state"] == "InForce"
        });
        release.git.file("cluster/policy.yaml", &[policy]).commit("Settle the kind");

        for (command, output) in release.write(&[settings], json!({})).upgrade_reports("") {
            assert_eq!(
                codes(&output),
                if holds_data { "deletes-data" } else { "" },
                "{command}: {}",
                output.stdout
            );
            assert!(!output.stdout.contains("may hold data"), "{command}");
        }
        if holds_data {
            release.rename().fails_with(403, "which deletes Database more/orders");
        } else {
            release.rename().warns("and install it anew");
        }
    }
}

#[test]
fn an_object_that_becomes_a_test_hook_counts_as_dropped() {
    let cluster = crate::place::shared_cluster();
    for (namespace, object, expected) in [
        ("tested", config_map("tested", "test"), ""),
        ("tested-claim", claim("tested-claim"), "deletes-data"),
    ] {
        let settings = config_map(namespace, "settings");
        let release = Release::deploy(&cluster, namespace, &[settings.clone(), object.clone()]);
        release.write(&[settings, marked(&object, "helm.sh/hook", "test")], json!({}));
        for (command, output) in release.upgrade_reports("") {
            assert_eq!(codes(&output), expected, "{namespace}: {command}: {}", output.stdout);
        }
    }
}

#[test]
fn a_policy_that_only_the_cluster_has_counts_where_the_files_show_no_loss() {
    let cluster = cluster();
    let _titledeed = cluster.titledeed(json!({}));
    let hook =
        marked(&object("v1", "ServiceAccount", "shop", "db"), "helm.sh/hook", "pre-install,pre-upgrade");
    let release = Release::deploy(&cluster, "shop", &[config_map("shop", "old"), hook.clone()]);
    let kinds = json!({"dataKinds": [{"kind": "ServiceAccount", "holdsData": true}]});
    cluster.create(&with_spec(object("titledeed.dev/v1", "OwnershipPolicy", "", "kinds"), kinds)).ok();

    release.write(&[config_map("shop", "old"), config_map("shop", "new"), hook], json!({}));
    assert_eq!(codes(&release.check_base("")), "");
    says(&release.check_base("--cluster"), 1, &["deletes-data", "That deletes ServiceAccount shop/db"]);
}
