//! What connects Helm to a cluster connects titledeed to it too, and in the same namespace.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::{common::*, support::*};

/// A ConfigMap and a release named `web` in each of these, so that an answer tells which namespace was used.
const NAMESPACES: [&str; 4] = ["default", "of-account", "of-variable", "of-context"];

fn with_releases() -> Cluster {
    let cluster = Cluster::start_without_crds();
    for namespace in NAMESPACES {
        cluster.namespace(namespace);
        deploy(&cluster, Helm::V4, &format!("{namespace}/web"), &[config_map(namespace, "settings")]).ok();
    }
    cluster
}

/// Runs Helm and titledeed through `start`, and checks that both work in `namespace`.
#[track_caller]
fn both_work_in(namespace: &str, start: impl Fn(&str) -> Command) {
    let status = run(start("helm4").args(["status", "web"])).ok();
    assert!(status.contains(&format!("NAMESPACE: {namespace}\n")), "{status}");
    says(&run(start("titledeed").args(["explain", "configmap/settings"])), 0, &[&format!("{namespace}/web")]);
}

fn kubeconfig(cluster: &Cluster, name: &str, user: Value, context: Value) -> String {
    let admins: Value = fs::read_to_string(cluster.kubeconfig()).unwrap().parse().unwrap();
    let context = merged(json!({"cluster": "test", "user": "test"}), context);
    let own = json!({"users": [{"name": "test", "user": user}], "contexts": [{"name": "test", "context": context}]});
    write(cluster.folder(), name, merged(admins, own).to_string())
}

/// The paths of an administrator's certificate of X.509 version 1, and of its key.
fn version_1_certificate(cluster: &Cluster) -> [String; 2] {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use rcgen::{KeyPair, PublicKeyData, SigningKey};
    use x509_parser::pem::parse_x509_pem;

    // Today's libraries make only version 3, so this spells out the DER.
    fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
        let body = parts.concat();
        let length = match u16::try_from(body.len()).unwrap().to_be_bytes() {
            [0, short @ ..0x80] => vec![short],
            [0, long] => vec![0x81, long],
            [high, low] => vec![0x82, high, low],
        };
        [vec![tag], length, body].concat()
    }
    let sequence = |parts: &[&[u8]]| der(0x30, parts);
    let attribute =
        |id, text: &str| der(0x31, &[&sequence(&[&[6, 3, 0x55, 4, id], &der(0x0c, &[text.as_bytes()])])]);
    let ecdsa_with_sha384 = sequence(&[&[6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 3]]);
    let key = KeyPair::generate().unwrap();
    let authority = parse_x509_pem(cluster.authority.pem().as_bytes()).unwrap().1;
    let signed = sequence(&[
        &[2, 1, 1],
        &ecdsa_with_sha384,
        authority.parse_x509().unwrap().subject().as_raw(),
        &sequence(&[&der(0x17, &[b"200101000000Z"]), &der(0x17, &[b"491231000000Z"])]),
        &sequence(&[&attribute(10, "system:masters"), &attribute(3, "old")]),
        &key.subject_public_key_info(),
    ]);
    let signature = KeyPair::from_pem(&cluster.authority.key_pem()).unwrap().sign(&signed).unwrap();
    let certificate =
        BASE64_STANDARD.encode(sequence(&[&signed, &ecdsa_with_sha384, &der(3, &[&[0], &signature])]));
    let pem = format!("-----BEGIN CERTIFICATE-----\n{certificate}\n-----END CERTIFICATE-----\n");
    [write(cluster.folder(), "old.crt", pem), write(cluster.folder(), "old.key", key.serialize_pem())]
}

#[test]
fn odd_kubeconfigs_and_a_pods_namespace_are_read_as_helm_reads_them() {
    let cluster = with_releases();
    let file = |name: &str, text: &str| write(cluster.folder(), name, text);
    let plugin = |status: Value| {
        let version = "client.authentication.k8s.io/v1";
        let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        json!({"apiVersion": version, "interactiveMode": "Never", "command": "printf", "args": ["%s", answer.to_string()]})
    };
    let [certificate, key] = version_1_certificate(&cluster);
    let [certificate_pem, key_pem] = [&certificate, &key].map(|path| fs::read_to_string(path).unwrap());
    let users = [
        json!({"tokenFile": file("with-newline", &format!("{ADMIN_TOKEN}\n"))}),
        json!({"token": "stale", "tokenFile": file("current", ADMIN_TOKEN)}),
        json!({"token": ADMIN_TOKEN, "client-certificate-data": "", "client-key-data": "", "client-key": ""}),
        json!({"token": "", "exec": plugin(json!({"token": ADMIN_TOKEN}))}),
        json!({"client-certificate": certificate, "client-key": key}),
        json!({"exec": plugin(json!({"clientCertificateData": certificate_pem, "clientKeyData": key_pem}))}),
    ];
    let mut lists: Vec<_> = (users.into_iter().enumerate())
        .map(|(n, user)| kubeconfig(&cluster, &format!("user{n}"), user, json!({})))
        .collect();
    let no_context = file("no-context", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\n");
    lists.push(format!("{no_context}:{}", cluster.kubeconfig().display()));
    for list in &lists {
        println!("KUBECONFIG={list}");
        both_work_in("default", |program| {
            let mut command = cluster.command(program);
            command.env("KUBECONFIG", list).env("POD_NAMESPACE", "of-variable");
            command
        });
    }

    // A mount namespace of the test's own holds the files of a pod's service account.
    file("account/token", ADMIN_TOKEN);
    file("account/namespace", "of-account");
    file("account/ca.crt", &cluster.authority.pem());
    let mount = "mount -t tmpfs none /var/run && mkdir -p /var/run/secrets/kubernetes.io && \
                 cp -R account /var/run/secrets/kubernetes.io/serviceaccount && exec \"$@\"";
    let admins = cluster.kubeconfig().display().to_string();
    let named =
        kubeconfig(&cluster, "named", json!({"token": ADMIN_TOKEN}), json!({"namespace": "of-context"}));
    for (kubeconfig, variable, namespace) in [
        ("absent", "", "of-account"),
        ("absent", "of-variable", "of-variable"),
        (&admins, "", "of-account"),
        (&admins, "of-variable", "of-variable"),
        (&named, "of-variable", "of-context"),
    ] {
        both_work_in(namespace, |program| {
            let mut pod = with_path(cluster.command("unshare"));
            pod.args(["--mount", "--map-root-user", "sh", "-c", mount, "sh", program])
                .current_dir(cluster.folder());
            pod.env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
                .env("KUBERNETES_SERVICE_PORT", cluster.url.rsplit(':').next().unwrap());
            pod.env("KUBECONFIG", kubeconfig).env("POD_NAMESPACE", variable);
            pod
        });
    }
}
