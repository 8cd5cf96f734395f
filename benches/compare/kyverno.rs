//! Kyverno's admission controller making the same Preserve repair, in the same cluster.
//!
//! It runs if `kyverno` is on PATH. That must be the controller, not the command-line tool of the same name.

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    Effort,
    measure::{cpu_millis, ratio_row, turns},
    reviews::RELEASE,
    support::*,
    writes::{bare, prepare, put},
};

/// Names a folder with Kyverno's CRDs as YAML files, at any depth.
const CRDS: &str = "KYVERNO_CRDS";
/// Who repairs the writes in a namespace is also its name. Kyverno leaves its own namespace alone.
const NAMESPACES: [&str; 3] = ["by-titledeed", "by-kyverno", "by-nobody"];
const BLOCK: usize = 100;

fn crds_in(path: &Path) -> Vec<Value> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| crds_in(&entry.unwrap().path())).collect(),
        // kubectl has no budget for the size of a document, and these are large.
        Err(_) => {
            let mut convert = command("kubectl");
            convert.args(["label", "--local", "-o", "json", "peer=kyverno", "-f"]).arg(path);
            let output = crate::support::run(&mut convert);
            output.ok();
            vec![output.stdout.parse().unwrap()]
        }
    }
}

/// Every listener is on loopback, and `--serverIP` makes it register a URL there in place of a Service.
fn start(cluster: &Cluster) -> Process {
    let folder =
        env::var_os(CRDS).unwrap_or_else(|| panic!("kyverno is on PATH, so {CRDS} must name its CRDs"));
    let mut crds = crds_in(&PathBuf::from(folder));
    // Installing a CRD waits for its first version, so that must be one that is served.
    for crd in &mut crds {
        crd["spec"]["versions"].as_array_mut().unwrap().sort_by_key(|version| version["served"] != true);
    }
    cluster.install_crds(&crds);
    cluster.namespace("kyverno");
    for name in ["kyverno", "kyverno-metrics"] {
        cluster.create(&config_map("kyverno", name)).ok();
    }
    let (mut kyverno, port) = (cluster.command("kyverno"), free_port());
    kyverno.arg("--kubeconfig").arg(cluster.kubeconfig());
    kyverno.args([format!("--serverIP=127.0.0.1:{port}"), format!("--webhookServerPort={port}")]);
    kyverno.arg(format!("--metricsPort={}", free_port())).args([
        "--webhookServerHost=127.0.0.1",
        "--metricsHost=127.0.0.1",
        "--controllerRuntimeMetricsAddress=0",
        "--caSecretName=ca",
        "--tlsSecretName=tls",
        "--backgroundServiceAccountName=system:serviceaccount:kyverno:background",
        "--reportsServiceAccountName=system:serviceaccount:kyverno:reports",
        "--omitEvents=PolicyApplied,PolicySkipped",
        // Its chart turns these on. They would cost it a write for each repair.
        "--admissionReports=false",
    ]);
    for (name, value) in [
        ("KYVERNO_NAMESPACE", "kyverno"),
        ("KYVERNO_SERVICEACCOUNT_NAME", "kyverno"),
        ("KYVERNO_DEPLOYMENT", "kyverno"),
        ("KYVERNO_POD_NAME", "kyverno"),
        ("INIT_CONFIG", "kyverno"),
        ("METRICS_CONFIG", "kyverno-metrics"),
    ] {
        kyverno.env(name, value);
    }
    Process::spawn(kyverno, 30)
}

pub fn run(effort: Effort) {
    let cluster = &Cluster::start_for_measuring();
    prepare(cluster, &NAMESPACES);
    let (mut kyverno, titledeed) = (start(cluster), cluster.titledeed(json!({})));
    let policy = parse_yaml(include_str!("policy.yaml")).remove(0);
    within(Duration::from_secs(120), "Kyverno takes the policy and repairs", || {
        kyverno.assert_running();
        let stored = cluster.exists(&policy) || cluster.create(&policy).succeeded();
        stored && owner(&cluster.dry_run().replace(&bare(NAMESPACES[1], 0)).body).is_some()
    });

    // For each webhook, the CPU of its repaired writes and of unrepaired ones. What it spends at rest cancels out.
    let (webhooks, rounds, mut totals) = ([titledeed.id(), kyverno.id()], effort.count(30), [[0.0; 2]; 2]);
    for turn in (0..rounds).flat_map(turns::<4>) {
        let (n, is_repaired) = (turn % 2, turn < 2);
        let namespace = NAMESPACES[if is_repaired { n } else { 2 }];
        totals[n][usize::from(is_repaired)] += cpu_millis(&[cluster.apiserver_id(), webhooks[n]], || {
            for serial in 1..=BLOCK {
                let (stored, _) = put(cluster, &bare(namespace, serial));
                assert_eq!(owner(&stored).as_deref(), is_repaired.then_some(RELEASE));
            }
        });
    }
    let [ours, theirs] =
        totals.map(|[unrepaired, repaired]| (repaired - unrepaired) / (rounds * BLOCK) as f64);
    ratio_row(
        "The CPU that a repair adds, in the API server and the webhook together",
        &format!("{ours:.2} ms against Kyverno's {theirs:.2}"),
        ours / theirs,
    );
}
