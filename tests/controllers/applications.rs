//! Commits to a real Git repository under Argo CD: `check --base` foretells each loss and no other, and its
//! advice loses nothing.

use crate::{commits::*, harness::*};

const SPARE: &str = "`argocd.argoproj.io/sync-options: Prune=false,Delete=false`";
const SETTLE: &str = "`argocd.argoproj.io/compare-options: IgnoreExtraneous`";
const DETACH: &str = "removes the finalizer of";

/// An Application of the chart `objects`.
#[derive(Clone)]
struct App {
    name: &'static str,
    objects: Vec<Value>,
    /// Merge patches for the usual definition.
    patches: Vec<Value>,
}

impl App {
    fn with(&self, patch: Value) -> Self {
        Self { patches: [self.patches.clone(), vec![patch]].concat(), ..self.clone() }
    }
}

struct Case {
    start: Vec<App>,
    harmful: Vec<App>,
    /// What the finding says.
    phrases: Vec<String>,
    safe: [Vec<App>; 2],
    /// The setting without which the harmful commit deletes nothing.
    defusing: Value,
}

const CASES: [&str; 7] = ["rename", "pinned-rename", "release-name", "namespace", "values", "hook", "move"];

/// The claim of the Application `db`, whose name has the release's name in it, as in most charts.
fn data(ns: &str) -> Value {
    merged(claim(ns), json!({"metadata": {"name": format!("{ns}-db")}}))
}

fn case(name: &str, ns: &str) -> Case {
    let template = merged(claim(""), json!({"metadata": {"name": "{{ .Release.Name }}"}}));
    let spared = marked(&template, "argocd.argoproj.io/sync-options", "Prune=false,Delete=false");
    let spared = marked(&spared, "argocd.argoproj.io/compare-options", "IgnoreExtraneous");
    let app = |name, objects: &[&Value]| {
        let objects = objects.iter().copied().cloned().chain([config_map("", "{{ .Release.Name }}")]);
        App { name, objects: objects.collect(), patches: Vec::new() }
    };
    let release = |name: &str| json!({"spec": {"source": {"helm": {"releaseName": format!("{ns}-{name}")}}}});
    let (db, sparing, pin) =
        (app("db", &[&template]), app("db", &[&spared]), format!("releaseName: {ns}-db"));
    let pruned = |harmful: Vec<App>, phrases: &[&str]| Case {
        start: vec![db.clone()],
        safe: [vec![sparing.clone()], harmful.clone()],
        harmful,
        phrases: phrases.iter().map(|&it| it.into()).collect(),
        defusing: json!({"spec": {"syncPolicy": {"automated": {"prune": null}}}}),
    };
    match name {
        "rename" | "pinned-rename" => {
            // The later wave settles the race between the two Applications for the worse.
            let wave = json!({"metadata": {"annotations": {"argocd.argoproj.io/sync-wave": "1"}}});
            let (store, detached) =
                (app("store", &[&template]).with(wave), json!({"metadata": {"finalizers": null}}));
            let pinned = store.with(release("db"));
            // A commit that pins the release's name already is not told to.
            let harmful = match name {
                "rename" => pruned(vec![store], &[DETACH, &pin]),
                _ => pruned(vec![pinned.clone()], &[DETACH, "now deploys it"]),
            };
            Case { safe: [vec![db.with(detached.clone())], vec![pinned]], defusing: detached, ..harmful }
        }
        "release-name" => Case {
            safe: [(); 2].map(|()| vec![db.with(release("db"))]),
            ..pruned(vec![db.with(release("store"))], &["changes its releaseName", &pin])
        },
        "namespace" => {
            let moved = db.with(json!({"spec": {"destination": {"namespace": "other"}}}));
            pruned(vec![moved], &[&format!("keep `destination.namespace: {ns}`"), SPARE, SETTLE])
        }
        "values" => pruned(vec![app("db", &[])], &["prunes. That deletes", SPARE, SETTLE]),
        "hook" => {
            let hook = marked(&template, "helm.sh/hook", "test");
            pruned(vec![app("db", &[&hook])], &["prunes. That deletes", SPARE, SETTLE])
        }
        "move" => {
            let (web, moved) = (app("web", &[]), vec![app("db", &[]), app("web", &[&data(ns)])]);
            Case {
                start: vec![db.clone(), web.clone()],
                safe: [vec![sparing.clone(), web], moved.clone()],
                ..pruned(moved, &["now deploys it", SPARE])
            }
        }
        _ => panic!("no case {name}"),
    }
}

/// Writes the Applications of a namespace, each with `more` merged in and with its values in a file.
fn write(argo: &Argo, ns: &str, apps: &[App], more: &Value) {
    let definition = |app: &App| {
        let name = format!("{ns}-{}", app.name);
        argo.git.file(&format!("values/{name}.yaml"), &[json!({"objects": app.objects})]);
        let values = json!({"spec": {"source": {"helm": {"valueFiles": [format!("/values/{name}.yaml")]}}}});
        let usual = merged(argo.application(&name, ns, "charts/objects"), values);
        app.with(more.clone()).patches.into_iter().fold(usual, merged)
    };
    argo.git.file(&format!("argo/{ns}.yaml"), &apps.iter().map(definition).collect::<Vec<_>>());
}

#[test]
fn each_foretold_loss_happens_and_the_advised_commits_lose_nothing() {
    isolated(|| {
        let (argo, usual) = (Argo::start(), json!({}));
        let template = "{{- range .Values.objects }}\n---\n{{ tpl (toYaml .) $ }}\n{{- end }}\n";
        argo.git.text("charts/objects/templates/objects.yaml", template);
        let [harm, defused, safe] = ["harm", "defused", "safe"]
            .map(|side| CASES.map(|name| (format!("{side}-{name}"), case(name, &format!("{side}-{name}")))));
        argo.namespace("other");
        harm.iter().chain(&defused).chain(&safe).for_each(|(ns, _)| argo.namespace(ns));
        harm.iter().chain(&safe).for_each(|(ns, case)| write(&argo, ns, &case.start, &usual));
        defused.iter().for_each(|(ns, case)| write(&argo, ns, &case.start, &case.defusing));
        argo.merge();
        let uid = |(ns, _): &(String, Case)| identity(&argo, &data(ns));
        let kept = || defused.iter().chain(&safe).map(|it| uid(it).expect(&it.0)).collect::<Vec<_>>();
        let (doomed, before) = (harm.each_ref().map(|it| uid(it).unwrap()), kept());

        harm.iter().for_each(|(ns, case)| write(&argo, ns, &case.harmful, &usual));
        defused.iter().for_each(|(ns, case)| write(&argo, ns, &case.harmful, &case.defusing));
        safe.iter().for_each(|(ns, case)| write(&argo, ns, &case.safe[0], &usual));
        let losses = argo.git.losses();
        assert_eq!(losses.len(), harm.len(), "{losses:#?}");
        for (ns, case) in &harm {
            let mut messages = losses.iter().map(|it| it["message"].as_str().unwrap());
            let message = messages.find(|it| it.contains(&format!("PersistentVolumeClaim {ns}/"))).expect(ns);
            assert!(case.phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
        }
        argo.merge();
        for ((ns, _), uid) in harm.iter().zip(doomed) {
            until(&argo, &data(ns), "is deleted", |it| it["metadata"]["uid"] != uid);
        }

        safe.iter().for_each(|(ns, case)| write(&argo, ns, &case.safe[1], &usual));
        assert_eq!(argo.git.losses(), [Value::Null; 0]);
        argo.merge();
        assert_eq!(kept(), before);
    });
}
