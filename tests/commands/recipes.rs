//! docs/recipes.md, run as typed on a terminal, with the plugin installed.

use std::{fs, sync::Arc};

use serde_json::json;

use crate::{common::*, crds, place::*, recreate, support::*};

/// The first code block of a language under a heading.
fn block(heading: &str, language: &str) -> String {
    let page = fs::read_to_string(repository().join("docs/recipes.md")).unwrap();
    let section = page.split("\n## ").find(|it| it.starts_with(heading)).expect(heading);
    section.split(&format!("```{language}\n")).nth(1).unwrap().split("\n```").next().unwrap().into()
}

/// Types each line and answers yes. `script` lends the terminal.
#[track_caller]
fn follow(at: &Place, heading: &str, codes: &[i32]) {
    let lines = block(heading, "sh");
    assert_eq!(lines.lines().count(), codes.len(), "{heading}");
    for (line, code) in lines.lines().zip(codes) {
        exits(&at.sh(&format!("echo y | script -qefc '{line}' /dev/null")), *code);
    }
}

/// The recipe's last command fails with the error that the recipe quotes.
#[track_caller]
fn fails_as_quoted(at: &Place, heading: &str) {
    let output = at.sh(block(heading, "sh").lines().last().unwrap());
    // The two versions of Helm differ in capitals.
    let (said, quoted) = (exits(&output, 1).to_lowercase(), block(heading, "text").to_lowercase());
    assert!(said.contains(&quoted), "{said}");
}

fn place(cluster: &Arc<Cluster>, helm: Helm, namespace: &str) -> Place {
    let at = Place::new(cluster, helm, namespace);
    at.install_plugin();
    at.file("values.yaml", format!("password: {SECRET_VALUE}\n"));
    at
}

fn cures_helms_errors(at: &Place) {
    let (settings, server) =
        (data("ui", "settings", "{{ .Values.password }}"), deployment("ui", "web", "web"));
    at.chart("chart", &[settings.clone(), server.clone()]);
    at.sh("kubectl create configmap settings --from-literal key=old").ok();
    let uid = at.uid(&settings);
    fails_as_quoted(at, "\"invalid");
    follow(at, "\"invalid", &[1, 0, 0]);
    assert_eq!(at.get(&settings).ok()["data"]["key"], SECRET_VALUE);

    if at.helm == Helm::V4 {
        at.sh("kubectl set image deployment/web main=two").ok();
        fails_as_quoted(at, "\"conflict");
        follow(at, "\"conflict", &[0, 0]);
        assert_eq!(at.get(&server).ok()["spec"]["template"]["spec"]["containers"][0]["image"], "one");
    }

    at.sh("helm upgrade web ./chart -f values.yaml").ok();
    at.strand("web", "pending-upgrade", 3600);
    fails_as_quoted(at, "\"another");
    follow(at, "\"another", &[0, 0]);

    follow(at, "Taking", &[0, 0]);
    assert_eq!(at.owner_of(&settings), "web");
    follow(at, "Leaving", &[0, 0]);
    assert_eq!((at.uid(&settings), at.owner_of(&settings)), (uid, String::new()));
    at.manager("next-tool").apply(&merged(settings, json!({"data": {"key": "next"}}))).ok();
    exits(&at.sh(&format!("grep -r {SECRET_VALUE} XDG_STATE_HOME")), 1);
}

fn renames_and_splits(at: &Place) {
    let (server, role) = (deployment("shop", "server", "shop"), cluster_role("shop"));
    at.deploy("old", &[server.clone(), role.clone(), config_map("shop", "{{ .Release.Name }}-only")]);
    at.age("shop/old");
    let uids = [at.uid(&server), at.uid(&role)];
    follow(at, "Renaming", &[0, 0, 0]);
    assert_eq!(([at.uid(&server), at.uid(&role)], at.owner_of(&role)), (uids, "new".into()));
    assert!(!at.exists(&config_map("shop", "old-only")));

    let (front, database) = (config_map("shop", "front"), service("shop", "db"));
    at.deploy("app", &[front.clone(), database.clone()]);
    at.chart("db-chart", std::slice::from_ref(&database));
    at.chart("app-chart", &[front]);
    let uid = at.uid(&database);
    follow(at, "Splitting", &[0, 0, 0]);
    assert_eq!((at.uid(&database), at.owner_of(&database)), (uid, "db".into()));
    assert_eq!(at.report("titledeed audit", 0)["findings"], json!([]));
}

fn follow_all(cluster: &Arc<Cluster>, helm: Helm) {
    cures_helms_errors(&place(cluster, helm, "ui"));
    renames_and_splits(&place(cluster, helm, "shop"));
}

#[test]
fn the_recipes_work_with_helm_3() {
    follow_all(&Arc::new(Cluster::start()), Helm::V3);
}

#[test]
fn the_recipes_work_with_helm_4() {
    follow_all(&Arc::new(Cluster::start()), Helm::V4);
}

#[test]
fn the_recipes_work_beside_a_webhook_that_denies_takeovers() {
    let cluster = Arc::new(Cluster::start());
    let _titledeed = cluster.titledeed(json!({"onTakeover": "deny"}));
    follow_all(&cluster, Helm::V4);
}

#[test]
fn the_recipe_for_a_stale_crd_keeps_the_new_field() {
    let at = &place(&Arc::new(Cluster::start()), Helm::V3, "ui");
    let next = crds::widget(at, "v1", "a", json!({"colour": "red"}));
    crds::install(at, &crds::widgets(at, &["size"]), &[crds::widget(at, "v1", "a", json!({"size": "1"}))]);
    crds::chart(at, &[crds::widgets(at, &["size", "colour"])], std::slice::from_ref(&next));
    follow(at, "A chart needs", &[0, 0]);
    assert_eq!(at.get(&next).ok()["spec"], next["spec"]);
}

#[test]
fn the_recipe_for_an_immutable_field_keeps_the_pod() {
    let running = WithControllers::start();
    let at = &place(&running.cluster, Helm::V4, "ui");
    at.deploy("web", &[deployment("", "web", "one")]);
    recreate::wait_for_pods(at, 1);
    let pod = recreate::pods_and_claims(at).remove(0);
    at.chart("chart", &[deployment("", "web", "two")]);
    fails_as_quoted(at, "\"field is");
    follow(at, "\"field is", &[0, 0]);
    assert!(recreate::pods_and_claims(at).contains(&pod));
}

#[test]
fn the_recipes_for_the_webhook_refuse_an_issuer_and_disable_a_wait() {
    let cluster = Arc::new(Cluster::start());
    let _titledeed = cluster.titledeed(json!({}));
    let at = Place::new(&cluster, Helm::V4, "ui");
    let labels = json!({"apps.cozystack.io/application.kind": "VMInstance"});
    let machine = at.create(&merged(helm_release("ui", "vm"), json!({"metadata": {"labels": labels}}))).ok();
    for heading in ["Keep charts", "Stop Flux"] {
        at.create(&parse_yaml(&block(heading, "yaml"))[0]).ok();
    }

    eventually("Flux no longer waits", || at.get(&machine).ok()["spec"]["upgrade"]["disableWait"] == true);
    at.chart("chart", &[cluster_issuer("corp-ca")]);
    at.sh("helm install web ./chart").fails_with("run by the PKI team");
    find(&render(&parse_yaml(&block("Scrape", "yaml"))[0]), "ServiceMonitor");
}

#[test]
fn both_migrations_keep_their_objects() {
    for (tool, helm) in Tool::BOTH.into_iter().zip(Helm::BOTH) {
        let at = place(&Arc::new(Cluster::start()), helm, "ui");
        let (git, settings) = (at.git_ops(tool, "apps"), data("ui", "settings", "from the chart"));
        at.deploy("web", std::slice::from_ref(&settings));
        at.age("ui/web");
        let uid = at.uid(&settings);

        git.deploy(&[&data("ui", "settings", "from Git")]);
        follow(&at, "Moving from Helm", &[0, 0]);
        assert_eq!((at.uid(&settings), at.owner_of(&settings)), (uid.clone(), String::new()));

        follow(&at, "Moving from a Kustomization", &[0, 0]);
        assert!(git.prune(&settings).is_none());
        assert_eq!((at.uid(&settings), at.owner_of(&settings)), (uid, "web".into()));
    }
}

/// Only the plugin is installed, so `titledeed` is not on PATH.
#[test]
fn the_readmes_first_example_runs_as_typed() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let (typed, shown) = readme
        .split("```console\n$ ")
        .nth(1)
        .unwrap()
        .split("\n```")
        .next()
        .unwrap()
        .split_once('\n')
        .unwrap();
    let words = |text: &str| {
        Vec::from_iter(text.split_whitespace().map(|word| word.replace(|c: char| c.is_ascii_digit(), "0")))
            .join(" ")
    };
    for helm in Helm::BOTH {
        let at = place(&Arc::new(Cluster::start_without_crds()), helm, "ui");
        let typing = |line: &str| {
            exits(
                &at.sh(&format!(
                    "echo y | PATH=$PWD/bin:/usr/bin:/bin script -qefc 'stty cols 200; {line}' /dev/null"
                )),
                0,
            )
        };
        at.chart("chart", &[data("", "settings", "new")]);
        at.sh("kubectl create configmap settings && kubectl config set-context test --namespace default")
            .ok();

        let said = typing(typed);

        for line in shown.lines().filter(|line| !line.contains("[y/N]")) {
            assert!(words(&said).contains(&words(line)), "it does not say {line:?}:\n{said}");
        }
        typing(said.split("To reverse this: ").nth(1).unwrap().lines().next().unwrap().trim());
        assert_eq!(at.owner_of(&config_map("ui", "settings")), "");
        typing(typed);
        typing(&typed.replace(" titledeed", "").replace(" --fix", ""));
    }
}

#[test]
fn under_kubectls_name_it_is_a_kubectl_plugin_and_its_advice_says_so() {
    let at = Place::shared(Helm::V4, "kubectl-plugin");
    at.sh(&format!("ln -s {} bin/kubectl-titledeed", env!("CARGO_BIN_EXE_titledeed"))).ok();
    at.deploy("web", &[config_map("", "a")]);
    at.replace(&config_map(&at.ns, "a")).ok();

    let report = at.report("kubectl titledeed audit -n kubectl-plugin", 1);

    let fix = report["findings"][0]["fix"].as_str().unwrap();
    assert!(fix.starts_with("kubectl titledeed adopt configmap/a"), "{fix}");
    at.sh(&format!("{fix} --yes")).ok();
    assert_eq!(at.owner_of(&config_map(&at.ns, "a")), "web");
}
