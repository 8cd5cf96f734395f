//! Objects pass from Helm to a Kustomization or an Application and back, with the webhook running. Nothing is
//! lost, and every tool settles.

use crate::{commits::*, harness::*};

/// How a user goes about it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    /// `disown` before the commit, and `adopt` before the install.
    Recipe,
    /// Commits first, and then does what `audit` says.
    Audit,
    /// Runs no command of ours.
    Unprepared,
    /// The same, and in the end removes the Kustomization or Application too.
    Removal,
}

fn objects(ns: &str) -> [Value; 2] {
    [claim(ns), merged(config_map(ns, "settings"), json!({"data": {"colour": "red"}}))]
}

fn titledeed(cluster: &Cluster, line: &str) -> Output {
    run(cluster.command("titledeed").args(line.split(' ')))
}

/// Runs the command that starts with these words in what we printed.
#[track_caller]
fn follow(cluster: &Cluster, helm: Helm, printed: &str, start: &str) {
    let at = printed.find(start).unwrap_or_else(|| panic!("no `{start}` in:\n{printed}"));
    let line =
        printed.split_at(at).1.lines().next().unwrap().replace("helm ", &format!("{} ", helm.program()));
    run(cluster.command("sh").env("PATH", search_path(None)).args(["-c", &line])).ok();
}

/// A release takes a claim before titledeed is there to mark it, so the tool's prune has to be refused.
/// `push` commits, and returns the Kustomization or Application of a namespace.
fn refused_prune(
    cluster: &Cluster,
    write: impl Fn(&str, Option<&[Value]>),
    merge: impl Fn(),
    push: impl Fn(&str) -> Value,
) -> Titledeed {
    let (ns, data) = ("unmarked", [claim("unmarked")]);
    cluster.namespace(ns);
    write(ns, Some(&data));
    merge();
    cluster.helm(Helm::V4, &["install", "new", Chart::new(&data).path(), "-n", ns, "--take-ownership"]).ok();
    let (before, webhook) = (identity(cluster, &data[0]).unwrap(), cluster.titledeed(json!({})));

    write(ns, Some(&[]));
    let shows_refusal = |it: &Value| it["status"].to_string().contains("release unmarked/new deploys it now");
    let status = until(cluster, &push(ns), "shows the refusal", shows_refusal)["status"].to_string();
    let marks = status.split_once("annotate it ").unwrap().1.split_once(", or ").unwrap().0;
    cluster.kubectl(&[vec!["annotate", "pvc/data", "-n", ns], marks.split(' ').collect()].concat()).ok();
    merge();
    assert_eq!(identity(cluster, &data[0]), Some(before));
    webhook
}

/// `write` puts a namespace's objects in Git, or with None removes what deploys them. `merge` lets the tool settle.
fn there_and_back(cluster: &Cluster, write: impl Fn(&str, Option<&[Value]>), merge: impl Fn()) {
    let ways = [Way::Recipe, Way::Audit, Way::Unprepared, Way::Removal];
    let stories =
        ways.map(|way| Helm::BOTH.map(|helm| (format!("{way:?}-{helm:?}").to_lowercase(), way, helm)));
    let stories = stories.as_flattened();
    let deploy = |ns: &str, helm, name, more: &[&str]| {
        let chart = Chart::new(&objects(ns));
        cluster.helm(helm, &[&["upgrade", "--install", name, chart.path(), "-n", ns], more].concat()).ok();
    };
    stories.iter().for_each(|(ns, _, helm)| deploy(ns, *helm, "old", &["--create-namespace"]));
    let uids = || {
        let all = stories.iter().flat_map(|(ns, ..)| objects(ns));
        Vec::from_iter(all.map(|it| identity(cluster, &it).unwrap_or_else(|| panic!("lost: {it}"))))
    };
    let is_clean = |ns: &str| _ = titledeed(cluster, &format!("audit -n {ns}")).ok();
    let before = uids();

    let advice = Vec::from_iter(stories.iter().map(|(ns, way, _)| {
        write(ns, Some(&objects(ns)));
        (*way == Way::Recipe).then(|| titledeed(cluster, &format!("disown --release old -n {ns} --yes")).ok())
    }));
    merge();
    for ((ns, way, helm), advice) in stories.iter().zip(advice) {
        let printed = match way {
            Way::Audit => titledeed(cluster, &format!("audit --fix --yes -n {ns}")).ok(),
            _ => advice.unwrap_or(format!("helm uninstall old -n {ns}")),
        };
        follow(cluster, *helm, &printed, "helm uninstall");
        if *way == Way::Recipe {
            follow(cluster, *helm, &printed, "kubectl annotate");
        }
    }
    merge();
    assert_eq!(uids(), before);
    stories.iter().for_each(|(ns, ..)| is_clean(ns));

    for (ns, way, helm) in stories {
        if *way == Way::Recipe {
            titledeed(cluster, &format!("adopt pvc/data cm/settings --release new -n {ns} --yes")).ok();
        }
        deploy(ns, *helm, "new", if *way == Way::Recipe { &[] } else { &["--take-ownership"] });
        // Some other commit comes first, and the tool applies the objects once more.
        write(ns, Some(&[&objects(ns)[..], &[config_map(ns, "own")]].concat()));
    }
    merge();
    stories.iter().for_each(|(ns, way, _)| write(ns, (*way != Way::Removal).then_some(&[])));
    merge();
    for (ns, _, helm) in stories {
        until(cluster, &config_map(ns, "own"), "is pruned", is_deleted);
        deploy(ns, *helm, "new", &[]);
        assert_eq!(owner(&cluster.get(&claim(ns)).ok()), Some(format!("{ns}/new")));
        is_clean(ns);
    }
    assert_eq!(uids(), before);

    // The release is their only owner now, so nothing holds up its uninstall.
    for (ns, _, helm) in stories {
        cluster.helm(*helm, &["uninstall", "new", "-n", ns]).ok();
        assert_eq!(objects(ns).map(|it| identity(cluster, &it)), [None, None], "{ns}");
    }
}

#[test]
fn from_helm_to_a_kustomization_and_back() {
    let fleet = Fleet::start();
    let write = |ns: &str, objects: Option<&[Value]>| match objects {
        Some(objects) => _ = fleet.git.deploy(ns, &[objects.into(), Vec::new()]),
        None => _ = fleet.git.git(&format!("rm -q cluster/{ns}.yaml")),
    };
    let push = |ns: &str| {
        fleet.push();
        kustomization(ns, "a", "", json!({}))
    };
    let _titledeed = refused_prune(&fleet, write, || fleet.merge(), push);
    there_and_back(&fleet, write, || fleet.merge());
}

#[test]
fn from_helm_to_an_application_and_back() {
    isolated(|| {
        let argo = Argo::start();
        let write = |ns: &str, objects: Option<&[Value]>| {
            let definition = objects.map(|objects| {
                argo.git.file(&format!("apps/{ns}/all.yaml"), &[objects, &[config_map(ns, "a")]].concat());
                argo.application(ns, ns, &format!("apps/{ns}"))
            });
            argo.git.file(&format!("argo/{ns}.yaml"), definition.as_slice());
        };
        let push = |ns: &str| {
            argo.git.commit("Change");
            argo.refresh(ns)
        };
        let _titledeed = refused_prune(&argo, write, || argo.merge(), push);
        there_and_back(&argo, write, || argo.merge());
    });
}

#[test]
fn from_a_helm_release_to_its_kustomization_and_back() {
    let fleet = Fleet::start();
    let _titledeed = fleet.titledeed(json!({}));
    let write = |ns: &str, objects: &[Value]| _ = fleet.git.deploy(ns, &[objects.into(), Vec::new()]);
    let db = |ns: &str, spec| release(ns, "db", &objects(ns).each_ref(), spec);
    let namespaces = ["recipe", "unprepared"];
    for ns in namespaces {
        fleet.namespace(ns);
        write(ns, &[db(ns, json!({}))]);
    }
    fleet.merge();
    let uids = || namespaces.map(|ns| objects(ns).map(|it| identity(&fleet, &it).expect(ns)));
    let before = uids();

    let disown = || titledeed(&fleet, "disown --release db -n recipe --yes");
    disown().fails_with("first commit `suspend: true`");
    write("recipe", &[db("recipe", json!({"suspend": true}))]);
    fleet.merge();
    let printed = disown().ok();
    namespaces.iter().for_each(|ns| write(ns, &objects(ns)));
    fleet.merge();
    follow(&fleet, Helm::V4, &printed, "helm uninstall");
    follow(&fleet, Helm::V4, &printed, "kubectl annotate");
    assert_eq!(uids(), before);

    // The guard would hold the prune of the claim, but the ConfigMap needs this commit first.
    let unpruned = |it| marked(&it, "kustomize.toolkit.fluxcd.io/prune", "disabled");
    namespaces.iter().for_each(|ns| write(ns, &objects(ns).map(unpruned)));
    fleet.merge();
    namespaces.iter().for_each(|ns| write(ns, &[db(ns, json!({}))]));
    fleet.merge();
    assert_eq!(uids(), before);
    namespaces.iter().for_each(|ns| _ = titledeed(&fleet, &format!("audit -n {ns}")).ok());
}
