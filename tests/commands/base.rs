//! `check --base` on real Git repositories for Flux, with real Helm and kustomize.

use std::fs;

use serde_json::{Value, json};

use crate::{commits::*, common::*, place::with_each_helm, support::*};

const BASE: &str = ". --base HEAD";

fn db(objects: &[&Value], spec: Value) -> Value {
    release("shop", "db", objects, spec)
}

/// A repository whose one commit deploys these objects.
fn deployed(objects: &[Value]) -> Git {
    let git = Git::new();
    edit(&git, objects).commit("Start");
    git
}

fn edit<'a>(git: &'a Git, objects: &[Value]) -> &'a Git {
    git.deploy("shop", &[objects.into(), Vec::new()])
}

fn change(before: &[Value], after: &[Value]) -> Output {
    edit(&deployed(before), after).check(BASE)
}

#[test]
fn each_commit_that_destroys_a_claim_is_foretold_and_its_advice_passes() {
    for name in CASES {
        let (git, Case { start, harmful, phrases: [what, way_out], safe }) = (Git::new(), case(name, "shop"));
        git.deploy("shop", &start).commit("Start");
        let output = git.deploy("shop", &harmful).check(BASE);
        says(&output, 1, &["deletes-data", "PersistentVolumeClaim shop/data", &what, &way_out, "1 finding"]);
        for step in safe {
            says(&git.deploy("shop", &step).check(BASE), 0, &["0 findings"]);
            git.commit("Follow the advice");
        }
    }
}

#[test]
fn what_is_deleted_decides_the_finding() {
    let (data, settings) = (claim("shop"), config_map("shop", "settings"));
    let (none, renamed) = (json!({}), json!({"releaseName": "other"}));
    let (kept, hook) = (kept(data.clone()), marked(&data, "helm.sh/hook", "pre-install"));
    let set = |policy| {
        let spec = json!({"volumeClaimTemplates": [{}], "persistentVolumeClaimRetentionPolicy": {"whenDeleted": policy}});
        merged(object("apps/v1", "StatefulSet", "shop", "db"), json!({"spec": spec}))
    };
    let only = |objects: &[&Value]| vec![db(objects, json!({}))];
    let suspended = json!({"suspend": true, "releaseName": "other"});
    let cases = [
        (only(&[&settings, &kept]), vec![db(&[&settings, &kept], renamed)], 1, "release-target"),
        (
            only(&[&settings, &kept, &set("Retain")]),
            vec![],
            0,
            "is removed, so Flux uninstalls release shop/db. That deletes ConfigMap",
        ),
        (only(&[&hook]), vec![], 0, "0 findings"),
        (only(&[&set("Delete")]), vec![], 1, "That deletes StatefulSet shop/db"),
        (only(&[&data]), vec![], 1, "deletes-data"),
        // Helm and Flux heed the mark that is deployed, so it cannot come with the commit that needs it.
        (only(&[&data]), vec![db(&[&kept], json!({"storageNamespace": "other"}))], 1, "deletes-data"),
        (only(&[&data]), vec![db(&[&data], suspended)], 1, "which counts once it is resumed"),
        (vec![db(&[&data], json!({"suspend": true}))], vec![], 0, "what it deployed stays"),
        (
            vec![db(&[&data], json!({"suspend": true}))],
            vec![release("shop", "store", &[], json!({"releaseName": "db"}))],
            1,
            "HelmRelease shop/store is upgraded. That deletes PersistentVolumeClaim",
        ),
        (
            only(&[&settings]),
            vec![db(&[], none.clone()), release("shop", "web", &[&settings], none)],
            1,
            "former-owner-deletes",
        ),
        (vec![object("v1", "Namespace", "", "shop")], vec![], 1, "That deletes Namespace shop"),
        (vec![object("v1", "PersistentVolume", "", "disk")], vec![], 1, "That deletes PersistentVolume disk"),
        (
            vec![object("helm.cattle.io/v1", "HelmChart", "shop", "a")],
            vec![],
            2,
            "HelmChart shop/a was not followed",
        ),
        (vec![settings], vec![], 0, "Kustomization shop/a prunes. That deletes ConfigMap shop/settings."),
        (
            only(&[&data]),
            vec![db(&[&data], json!({"releaseName": "${NAME}"}))],
            2,
            "a variable of unknown value",
        ),
    ];
    for (before, after, code, phrase) in cases {
        says(&change(&before, &after), code, &[phrase]);
    }
}

#[test]
fn a_kustomization_deletes_only_what_its_settings_allow() {
    let (forced, fast) =
        (json!({"force": true}), merged(claim("shop"), json!({"spec": {"storageClassName": "fast"}})));
    let spared = json!({"commonMetadata": {"labels": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}});
    for (before, after, object, code) in [
        (json!({}), None, None, 1),
        (json!({"prune": false}), None, None, 0),
        (json!({"suspend": true}), None, None, 0),
        (json!({"deletionPolicy": "Orphan"}), None, None, 0),
        (json!({"prune": false, "deletionPolicy": "Delete"}), None, None, 1),
        (spared, None, None, 0),
        (json!({"prune": false}), Some(json!({"prune": false})), None, 0),
        (json!({}), Some(json!({"prune": false})), None, 1),
        (json!({}), Some(json!({"targetNamespace": "other"})), Some(claim("shop")), 1),
        (json!({}), Some(json!({})), Some(fast.clone()), 1),
        (forced.clone(), Some(forced), Some(fast), 1),
    ] {
        let git = Git::new();
        let cluster = |spec: Option<Value>| {
            let inner = spec.map(|spec| kustomization("shop", "data", "data", spec));
            let root = kustomization("flux-system", "flux-system", "cluster", json!({}));
            git.file("cluster/all.yaml", &[root].into_iter().chain(inner).collect::<Vec<_>>())
        };
        git.file("data/a.yaml", &[config_map("shop", "a")]).file("data/claim.yaml", &[claim("shop")]);
        cluster(Some(before)).commit("Start");
        let output = cluster(after).file("data/claim.yaml", object.as_slice()).check(BASE);
        says(&output, code, &[if code == 1 { "PersistentVolumeClaim shop/data" } else { "0 findings" }]);
    }
}

#[test]
fn a_loss_is_accepted_by_a_commit_message_an_annotation_or_the_flag() {
    let git = deployed(&[db(&[&claim("shop")], json!({}))]);
    git.git("checkout -q -b change");
    let dropped = db(&[], json!({}));
    edit(&git, &[marked(&dropped, "titledeed.dev/accept", "deletes-data")]);
    says(&git.check(". --base main"), 0, &["accepted deletes-data"]);
    edit(&git, &[])
        .commit("Remove the database\n\nTitledeed-Accept: deletes-data:HelmRelease/web, delete-data");
    let line = "Titledeed-Accept: deletes-data:PersistentVolumeClaim/shop/data";
    says(&git.check(". --base main"), 1, &[line, "delete-data` accepts nothing"]);
    says(&git.check(". --base main --accept deletes-data"), 0, &["accepted deletes-data"]);
    git.commit(&format!("Accept the loss\n\n{line}"));
    says(&git.check(". --base main"), 0, &["accepted deletes-data"]);

    // It counts for that change alone.
    edit(&git, &[db(&[&claim("shop")], json!({}))]).commit("Bring it back");
    says(&edit(&git, &[dropped]).check(BASE), 1, &["deletes-data"]);
}

#[test]
fn the_checkout_and_its_index_are_left_alone() {
    let git = deployed(&[db(&[&claim("shop")], json!({}))]);
    git.text(".gitattributes", "apps export-ignore").commit("Keep the apps out of archives");
    git.text("staged", "a").git("add staged");
    edit(&git, &[]).text("untracked", "b");
    let listing = || run(git.command("find").args([".", "-printf", "%p %s %T@\n"])).ok();
    let before = listing();
    says(&git.check("cluster --base HEAD -o github"), 1, &["::error ", "title=deletes-data::"]);
    assert_eq!(listing(), before);
}

#[test]
fn only_the_change_itself_counts() {
    let twice = [db(&[], json!({})), release("shop", "twin", &[], json!({"releaseName": "db"}))];
    let git = deployed(&twice);
    git.text("broken/a.yaml", "apiVersion: v1\nkind: A\nb: c: d").commit("Add an old fault");
    git.git("branch change");
    edit(&git, &[&twice[..], &[claim("shop")]].concat()).commit("Add a claim after the branch has left");
    git.git("checkout -q change");
    edit(&git, &[&[config_map("shop", "new")], &twice[..]].concat());
    says(
        &git.check(". --base main"),
        0,
        &["main has moved on", "the base already has 1 finding", "not checked, here or in the base"],
    );
    edit(&git, &[&twice[..], &[config_map("shop", "a")]].concat());
    says(&git.check(". --base main"), 1, &["listed-twice", "1 finding in"]);

    // A cluster's folder can be renamed, and a loss in the same commit still shows.
    git.git("checkout -q -f main");
    git.git("mv cluster production");
    says(&git.check(BASE), 0, &["0 findings"]);
    git.file("apps/shop/a/all.yaml", &twice);
    says(&git.check(BASE), 1, &["deletes-data"]);
}

#[test]
fn a_chart_in_a_submodule_is_read_at_each_revision() {
    let (git, charts) = (Git::new(), Git::new());
    charts.file("charts/objects/templates/claim.yaml", &[claim("shop")]).commit("Start");
    git.git(&format!("-c protocol.file.allow=always submodule add -q {} shared", charts.path().display()));
    edit(&git, &[db(&[], json!({"chart": {"spec": {"chart": "shared/charts/objects"}}}))]).commit("Start");
    says(&git.check(BASE), 0, &["0 findings"]);
    git.git("-C shared rm -q charts/objects/templates/claim.yaml");
    says(&git.check(BASE), 1, &["deletes-data"]);
}

#[test]
fn a_remote_base_of_what_changes_is_named() {
    let git = Git::new();
    // It patches an object of the remote base, and marks one of its own.
    let patches = [
        config_map("shop", "remote"),
        marked(&config_map("shop", "own"), "kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ];
    git.file("apps/shop/a/patches.yaml", &patches);
    let remote = |version| {
        json!({
            "resources": ["all.yaml", format!("https://git.invalid/team/base?ref={version}")],
            "patches": [{"path": "patches.yaml"}],
        })
    };
    edit(
        git.file("apps/shop/a/kustomization.yaml", &[remote("v1")]),
        &[claim("shop"), config_map("shop", "own")],
    )
    .commit("Start");
    git.file("apps/shop/a/kustomization.yaml", &[remote("v2")]);
    let mut offline = git.command("titledeed");
    offline.env("GIT_ALLOW_PROTOCOL", "file").args(["check", ".", "--base", "HEAD"]);
    says(&run(&mut offline), 2, &["Kustomization shop/a depends on the remote git.invalid/team/base"]);
    git.commit("Move the remote base");
    says(&edit(&git, &[claim("shop")]).check(BASE), 0, &["0 findings"]);
    assert!(!git.check(BASE).text().contains("shop/own"));
    says(&edit(&git, &[]).check(BASE), 1, &["deletes-data"]);
}

#[test]
fn a_bootstrapped_clusters_variables_reach_its_other_kustomizations() {
    let git = Git::new();
    let root = kustomization(
        "flux-system",
        "flux-system",
        "cluster",
        json!({"postBuild": {"substitute": {"STAGE": "prod"}}}),
    );
    git.file("cluster/all.yaml", &[root, kustomization("shop", "data", "apps/${STAGE}", json!({}))]);
    git.file("apps/prod/a.yaml", &[claim("shop")]).commit("Start");
    assert!(!exits(&git.check("."), 0).contains("not rendered"));
    says(
        &git.file("apps/prod/a.yaml", &[config_map("shop", "a")]).check(BASE),
        1,
        &["Kustomization shop/data prunes"],
    );
}

#[test]
fn files_that_come_under_a_kustomization_and_then_under_flux_have_not_gone() {
    let git = Git::new();
    git.file("app/data.yaml", &[claim("shop")])
        .file("other/a.yaml", &[config_map("shop", "a")])
        .commit("Start");
    let listing = |names: &[&str]| git.file("app/kustomization.yaml", &[json!({"resources": names})]);
    says(&listing(&["data.yaml"]).check(BASE), 0, &["0 findings"]);
    git.commit("List it");
    git.file("cluster/app.yaml", &[kustomization("shop", "app", "app", json!({}))]);
    says(&git.check(BASE), 0, &["0 findings"]);
}

#[test]
fn a_base_that_cannot_be_read_is_an_error() {
    let git = deployed(&[]);
    says(&git.check(". --base origin/main"), 2, &["origin/main is no commit of this repository"]);
    says(&git.check(". --base=--all"), 2, &["--all is no commit"]);
    says(&git.check("cluster/shop.yaml --base HEAD"), 2, &["--base needs one folder"]);
    fs::remove_dir_all(git.path().join(".git")).unwrap();
    says(&git.check(BASE), 2, &["--base needs a Git repository"]);
}

#[test]
fn a_broken_build_is_not_taken_for_a_prune_and_can_be_mended() {
    let git = deployed(&[claim("shop")]);
    let listing = |name| git.file("apps/shop/a/kustomization.yaml", &[json!({"resources": [name]})]);
    says(&listing("missing.yaml").check(BASE), 2, &["What that deletes is not known", "0 findings"]);
    git.commit("Break it");
    says(&listing("all.yaml").check(BASE), 0, &["does not build in the base", "0 findings"]);

    // Without the last good build, what is deployed is not known, so mending it can prune anything.
    listing("missing.yaml").git("checkout -q --orphan rewritten");
    git.commit("Forget the history");
    says(&listing("all.yaml").check(BASE), 2, &["not-checked:Kustomization/shop/a"]);
    says(&git.check(". --base HEAD --accept not-checked:Kustomization/shop/a"), 0, &["accepted not-checked"]);
}

#[test]
fn values_come_from_generated_config_maps_secrets_and_post_renderers() {
    let git = Git::new();
    let template = format!("{{{{ if .Values.disk.on }}}}\n{}{{{{ end }}}}", stream(&[claim("shop")]));
    git.text("charts/objects/templates/claim.yaml", &template)
        .text("charts/objects/values.yaml", "disk: {'on': false}");
    let generators = json!({
        "namespace": "shop",
        "resources": ["all.yaml"],
        "configMapGenerator": [{"name": "values", "files": ["values.yaml"]}],
        "secretGenerator": [{"name": "switch", "files": ["on"], "options": {"disableNameSuffixHash": true}}],
        "configurations": ["references.yaml"],
    });
    let references = json!({"nameReference": [{"kind": "ConfigMap", "fieldSpecs": [{"kind": "HelmRelease", "path": "spec/valuesFrom/name"}]}]});
    git.file("apps/shop/a/kustomization.yaml", &[generators])
        .file("apps/shop/a/references.yaml", &[references]);
    let values =
        |on| git.file("apps/shop/a/values.yaml", &[json!({"disk": {"on": on}, "password": SECRET_VALUE})]);
    let from = json!([{"kind": "ConfigMap", "name": "values"}, {"kind": "Secret", "name": "elsewhere"}]);
    values(true).text("apps/shop/a/on", "false");
    edit(&git, &[db(&[], json!({"valuesFrom": from}))]).commit("Start");
    says(
        &values(false).check(BASE),
        1,
        &["deletes-data", "left out: the values of HelmRelease shop/db in Secret shop/elsewhere"],
    );

    let switch = json!({"kind": "Secret", "name": "switch", "valuesKey": "on", "targetPath": "disk.on"});
    says(
        &edit(values(true), &[db(&[], json!({"valuesFrom": [from[0], switch]}))]).check(BASE),
        1,
        &["deletes-data"],
    );

    let patch = json!({"patch": kept(object("v1", "PersistentVolumeClaim", "shop", "data")).to_string()});
    edit(
        &git,
        &[db(&[], json!({"valuesFrom": from, "postRenderers": [{"kustomize": {"patches": [patch]}}]}))],
    )
    .commit("Keep it");
    says(&edit(&git, &[]).check(BASE), 0, &["0 findings"]);
}

/// Serves the chart `store`, whose version 1.0.0 has a volume claim and whose 2.0.0 has none.
pub fn publish(folder: &std::path::Path) -> FileServer {
    let site = FileServer::start(folder.join("site"));
    let helm = |words: &str| run(command("helm4").current_dir(folder).args(words.split(' '))).ok();
    for (version, object) in [("1.0.0", claim("")), ("2.0.0", config_map("", "store"))] {
        write(folder, "store/Chart.yaml", format!("apiVersion: v2\nname: store\nversion: {version}\n"));
        write(folder, "store/templates/a.yaml", stream(&[object]));
        helm("package store --destination site");
        let archive = fs::read(folder.join(format!("site/store-{version}.tgz"))).unwrap();
        let blob = |place: &str, media_type: &str, content: &[u8]| {
            write(folder, &format!("site/v2/store/{place}/{}", digest(content)), content);
            json!({"mediaType": media_type, "digest": digest(content), "size": content.len()})
        };
        let config = json!({"apiVersion": "v2", "name": "store", "version": version}).to_string();
        let manifest = json!({
            "schemaVersion": 2,
            "config": blob("blobs", "application/vnd.cncf.helm.config.v1+json", config.as_bytes()),
            "layers": [blob("blobs", "application/vnd.cncf.helm.chart.content.v1.tar+gzip", &archive)],
        });
        blob("manifests", "", manifest.to_string().as_bytes());
        write(folder, &format!("site/v2/store/manifests/{version}"), manifest.to_string());
    }
    helm(&format!("repo index site --url {}", site.url()));
    site
}

#[test]
fn a_chart_is_pulled_only_if_the_change_touches_its_release() {
    let folder = tempfile::TempDir::new().unwrap();
    let site = publish(folder.path());
    let source = |kind, spec| {
        merged(object("source.toolkit.fluxcd.io/v1", kind, "shop", "charts"), json!({"spec": spec}))
    };
    let with = |spec| {
        merged(object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "shop", "db"), json!({"spec": spec}))
    };
    let oci = site.url().replace("http:", "oci:");
    let from_repository = |spec: &Value, version: &str| {
        let chart = json!({"chart": "store", "version": version, "sourceRef": {"kind": "HelmRepository", "name": "charts"}});
        vec![source("HelmRepository", spec.clone()), with(json!({"chart": {"spec": chart}}))]
    };
    let (plain, registry) =
        (json!({"url": site.url()}), json!({"url": oci, "type": "oci", "insecure": true}));
    let from_artifact = |tag: &str| {
        let spec = json!({"url": format!("{oci}/store"), "insecure": true, "ref": {"tag": tag}});
        vec![
            source("OCIRepository", spec),
            with(json!({"chartRef": {"kind": "OCIRepository", "name": "charts"}})),
        ]
    };
    let ways: [&dyn Fn(&str) -> _; 3] =
        [&|it| from_repository(&plain, it), &|it| from_repository(&registry, it), &from_artifact];
    for (way, helm) in ways.into_iter().flat_map(|way| Helm::BOTH.map(|helm| (way, helm))) {
        let git = deployed(&way("1.0.0"));
        let mut check = edit(&git, &way("2.0.0")).command("titledeed");
        let output = run(check.env("HELM_BIN", helm.program()).args(["check", ".", "--base", "HEAD"]));
        says(&output, 1, &["HelmRelease shop/db is upgraded. That deletes PersistentVolumeClaim shop/data"]);
    }
    // The same chart from another kind of source is no other chart.
    says(&change(&from_repository(&plain, "1.0.0"), &from_artifact("1.0.0")), 0, &["0 findings"]);

    let git = deployed(&from_repository(&plain, "1.0.0"));
    says(
        &edit(&git, &from_repository(&plain, "3.0.0")).check(BASE),
        2,
        &["is not known", "run: helm pull --version 3.0.0"],
    );
    git.commit("Upgrade\n\nTitledeed-Accept: not-checked:HelmRelease/db");
    says(&git.check(". --base HEAD~"), 0, &["accepted not-checked"]);
    let added = [config_map("shop", "new"), release("shop", "web", &[], json!({}))];
    let mut check =
        edit(&git, &[&from_repository(&plain, "3.0.0")[..], &added].concat()).command("titledeed");
    says(&run(check.env("HELM_BIN", "no-helm").args(["check", ".", "--base", "HEAD"])), 0, &["0 findings"]);

    // A chart in the repository gets its dependencies, and the checkout does not.
    let git = Git::new();
    let depend = |version| {
        let needs = json!([{"name": "store", "version": version, "repository": site.url()}]);
        git.file(
            "charts/other/Chart.yaml",
            &[json!({"apiVersion": "v2", "name": "other", "version": "1.0.0", "dependencies": needs})],
        )
    };
    let needs = json!([{"name": "other", "version": "1.0.0", "repository": "file://../other"}]);
    git.file(
        "charts/objects/Chart.yaml",
        &[json!({"apiVersion": "v2", "name": "objects", "version": "1.0.0", "dependencies": needs})],
    );
    edit(depend("1.0.0"), &[db(&[], json!({}))]).commit("Start");
    says(&depend("2.0.0").check(BASE), 1, &["deletes-data"]);
    assert_eq!(git.git("status --short --ignored"), " M charts/other/Chart.yaml\n");
}

#[test]
fn with_a_cluster_the_record_says_what_is_deployed() {
    with_each_helm("base", |at| {
        let (ns, git) = (&at.ns, Git::new());
        let layout = |name, spec| [vec![release(ns, "db", &[&config_map(ns, name)], spec)], Vec::new()];
        git.deploy(ns, &layout("before", json!({}))).commit("Start");
        git.deploy(ns, &layout("after", json!({})));
        let check = |flags: &str| {
            at.sh(&format!("HELM_BIN=helm titledeed check {} --base HEAD {flags}", git.path().display()))
        };
        says(&check("--cluster"), 0, &["the cluster has no release db"]);
        at.chart("test", &[claim(ns)]);
        at.sh("helm install db ./test").ok();
        says(&check(""), 0, &["0 findings"]);
        says(&check("--cluster"), 1, &[&format!("That deletes PersistentVolumeClaim {ns}/data")]);
    });
}
