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
    fleet::{self, Fleet},
    measure::{cpu_seconds, peak_mib, percentile, row, turns},
    reviews::RELEASE,
    support::*,
    writes::{bare, prepare, put},
};

/// Names a folder with Kyverno's CRDs as YAML files, at any depth.
const CRDS: &str = "KYVERNO_CRDS";
/// Who repairs the writes in a namespace is also its name. Kyverno leaves its own namespace alone.
const NAMESPACES: [&str; 2] = ["by-titledeed", "by-kyverno"];

pub fn is_on_path() -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join("kyverno").is_file())
}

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

/// Kyverno's MutatingPolicy takes the built-in policy's expressions as they are.
fn preserve() -> Value {
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": NAMESPACES[1]}});
    let spec = json!({"matchConstraints": {"namespaceSelector": selector}});
    let changes =
        json!({"apiVersion": "policies.kyverno.io/v1beta1", "kind": "MutatingPolicy", "spec": spec});
    merged(parse_yaml(include_str!("policy.yaml")).remove(0), changes)
}

pub fn run(effort: Effort, fleet: &Fleet) {
    let cluster = &fleet.cluster;
    prepare(cluster, &NAMESPACES);
    let (mut kyverno, titledeed) = (start(cluster), cluster.titledeed(json!({})));
    within(Duration::from_secs(120), "Kyverno takes the policy and repairs", || {
        kyverno.assert_running();
        let stored = cluster.exists(&preserve()) || cluster.create(&preserve()).succeeded();
        stored && owner(&cluster.dry_run().replace(&bare(NAMESPACES[1], "owned", 0)).body).is_some()
    });
    fleet::wait_for_scan(&titledeed);

    // In blocks, so that what each spends at rest during the other's writes is not charged to its own.
    let (processes, rounds, block) = ([titledeed.id(), kyverno.id()], 10, effort.count(200));
    let (mut latencies, mut cpu) = ([const { Vec::new() }; 2], [0.0; 2]);
    for n in (0..rounds).flat_map(turns::<2>) {
        let before = cpu_seconds(processes[n]);
        for _ in 0..block {
            let (stored, time) = put(cluster, &bare(NAMESPACES[n], "owned", latencies[n].len() + 1));
            assert_eq!(owner(&stored).as_deref(), Some(RELEASE));
            latencies[n].push(time);
        }
        cpu[n] += (cpu_seconds(processes[n]) - before) * 1e6 / (rounds * block) as f64;
    }
    let [[our_p50, their_p50], [our_p99, their_p99]] =
        [50, 99].map(|percent| latencies.each_ref().map(|all| percentile(all, percent)));
    println!(
        "| {} repaired writes beside {} releases, against Kyverno | p50 {our_p50:.2} against {their_p50:.2} ms; \
         p99 {our_p99:.2} against {their_p99:.2} | | |",
        rounds * block,
        fleet.releases
    );
    for (measure, unit, [ours, theirs], target) in
        [("CPU for each of them", "µs", cpu, 0.1), ("Peak memory", "MiB", processes.map(peak_mib), 0.25)]
    {
        row(
            &format!("{measure}, against Kyverno"),
            &format!("{ours:.0} against {theirs:.0} {unit}: {:.2}x", ours / theirs),
            &format!("{target}x"),
            ours <= theirs * target,
        );
    }

    // Later sections use this cluster, and expect no webhook in it.
    drop(kyverno);
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let theirs =
            cluster.list("admissionregistration.k8s.io/v1", kind, "", "webhook.kyverno.io/managed-by");
        theirs.iter().for_each(|configuration| drop(cluster.delete(configuration).ok()));
    }
    titledeed.uninstall();
}
