//! `kill -9` after each write of a command. Running it again must finish the job.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicIsize, Ordering::SeqCst},
    },
    thread,
};

use serde_json::{Value, json};

use crate::{
    common::*,
    crds,
    place::*,
    records::{metadata, releases},
    recreate,
    support::*,
};

/// Stands in front of a `Proxy`. It lets so many writes through, and withholds the answer to the last.
#[derive(Default)]
struct Tripwire {
    writes_left: AtomicIsize,
    tripped: AtomicBool,
}

impl Tripwire {
    fn listen(self: &Arc<Self>, upstream: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, upstream) =
            (format!("http://{}", listener.local_addr().unwrap()), upstream.replace("http://", ""));
        let wire = self.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, wire) = (TcpStream::connect(&upstream).unwrap(), wire.clone());
                thread::spawn(move || wire.relay(&client, &server));
            }
        });
        url
    }

    fn relay(&self, mut client: &TcpStream, mut server: &TcpStream) {
        let is_last = &AtomicBool::new(false);
        let _ = (client.set_nodelay(true), server.set_nodelay(true));
        thread::scope(|scope| {
            scope.spawn(move || {
                let mut answer = vec![0; 1 << 16];
                while let Ok(count @ 1..) = server.read(&mut answer) {
                    if is_last.load(SeqCst) {
                        self.tripped.store(true, SeqCst);
                    } else if client.write_all(&answer[..count]).is_err() {
                        return;
                    }
                }
            });
            let mut requests = BufReader::new(client);
            while let Some(request) = next_request(&mut requests) {
                if is_write(&String::from_utf8_lossy(&request)) {
                    let left = self.writes_left.fetch_sub(1, SeqCst);
                    is_last.store(left == 1, SeqCst);
                    if left < 1 {
                        continue;
                    }
                }
                if server.write_all(&request).is_err() {
                    break;
                }
            }
            let _ = server.shutdown(std::net::Shutdown::Both);
        });
    }
}

/// One whole request, with its body.
fn next_request(client: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        client.read_line(&mut head).ok().filter(|count| *count > 0)?;
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    client.read_exact(&mut body).ok()?;
    Some([head.into_bytes(), body].concat())
}

/// A deletion asks for a dry run in its body, and every other write in its query.
fn is_write(request: &str) -> bool {
    let first_line = request.lines().next().unwrap();
    match first_line.split(' ').next().unwrap() {
        "DELETE" => !request.contains("dryRun"),
        "POST" | "PUT" | "PATCH" => !first_line.contains("dryRun") && !first_line.contains("accessreviews"),
        _ => false,
    }
}

/// Release `old` with two objects, an object with no owner, and the chart `./next` with all three.
struct Stage {
    at: Place,
    wire: Arc<Tripwire>,
    objects: [Value; 3],
    _proxy: Proxy,
}

impl Stage {
    fn new(cluster: &Arc<Cluster>, helm: Helm, namespace: &str) -> Self {
        let (at, proxy, wire) =
            (Place::new(cluster, helm, namespace), Proxy::start(cluster), Arc::<Tripwire>::default());
        let objects = [config_map(namespace, "own"), cluster_role(namespace), config_map(namespace, "bare")];
        at.manager("kubectl").apply(&merged(objects[2].clone(), json!({"data": {"key": "old"}}))).ok();
        at.deploy("old", &objects[..2]);
        at.chart("next", &objects);
        let direct = at.path().join("kubeconfig");
        at.file("wired", fs::read_to_string(&direct).unwrap().replace(&at.url, &wire.listen(&proxy.url)));
        // Helm sends no credentials over plain HTTP.
        at.file("bin/direct", format!("#!/bin/sh\nKUBECONFIG={} exec helm \"$@\"\n", direct.display()));
        at.sh("chmod +x bin/direct").ok();
        Self { at, wire, objects, _proxy: proxy }
    }

    fn command(&self, line: &str, writes: isize) -> std::process::Command {
        self.wire.writes_left.store(writes, SeqCst);
        self.wire.tripped.store(false, SeqCst);
        self.at.command(&format!("KUBECONFIG=wired HELM_BIN=direct exec titledeed {line} --yes"))
    }

    /// Returns how many writes it made.
    fn finish(&self, line: &str) -> isize {
        run(&mut self.command(line, 1000)).ok();
        1000 - self.wire.writes_left.load(SeqCst)
    }

    fn kill_after(&self, line: &str, writes: isize) {
        let mut process = Process::spawn(self.command(line, writes), 30);
        eventually(&format!("write {writes} of `{line}` is made"), || self.wire.tripped.load(SeqCst));
        process.kill();
    }

    /// Whatever does not depend on the time or on the namespace's name.
    fn state(&self) -> String {
        let objects = self.objects.each_ref().map(|object| {
            let mut metadata = metadata(&self.at, object);
            metadata[2] = json!(managers(&json!({"metadata": {"managedFields": metadata[2]}})));
            metadata
        });
        let records =
            releases(&self.at, "old").into_iter().map(|it| json!([it["info"]["status"], it["manifest"]]));
        format!("{:#}", json!([objects, Vec::from_iter(records)])).replace(&self.at.ns, "NS")
    }
}

const FIX: &str = "plan install new ./next --take-from old --fix";
const MOVE: &str = "move --release old --to new";

/// `before` runs whole, ahead of `line`.
fn survives_every_kill(cluster: &Arc<Cluster>, name: &str, before: Option<&str>, line: &str) {
    let stage = |helm, number| {
        let stage = Stage::new(cluster, helm, &format!("kill-{name}-{number}x"));
        before.map(|before| stage.finish(before));
        stage
    };
    for helm in Helm::BOTH {
        let undisturbed = stage(helm, helm.program().to_owned());
        let writes = undisturbed.finish(line);
        assert!(writes >= 4, "`{line}` made {writes} writes");
        for write in 1..=writes {
            let stage = stage(helm, format!("{}-{write}", helm.program()));
            stage.kill_after(line, write);
            stage.finish(line);
            assert_eq!(
                stage.state(),
                undisturbed.state(),
                "{helm:?}, killed after write {write} of {writes}"
            );
        }
    }
}

#[test]
fn fix_finishes_after_a_kill_at_any_write() {
    survives_every_kill(&shared_cluster(), "fix", None, FIX);
}

#[test]
fn a_crd_is_applied_and_taken_back_after_a_kill_at_any_write() {
    const APPLY: &str = "plan upgrade web ./chart --fix";
    let cluster = shared_cluster();
    let stage = |number: isize| {
        let stage = Stage::new(&cluster, Helm::V4, &format!("kill-crd-{number}"));
        let (at, next) = (&stage.at, crds::widget(&stage.at, "v1", "a", json!({"colour": "red"})));
        crds::install(at, &crds::widgets(at, &["size"]), &[]);
        crds::chart(at, &[crds::widgets(at, &["size", "colour"])], &[next]);
        stage
    };
    let state = |stage: &Stage| {
        let crd = stage.at.get(&crds::widgets(&stage.at, &[])).ok();
        json!([crd["spec"]["versions"], managers(&crd)])
    };
    let undisturbed = stage(0);
    let before = state(&undisturbed);
    let writes = undisturbed.finish(APPLY);
    assert_ne!(state(&undisturbed), before);
    for write in 1..=writes {
        let stage = stage(write);
        stage.kill_after(APPLY, write);
        stage.finish(APPLY);
        assert_eq!(state(&stage), state(&undisturbed), "killed after write {write} of {writes}");
        stage.finish("undo");
        assert_eq!(state(&stage), before, "killed after write {write} of {writes}");
    }
}

#[test]
fn recreating_is_finished_or_taken_back_after_a_kill_at_any_write() {
    const RECREATE: &str = "plan upgrade web ./chart --fix";
    let running = shared_with_controllers();
    let stage = |name: String| {
        let stage = Stage::new(&running.cluster, Helm::V4, &format!("kill-recreate-{name}"));
        let chart = |app: &str, value: &str| {
            let set = merged(recreate::database(app), json!({"spec": {"replicas": 1}}));
            [set, recreate::front(app), recreate::frozen_secret(value)]
        };
        stage.at.deploy("web", &chart("one", SECRET_VALUE));
        recreate::wait_for_pods(&stage.at, 1);
        stage.at.chart("chart", &chart("two", "next"));
        stage
    };
    let undisturbed = stage("0".into());
    let before = recreate::state(&undisturbed.at);
    let writes = undisturbed.finish(RECREATE);
    let after = recreate::state(&undisturbed.at);
    assert!(writes >= 8 && before != after, "{writes} writes");
    for write in 1..=writes {
        let stage = stage(write.to_string());
        let ats = |what: &str, expected: &String| {
            let what = format!("{what} ends well after write {write} of {writes}");
            eventually(&what, || recreate::state(&stage.at) == *expected);
        };
        let survivors = recreate::pods_and_claims(&stage.at);
        stage.kill_after(RECREATE, write);
        stage.finish("undo");
        ats("undo", &before);
        stage.kill_after(RECREATE, write);
        let set = object("apps/v1", "StatefulSet", &stage.at.ns, "db");
        eventually("the orphans are let go", || {
            stage.at.get(&set).body["metadata"]["deletionTimestamp"].is_null()
        });
        stage.finish(RECREATE);
        ats("a second run", &after);
        assert_eq!(recreate::pods_and_claims(&stage.at), survivors);
        exits(&stage.at.sh("grep -r aHVudGVyMg XDG_STATE_HOME"), 1);
    }
}

#[test]
fn a_selector_that_only_gains_labels_needs_no_journal_after_a_kill() {
    const RECREATE: &str = "plan upgrade web ./chart --fix";
    let running = shared_with_controllers();
    let stage = Stage::new(&running.cluster, Helm::V3, "kill-unjournaled");
    let at = &stage.at;
    let set = merged(recreate::database("db"), json!({"spec": {"replicas": 1}}));
    at.deploy("web", std::slice::from_ref(&set));
    recreate::wait_for_pods(at, 1);
    let tier = json!({"tier": "back"});
    let spec = json!({"selector": {"matchLabels": tier}, "template": {"metadata": {"labels": tier}}});
    at.chart("chart", &[merged(set, json!({"spec": spec}))]);

    // The pod and the ControllerRevision are labelled, and the third write deletes the set.
    stage.kill_after(RECREATE, 3);

    eventually("the set is gone", || !at.exists(&object("apps/v1", "StatefulSet", &at.ns, "db")));
    at.sh("helm upgrade web ./chart").ok();
    let pod = object("v1", "Pod", &at.ns, "db-0");
    eventually("the pod is adopted", || at.get(&pod).ok()["metadata"]["ownerReferences"].is_array());
}

#[test]
fn move_finishes_after_a_kill_at_any_write() {
    survives_every_kill(&shared_cluster(), "move", None, MOVE);
}

#[test]
fn helm_starts_no_upgrade_while_objects_change_hands_and_undo_ends_that() {
    let stage = Stage::new(&shared_cluster(), Helm::V4, "kill-locked");
    let before = stage.state();
    stage.kill_after(MOVE, 3);
    stage.at.sh("helm upgrade old ./chart").fails_with("another operation");
    stage.finish("undo");
    assert_eq!(stage.state(), before);
    stage.at.sh("helm upgrade old ./chart").ok();
}

#[test]
fn undo_finishes_after_a_kill_at_any_write() {
    survives_every_kill(&shared_cluster(), "undo", Some(MOVE), "undo");
}
