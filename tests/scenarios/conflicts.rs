//! Takeover, the release gate, the delete guard and duplicate HelmReleases.

use crate::steps::*;

#[test]
fn take_ownership_warns_or_is_refused_with_nothing_left() {
    let cluster = Cluster::start();
    let mut titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("warn") {
        let [first, second] = ["first", "second"].map(|name| cluster.release(helm, &namespace, name));
        let shared = first.config("shared", json!({}));
        first.install(&[&shared]).ok();
        cluster.catch_up(&titledeed);
        let said = second.take(&[&shared]).ok();
        assert!(said.contains(&format!("belongs to release {}, which still lists it", first.id())), "{said}");
        assert_eq!(cluster.owner_of(&shared), Some(second.id()));
    }
    titledeed.reconfigure(json!({"onTakeover": "deny"}));
    for (helm, namespace) in each_helm("deny") {
        let [first, second] = ["first", "second"].map(|name| cluster.release(helm, &namespace, name));
        let shared = first.config("shared", json!({}));
        let account = object("v1", "ServiceAccount", &namespace, "unguarded");
        let own = second.config("own", json!({}));
        first.install(&[&shared, &account]).ok();
        cluster.catch_up(&titledeed);
        let said = second.take(&[&own, &shared, &account]).fails_with("2 conflicts");
        assert!(
            said.contains("/shared belongs to release") && said.contains("/unguarded belongs to release"),
            "{said}"
        );
        assert!(second.records().is_empty() && !cluster.exists(&own));

        let outsider = cluster.release(helm, &format!("{namespace}-elsewhere"), "outsider");
        assert!(!outsider.take(&[&shared]).fails_with("belongs to another release").contains(&first.id()));
        cluster.replace(&owned_by(shared.clone(), &second.id())).fails_with(403, "titledeed.dev/transfer-to");

        cluster.annotate(&shared, TRANSFER_TO, second.id()).ok();
        cluster.annotate(&account, IGNORE, "true").ok();
        second.take(&[&own, &shared, &account]).ok();
    }

    // The chart grants no read on this kind, so the gate says what it could not check.
    let [first, second] = ["first", "second"].map(|name| cluster.release(Helm::V4, "unread", name));
    let quota = object("v1", "ResourceQuota", "unread", "quota");
    first.install(&[&quota]).ok();
    cluster.catch_up(&titledeed);
    assert!(second.take(&[&quota]).ok().contains("was not checked: titledeed may not get resourcequotas"));
}

/// Moves three objects from one release to another, and returns those that `remove` leaves.
fn survivors(
    cluster: &Cluster,
    helm: Helm,
    name: &str,
    moved: impl Fn(),
    remove: fn(&Release, &Value) -> Output,
) -> usize {
    let [old, new] = ["old", "new"].map(|release| cluster.release(helm, name, release));
    let stays = old.config("stays", json!({}));
    let objects = [
        old.config("moved", json!({})),
        object("v1", "Secret", name, "moved"),
        object("rbac.authorization.k8s.io/v1", "ClusterRole", "", name),
    ];
    old.install(&[&stays, &objects[0], &objects[1], &objects[2]]).ok();
    moved();
    new.take(&objects.each_ref()).ok();
    remove(&old, &stays).ok();
    let left = objects.iter().filter(|object| cluster.exists(object)).count();
    new.uninstall().ok();
    assert!(!objects.iter().any(|object| cluster.exists(object)), "the owner may delete them");
    left
}

const DROP: fn(&Release, &Value) -> Output = |old, stays| old.upgrade(&[stays]);
const UNINSTALL: fn(&Release, &Value) -> Output = |old, _| {
    let output = old.uninstall();
    assert!(old.records().is_empty(), "Helm must finish");
    output
};

#[test]
fn a_former_owner_cannot_delete_a_moved_object() {
    let cluster = Cluster::start();
    for (helm, name) in each_helm("harm") {
        assert_eq!(survivors(&cluster, helm, &format!("{name}-drop"), || (), DROP), 0);
        assert_eq!(survivors(&cluster, helm, &format!("{name}-uninstall"), || (), UNINSTALL), 0);
    }
    let titledeed = cluster.titledeed(json!({}));
    for (helm, name) in each_helm("cure") {
        assert_eq!(
            survivors(&cluster, helm, &format!("{name}-drop"), || cluster.catch_up(&titledeed), DROP),
            3
        );
        assert_eq!(
            survivors(
                &cluster,
                helm,
                &format!("{name}-uninstall"),
                || cluster.catch_up(&titledeed),
                UNINSTALL
            ),
            3
        );
    }

    let moved = owned_by(config_map("default", "moved"), "default/new");
    cluster.create(&moved).ok();
    let stuck = record("default", "default/old", "uninstalling", &[&moved]);
    cluster.create(&stuck).ok();
    cluster.catch_up(&titledeed);
    let message = cluster.delete(&moved).fails_with(404, "still exists and was not deleted");
    assert!(message.contains("default/old") && message.contains(IGNORE), "{message}");
    cluster.annotate(&moved, IGNORE, "true").ok();
    cluster.delete(&moved).ok();
}

#[test]
fn with_the_watch_held_back_nothing_legitimate_is_refused_and_moved_objects_survive() {
    let cluster = Cluster::start();
    let (titledeed, proxy) =
        cluster.titledeed_behind_proxy(json!({"onTakeover": "deny", "trustedNamespaces": ["*"]}));
    let hold = || {
        proxy.release();
        cluster.catch_up(&titledeed);
        proxy.hold();
    };
    for (helm, name) in each_helm("stale") {
        let [old, new] = ["old", "new"].map(|release| cluster.release(helm, &name, release));
        let kept = annotated(&old.config("kept", json!({})), KEEP, "keep");
        let plain = old.config("plain", json!({}));
        let issuer = cluster_issuer(&name);
        let unreserved = cluster_issuer(&format!("{name}-freed"));
        let flux = helm_release(&name, "before");
        old.install(&[&kept, &plain, &issuer]).ok();
        cluster.create(&flux).ok();
        proxy.release();
        cluster.declare(&name, json!({"reservedIssuers": [{"name": unreserved["metadata"]["name"]}]}));
        hold();

        // The cache goes on believing in the old release, the reservation and the running HelmRelease.
        old.uninstall().ok();
        cluster.delete(&policy(&name, json!({}))).ok();
        new.take(&[&kept, &plain, &issuer, &unreserved]).ok();
        new.upgrade(&[&kept, &issuer]).ok();
        assert!(!cluster.exists(&plain));
        new.run("rollback", &["1"]).ok();
        new.uninstall().ok();
        assert!(!cluster.exists(&plain) && !cluster.exists(&issuer));
        cluster.patch(&flux, json!({"spec": {"suspend": true}})).ok();
        cluster
            .create(&merged(helm_release(&name, "after"), json!({"spec": {"releaseName": "before"}})))
            .ok();
    }
    assert_eq!(titledeed.metric("titledeed_decisions_total", &[("outcome", "denied")]), 0.0);

    for (helm, name) in each_helm("moved") {
        for (how, remove) in [("drop", DROP), ("uninstall", UNINSTALL)] {
            let name = format!("{name}-{how}");
            let hand_over = || {
                hold();
                let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", &name);
                for object in [config_map(&name, "moved"), object("v1", "Secret", &name, "moved"), role] {
                    cluster.annotate(&object, TRANSFER_TO, format!("{name}/new")).ok();
                }
            };
            assert_eq!(survivors(&cluster, helm, &name, hand_over, remove), 3);
        }
    }
}

#[test]
fn a_second_helm_release_for_one_stored_release_is_denied() {
    let cluster = Cluster::start();
    ["apps", "other"].iter().for_each(|namespace| cluster.namespace(namespace));
    let aimed = |namespace, name, spec: Value| merged(helm_release(namespace, name), json!({"spec": spec}));
    let first = helm_release("apps", "db");
    let second = aimed("apps", "db-2", json!({"releaseName": "db"}));
    let old = helm_release("apps", "old");
    let twin = aimed("apps", "twin", json!({"releaseName": "old"}));
    for object in [&first, &old, &twin] {
        cluster.create(object).ok();
    }
    let _titledeed = cluster.titledeed(json!({}));

    cluster
        .create(&second)
        .fails_with(403, "both manage release db stored in apps; suspend one, then delete it");
    cluster.patch(&twin, json!({"spec": {"releaseName": "db"}})).fails_with(403, "both manage");
    cluster.patch(&twin, json!({"spec": {"interval": "1m"}})).warns("both manage release old");
    assert!(cluster.create(&helm_release("other", "db")).warnings.is_empty());
    let remote =
        aimed("apps", "remote", json!({"releaseName": "db", "kubeConfig": {"secretRef": {"name": "far"}}}));
    assert!(cluster.create(&remote).warnings.is_empty());

    cluster
        .create(&aimed("other", "squatter", json!({"releaseName": "web", "storageNamespace": "apps"})))
        .ok();
    eventually("the squatter is known", || {
        !cluster.dry_run().create(&helm_release("apps", "web")).warnings.is_empty()
    });
    cluster.create(&helm_release("apps", "web")).warns("both manage release web");

    cluster.patch(&first, json!({"spec": {"suspend": true}})).ok();
    cluster.create(&second).ok();
    eventually("the second is known", || {
        !cluster.dry_run().patch(&first, json!({"spec": {"suspend": false}})).succeeded()
    });
    cluster.patch(&first, json!({"spec": {"suspend": false}})).fails_with(403, "both manage release db");
    cluster.delete(&first).ok();
}

#[test]
fn a_record_that_the_gate_cannot_read_passes_with_a_warning() {
    let cluster = Cluster::start();
    let (titledeed, proxy) = cluster.titledeed_behind_proxy(json!({}));
    let corrupt = merged(
        record("default", "default/web", "pending-install", &[]),
        json!({"data": {"release": "e30="}}),
    );
    cluster.create(&corrupt).warns("was not checked for conflicts: it is not valid base64");

    let issuers: Vec<_> = (0..105).map(|n| cluster_issuer(&format!("i{n}"))).collect();
    let many = record("default", "default/many", "pending-install", &issuers.iter().collect::<Vec<_>>());
    cluster.dry_run().create(&many).ok();
    let reads = proxy.requests().iter().filter(|request| request.contains("/clusterissuers/i")).count();
    assert!((1..=100).contains(&reads), "{reads}");
    eventually("it is logged", || {
        titledeed.logs().contains("5 more objects that others may own were not checked")
    });
}

#[test]
fn a_helm_release_that_is_uninstalling_still_counts_as_a_duplicate() {
    let cluster = Cluster::start();
    let first =
        merged(helm_release("default", "db"), json!({"metadata": {"finalizers": ["finalizers.fluxcd.io"]}}));
    cluster.create(&first).ok();
    cluster.delete(&first).ok();
    let _titledeed = cluster.titledeed(json!({}));
    let second = merged(helm_release("default", "db-2"), json!({"spec": {"releaseName": "db"}}));
    cluster.create(&second).fails_with(403, "db is being deleted, which uninstalls that release");
    cluster.patch(&first, json!({"metadata": {"finalizers": null}})).ok();
    cluster.create(&second).ok();
    cluster
        .patch(&second, json!({"spec": {"storageNamespace": "other"}}))
        .warns("Flux will uninstall release default/db");
}

#[test]
fn half_a_move_and_the_records_label_escape_no_rule() {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({"onTakeover": "deny"}));
    for (helm, namespace) in each_helm("slip") {
        let web = cluster.release(helm, &namespace, "web");
        let [shipped, claimed] =
            ["shipped", "claimed"].map(|name| labelled(&config_map(&namespace, name), "owner", "helm"));
        web.install(&[&shipped]).ok();
        let half = annotated(&shipped, "meta.helm.sh/release-name", "b");
        cluster.replace(&half).fails_with(403, &format!("and release {namespace}/b takes it"));
        assert_eq!(owner(&cluster.replace(&shipped).ok()), Some(web.id()));

        cluster.create(&claimed).ok();
        cluster.declare(&namespace, json!({"claims": [web.claim(&claimed)]}));
        eventually("it is backfilled", || cluster.owner_of(&claimed) == Some(web.id()));
        assert_eq!(owner(&cluster.recreate(&claimed).ok()), Some(web.id()));
    }
}
