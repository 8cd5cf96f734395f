//! Kustomizations and Applications as owners. `tests/controllers` has the same migrations under the real tools.

use crate::steps::*;

fn claim(namespace: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    merged(object("v1", "PersistentVolumeClaim", namespace, "data"), json!({"spec": spec}))
}

fn is_alive(cluster: &Cluster, object: &Value) -> bool {
    cluster.exists(object) && cluster.get(object).ok()["metadata"]["deletionTimestamp"].is_null()
}

/// Starts titledeed once both tools' CRDs are there.
fn start(cluster: &Cluster) -> Titledeed {
    Tool::BOTH.into_iter().for_each(|tool| _ = cluster.git_ops(tool, "first"));
    cluster.titledeed(json!({}))
}

/// Each tool with one Helm, and a name for their objects.
fn pairs(prefix: &str) -> impl Iterator<Item = (Tool, Helm, String)> {
    Tool::BOTH.into_iter().zip(each_helm(prefix)).map(|(tool, (helm, name))| (tool, helm, name))
}

#[test]
fn a_stale_release_deletes_nothing_that_a_tool_deploys() {
    let cluster = Cluster::start();
    let migrate = |tool, helm, name: &str| {
        let old = cluster.release(helm, name, "old");
        let git = cluster.git_ops(tool, name);
        let widgets = crd(&format!("{name}.example.com/v1"), "Widget", "Namespaced");
        let moved = [claim(name), config_map(name, "a"), cluster_role(&format!("{name}:reader")), widgets];
        let copied = git.marked(&config_map(name, "copied"));
        let home = format!("{name}-home");
        let left = [copied, object("v1", "Namespace", "", &home)];
        old.install(&Vec::from_iter(moved.iter().chain(&left))).ok();
        cluster.age(&old.id());
        let inside = config_map(&home, "inside");
        let edited = moved.each_ref().map(|object| labelled(object, "from", "git"));
        git.deploy(&Vec::from_iter(edited.iter().chain([&inside])));
        old.uninstall().ok();
        assert!(!cluster.exists(&left[0]), "a mark alone holds up no deletion");
        Vec::from_iter(moved.iter().chain([&left[1]]).map(|object| is_alive(&cluster, object)))
    };
    assert_eq!(migrate(Tool::Flux, Helm::V3, "bare"), [false; 5]);

    let titledeed = start(&cluster);
    for (tool, helm, name) in pairs("stale") {
        assert_eq!(migrate(tool, helm, &name), [true; 5], "{tool:?}");
    }
    let logs = titledeed.logs();
    for reason in [
        "is deployed by Kustomization flux-system/stale-helm3",
        "holds ConfigMap stale-helm4-home/inside, which Application argocd/stale-helm4 deploys",
    ] {
        assert!(logs.contains(reason), "{reason}: {logs}");
    }

    // One commit gives Flux the object and ends the release, so the uninstall comes before Flux's new list.
    let old = cluster.release(Helm::V4, "race", "old");
    let git = cluster.git_ops(Tool::Flux, "race");
    old.install(&[&claim("race")]).ok();
    git.set_working(true);
    git.apply(&claim("race")).ok();
    old.uninstall().ok();
    assert!(is_alive(&cluster, &claim("race")));
}

#[test]
fn a_prune_deletes_nothing_that_a_release_has_taken() {
    let cluster = Cluster::start();
    let take = |tool, helm, name: &str| {
        let new = cluster.release(helm, name, "new");
        let git = cluster.git_ops(tool, name);
        let objects = [&claim(name), &config_map(name, "a")];
        git.deploy(&objects);
        new.take(&objects).ok();
        git
    };
    let unmarked = Vec::from_iter(pairs("early").map(|(tool, helm, name)| (take(tool, helm, &name), name)));
    assert!(unmarked[0].0.prune(&config_map(&unmarked[0].1, "a")).unwrap().succeeded());

    let _titledeed = start(&cluster);
    for (git, name) in &unmarked {
        let why = format!("release {name}/new deploys it now, and {} is pruning it", git.name());
        let refusal = git.prune(&claim(name)).unwrap().fails_with(403, &why);
        assert!(cluster.dry_run().delete(&claim(name)).succeeded(), "a person's deletion passes");
        let marks = refusal.split_once("annotate it ").unwrap().1.split_once(", or").unwrap().0;
        cluster
            .kubectl(&Vec::from_iter(
                ["annotate", "pvc/data", "-n", name].into_iter().chain(marks.split(' ')),
            ))
            .ok();
        assert!(git.prune(&claim(name)).is_none());
    }
    for (tool, helm, name) in pairs("late") {
        let git = take(tool, helm, &name);
        // Git still has the objects, so the tool applies them once more.
        git.deploy(&[&claim(&name), &config_map(&name, "a")]);
        assert!(
            git.prune(&claim(&name)).is_none() && git.prune(&config_map(&name, "a")).is_none(),
            "{tool:?}"
        );

        // When the tool takes the object from the release, the release is stale,
        // and the prune is what the commit asked for.
        let old = cluster.release(helm, &name, "old");
        let own = config_map(&name, "own");
        old.install(&[&own]).ok();
        cluster.age(&old.id());
        git.deploy(&[&own]);
        assert!(git.prune(&own).unwrap().succeeded());
    }
}

#[test]
fn only_a_declared_claim_holds_an_object_against_a_tool() {
    let cluster = Cluster::start();
    let titledeed = start(&cluster);
    for (tool, helm, name) in pairs("claims") {
        let old = cluster.release(helm, &name, "old");
        let git = cluster.git_ops(tool, &name);
        let recorded = [cluster_issuer(&name), config_map(&name, "recorded")];
        let declared = [cluster_issuer(&format!("{name}-declared")), config_map(&name, "declared")];
        old.install(&Vec::from_iter(recorded.iter().chain(&declared))).ok();
        cluster.declare(&name, json!({"claims": declared.each_ref().map(|object| old.claim(object))}));
        cluster.catch_up(&titledeed);

        recorded.iter().for_each(|object| _ = cluster.delete(object).ok());
        cluster.create(&recorded[0]).fails_with(403, &format!("is claimed by release {name}/old"));
        git.deploy(&recorded.each_ref());
        for object in &recorded {
            let again = git.apply(&labelled(object, "edited", "yes"));
            assert!(again.warnings.is_empty() && owner(&again.ok()).is_none(), "{again:?}");
        }

        for object in &declared {
            let why =
                format!("belongs to release {name}/old, by a declared claim, and {} takes it", git.name());
            let refusal = git.apply(object).fails_with(403, &why);
            cluster.annotate(object, TRANSFER_TO, refusal.rsplit_once('=').unwrap().1).ok();
            git.apply(object).ok();
        }
    }

    // An Application in another cluster has only its annotation and field manager to show. A copied mark alone
    // does not count.
    let old = cluster.release(Helm::V4, "remote", "old");
    let issuer = cluster_issuer("remote");
    old.install(&[&issuer]).ok();
    cluster.catch_up(&titledeed);
    cluster.delete(&issuer).ok();
    let tracked = |name| {
        annotated(
            &issuer,
            "argocd.argoproj.io/tracking-id",
            &format!("far:cert-manager.io/ClusterIssuer:x/{name}"),
        )
    };
    let argo = cluster.manager("argocd-controller");
    let missing = labelled(&issuer, "kustomize.toolkit.fluxcd.io/name", "none-such");
    for refused in [
        argo.create(&tracked("other")),
        cluster.create(&tracked("remote")),
        cluster.create(&labelled(&missing, "kustomize.toolkit.fluxcd.io/namespace", "flux-system")),
    ] {
        refused.fails_with(403, "is claimed by release remote/old");
    }
    argo.create(&tracked("remote"))
        .warns("is deployed by release remote/old, and Application far overwrites it");
    assert!(argo.replace(&labelled(&tracked("remote"), "edited", "yes")).warnings.is_empty());
}

#[test]
fn a_large_stale_release_in_two_namespaces_loses_nothing() {
    let cluster = Cluster::start();
    let old = cluster.release(Helm::V4, "large", "old");
    let git = cluster.git_ops(Tool::Flux, "large");
    cluster.namespace("beside");
    let objects = Vec::from_iter((0..200).map(|n| config_map(["large", "beside"][n % 2], &format!("c{n}"))));
    old.install(&Vec::from_iter(&objects)).ok();
    cluster.age(&old.id());
    git.deploy(&Vec::from_iter(&objects));
    let _titledeed = cluster.titledeed(json!({"timeoutSeconds": 10}));
    old.uninstall().ok();
    assert_eq!(cluster.list("v1", "ConfigMap", "", "kustomize.toolkit.fluxcd.io/name=large").len(), 200);
}

#[test]
fn a_tool_that_overwrites_a_releases_issuer_is_warned_and_an_event_says_so() {
    let cluster = Cluster::start();
    let titledeed = start(&cluster);
    for (tool, helm, name) in pairs("overwrite") {
        let git = cluster.git_ops(tool, &name);
        cluster.release(helm, &name, "pki").install(&[&cluster_issuer(&name)]).ok();
        cluster.catch_up(&titledeed);
        let why = format!("is deployed by release {name}/pki, and {} overwrites it", git.name());
        git.apply(&cluster_issuer(&name)).warns(&why);
        eventually("an Event says so", || {
            let events = cluster.list("v1", "Event", "default", "");
            events
                .iter()
                .any(|event| event["reason"] == "TakenOver" && event["message"].to_string().contains(&why))
        });
    }
}

#[test]
fn what_git_removes_is_pruned_again_once_the_release_that_took_it_is_gone() {
    let cluster = Cluster::start();
    let _titledeed = start(&cluster);
    for (tool, helm, name) in pairs("ended") {
        let git = cluster.git_ops(tool, &name);
        let web = cluster.release(helm, &name, "web");
        let role = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"}});
        let binding = merged(object("rbac.authorization.k8s.io/v1", "RoleBinding", &name, "access"), role);
        let data = claim(&name);
        let settings = config_map(&name, "settings");
        let objects = [&binding, &data, &settings];
        let is_marked =
            |object: &Value| cluster.get(object).ok().to_string().contains("titledeed.dev/prune-mark");
        git.deploy(&objects);

        // The second install finds its own keys on the objects.
        for round in ["first", "second"] {
            let shipped = objects.map(|object| labelled(object, "round", round));
            web.take(&shipped.each_ref()).ok();
            git.deploy(&objects);
            assert!(objects.iter().all(|object| git.prune(object).is_none()), "{tool:?}, {round}");

            web.uninstall().ok();
            assert!(!cluster.exists(&binding), "nothing could take the mark off a binding");
            eventually("backfill has removed the mark", || !is_marked(&settings));
            git.deploy(&objects);
            assert!(is_alive(&cluster, &data) && !is_marked(&data));
        }
        objects.iter().for_each(|object| _ = git.prune(object).unwrap().ok());
    }
}

#[test]
fn the_guard_protects_a_disowned_object_again_once_it_has_an_owner() {
    let cluster = Cluster::start();
    let _titledeed = start(&cluster);
    let git = cluster.git_ops(Tool::Flux, "again");
    let [new, newer] = ["new", "newer"].map(|name| cluster.release(Helm::V4, "again", name));
    let data = claim("again");
    let web = service("again", "web");
    for object in [&data, &web] {
        cluster.create(&annotated(object, IGNORE, "disowned")).ok();
    }
    new.take(&[&data]).ok();
    git.deploy(&[&web]);
    for object in [&data, &web] {
        assert!(cluster.get(object).ok()["metadata"]["annotations"][IGNORE].is_null());
    }
    newer.take(&[&data]).ok();
    new.uninstall().ok();
    assert!(is_alive(&cluster, &data));
}
