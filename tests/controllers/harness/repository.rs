//! A Helm repository on loopback, with two charts: `objects`, which renders the list of that name in its
//! values, and `titledeed`.

use std::{fs, path::PathBuf, process::Command};

use crate::support::*;

const OBJECTS_TEMPLATE: &str = "{{- range .Values.objects }}\n---\n{{ toYaml . }}\n{{- end }}\n";

/// With no kube-proxy, a cluster IP leads nowhere that is ours. This keeps the Service's DNS name.
const LOOPBACK_SERVICE: &str = "apiVersion: v1
kind: Service
metadata: {name: titledeed}
spec: {type: ExternalName, externalName: localhost}
";

pub fn serve(cluster: &Cluster) -> FileServer {
    let folder = cluster.folder().join("repository");
    let (server, charts) =
        (FileServer::start(folder.clone()), [objects_chart(cluster), loopback_chart(cluster)]);
    run(cluster.command("helm4").arg("package").args(charts).arg("--destination").arg(&folder)).ok();
    run(cluster.command("helm4").args(["repo", "index", "--url", &server.url()]).arg(&folder)).ok();
    server
}

/// A copy of titledeed's chart in which only the Service differs.
pub fn loopback_chart(cluster: &Cluster) -> PathBuf {
    let chart = cluster.folder().join("titledeed-chart");
    if !chart.exists() {
        run(Command::new("cp").arg("-R").arg(repository().join("deploy/chart")).arg(&chart)).ok();
        fs::write(chart.join("templates/service.yaml"), LOOPBACK_SERVICE).unwrap();
    }
    chart
}

fn objects_chart(cluster: &Cluster) -> PathBuf {
    let chart = cluster.folder().join("objects-chart");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "apiVersion: v2\nname: objects\nversion: 1.0.0\n").unwrap();
    fs::write(chart.join("templates/objects.yaml"), OBJECTS_TEMPLATE).unwrap();
    chart
}
