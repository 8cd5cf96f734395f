//! Turns a kubeconfig and Helm's overrides into a client's settings, by the rules of kubectl and Helm.
//!
//! kube reads the files and runs the credential plugins. Its last step, `Config::from_custom_kubeconfig`, is not
//! used: behind a proxy it fails on `NO_PROXY=example.com,`, which Helm accepts, and nothing turns that off.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use kube::config::{AuthInfo, Cluster, Config, ExecAuthCluster, Kubeconfig};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use secrecy::ExposeSecret;

use super::proxy;
use crate::cluster::api::forget_tokens;

/// What Helm's `--kube-*` flags put in place of the kubeconfig's settings. It holds a token, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Overrides {
    pub api_server: Option<String>,
    pub token: Option<String>,
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
    pub ca_file: Option<PathBuf>,
    pub insecure_skip_tls_verify: bool,
    pub tls_server_name: Option<String>,
}

pub fn resolve(file: Kubeconfig, context: Option<&str>, overrides: &Overrides) -> anyhow::Result<Config> {
    let context = match context.or(non_empty(&file.current_context)) {
        Some(name) => {
            let entry = file.contexts.into_iter().find(|entry| entry.name == name);
            let context = entry.and_then(|entry| entry.context);
            context.with_context(|| format!("the kubeconfig has no such context: {name}"))?
        }
        None if non_empty(&overrides.api_server).is_some() => Default::default(),
        None => anyhow::bail!("the kubeconfig has no current context"),
    };
    let cluster_entry = file.clusters.into_iter().find(|entry| entry.name == context.cluster);
    let cluster = cluster_entry.and_then(|entry| entry.cluster).unwrap_or_default();
    let user_entry = file.auth_infos.into_iter().find(|entry| Some(&entry.name) == context.user.as_ref());
    let user = user_entry.and_then(|entry| entry.auth_info).unwrap_or_default();
    client_config(cluster, user, non_empty(&context.namespace), overrides)
        .with_context(|| format!("cluster {}", context.cluster))
}

/// The settings of a client that uses the pod's service account.
pub fn in_pod(overrides: &Overrides) -> anyhow::Result<Config> {
    let pod = Config::incluster().context("cannot use the pod's service account")?;
    let certificate_authority = pod.root_cert_file.map(|path| path.display().to_string());
    let cluster =
        Cluster { server: Some(pod.cluster_url.to_string()), certificate_authority, ..Default::default() };
    client_config(cluster, pod.auth_info, None, overrides)
}

fn client_config(
    mut cluster: Cluster,
    mut user: AuthInfo,
    namespace: Option<&str>,
    overrides: &Overrides,
) -> anyhow::Result<Config> {
    override_cluster(&mut cluster, overrides);
    override_user(&mut user, overrides)?;
    choose_credentials(&mut user)?;
    let loaded = ExecAuthCluster::try_from(&cluster)?;
    let root_cert = loaded.certificate_authority_data.as_deref().map(certificates).transpose()?;
    if let Some(exec) = &mut user.exec {
        exec.cluster = Some(loaded);
    }

    let server = non_empty(&cluster.server).context("the kubeconfig has no server for it")?;
    let is_insecure = cluster.insecure_skip_tls_verify == Some(true);
    let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
    let scheme = if root_cert.is_some() || is_insecure || has_certificate { "https" } else { "http" };
    let url = if server.contains("://") { server.into() } else { format!("{scheme}://{server}") };
    let mut config = Config::new(url.parse().context("the API server's address is not a URL")?);
    config.proxy_url =
        proxy::choose(&config.cluster_url, non_empty(&cluster.proxy_url), |name| std::env::var(name).ok())?;
    config.default_namespace = namespace.map(Into::into).or_else(pod_namespace).unwrap_or("default".into());
    config.root_cert = root_cert;
    config.accept_invalid_certs = is_insecure;
    config.disable_compression = cluster.disable_compression == Some(true);
    config.tls_server_name = non_empty(&cluster.tls_server_name).map(Into::into);
    let is_overridden = overrides.api_server.is_some() || overrides.token.is_some();
    if is_overridden && config.cluster_url.scheme_str() != Some("https") {
        // Helm sends no token without TLS. We send one only if the kubeconfig itself pairs the token with an HTTP
        // server.
        forget_tokens(&mut user);
    }
    config.auth_info = user;
    Ok(config)
}

/// The namespace that Helm uses when it runs in a pod and the context names none.
fn pod_namespace() -> Option<String> {
    let from_account = Config::incluster().ok()?.default_namespace;
    let from_variable = std::env::var("POD_NAMESPACE").ok();
    Some(non_empty(&from_variable).unwrap_or(from_account.trim()).into())
}

/// kubectl treats an empty setting as unset.
fn non_empty(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|text| !text.is_empty())
}

fn override_cluster(cluster: &mut Cluster, overrides: &Overrides) {
    if let Some(server) = non_empty(&overrides.api_server) {
        // The kubeconfig's TLS name belongs to the kubeconfig's server.
        cluster.tls_server_name = None;
        cluster.server = Some(server.into());
    }
    if let Some(name) = non_empty(&overrides.tls_server_name) {
        cluster.tls_server_name = Some(name.into());
    }
    // Either flag replaces all of the kubeconfig's settings for verifying the server.
    if overrides.insecure_skip_tls_verify || overrides.ca_file.is_some() {
        cluster.insecure_skip_tls_verify = Some(overrides.insecure_skip_tls_verify);
        cluster.certificate_authority = overrides.ca_file.as_ref().map(|path| path.display().to_string());
        cluster.certificate_authority_data = None;
    }
    cluster.certificate_authority_data =
        non_empty(&cluster.certificate_authority_data).map(|data| data.split_whitespace().collect());
    cluster.certificate_authority.take_if(|path| was_empty_path(path));
}

/// kube puts the kubeconfig's folder before each path, so an empty path ends in a separator.
fn was_empty_path(path: &str) -> bool {
    path.is_empty() || path.ends_with(std::path::is_separator)
}

fn override_user(user: &mut AuthInfo, overrides: &Overrides) -> anyhow::Result<()> {
    if let Some(token) = non_empty(&overrides.token) {
        forget_tokens(user);
        user.token = Some(token.into());
    }
    if let Some(name) = non_empty(&overrides.as_user) {
        user.impersonate = Some(name.into());
    }
    if !overrides.as_groups.is_empty() {
        ensure!(user.impersonate.is_some(), "--kube-as-group needs --kube-as-user");
        user.impersonate_groups = Some(overrides.as_groups.clone());
    }
    Ok(())
}

/// Keeps only the credentials that Helm would use. Empty ones are dropped, and `tokenFile` wins over `token`.
fn choose_credentials(user: &mut AuthInfo) -> anyhow::Result<()> {
    for secret in [&mut user.token, &mut user.password, &mut user.client_key_data] {
        secret.take_if(|secret| secret.expose_secret().is_empty());
    }
    for path in [&mut user.token_file, &mut user.client_certificate, &mut user.client_key] {
        path.take_if(|path| was_empty_path(path));
    }
    user.client_certificate_data.take_if(|data| data.is_empty());
    if let Some(token) = user.token_file.as_ref().and_then(|path| std::fs::read_to_string(path).ok()) {
        // kube rereads a token file that is rotated, but would send a newline at its end. So only a file with
        // such white space is replaced by its trimmed content.
        let has_white_space = token.trim() != token;
        user.token = if has_white_space { Some(token.trim().into()) } else { None };
    }
    let is_sendable =
        user.token.as_ref().is_none_or(|token| http::HeaderValue::from_str(token.expose_secret()).is_ok());
    ensure!(is_sendable, "the token holds a character that cannot be sent");
    Ok(())
}

fn certificates(pem: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let certificates = parsed.unwrap_or_default();
    ensure!(!certificates.is_empty(), "the certificate authority is not a PEM certificate");
    Ok(certificates.iter().map(|der| der.to_vec()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "current-context: c\ncontexts: [{name: c, context: {cluster: c, user: u, namespace: ui}}]\n\
        clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1', tls-server-name: old, insecure-skip-tls-verify: true}}]\n\
        users: [{name: u, user: {exec: {command: login}}}]";

    fn with(overrides: Overrides) -> anyhow::Result<Config> {
        resolve(Kubeconfig::from_yaml(FILE).unwrap(), None, &overrides)
    }

    fn server(url: &str) -> Overrides {
        Overrides { api_server: Some(url.into()), token: Some("hunter2".into()), ..Default::default() }
    }

    #[test]
    fn another_server_keeps_the_namespace_and_drops_the_tls_name() {
        let config = with(server("127.0.0.1:2")).unwrap();
        assert_eq!(config.cluster_url, "https://127.0.0.1:2");
        assert_eq!((config.default_namespace.as_str(), config.tls_server_name), ("ui", None));
    }

    #[test]
    fn a_token_replaces_the_credential_plugin() {
        let user = with(server("https://127.0.0.1:2")).unwrap().auth_info;
        assert!(user.token.is_some() && user.exec.is_none());
    }

    #[test]
    fn a_server_and_a_token_need_no_kubeconfig() {
        let config = resolve(Kubeconfig::default(), None, &server("https://127.0.0.1:2")).unwrap();
        assert_eq!(config.cluster_url, "https://127.0.0.1:2");
        assert!(config.auth_info.token.is_some());
    }

    #[test]
    fn a_token_is_not_sent_without_tls() {
        assert!(with(server("http://127.0.0.1:2")).unwrap().auth_info.token.is_none());
    }

    #[test]
    fn a_ca_file_turns_verification_back_on() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let made = rcgen::generate_simple_self_signed(["ca".into()]).unwrap();
        std::fs::write(&file, made.cert.pem()).unwrap();
        let config = with(Overrides { ca_file: Some(file.path().into()), ..Default::default() }).unwrap();
        assert_eq!(
            (config.accept_invalid_certs, config.root_cert),
            (false, Some(vec![made.cert.der().to_vec()]))
        );
    }

    #[test]
    fn groups_are_impersonated_only_with_a_user() {
        let groups = Overrides { as_groups: vec!["dev".into()], ..Default::default() };
        assert!(with(groups.clone()).unwrap_err().root_cause().to_string().contains("needs --kube-as-user"));
        let user = with(Overrides { as_user: Some("ci".into()), ..groups }).unwrap().auth_info;
        assert_eq!(
            (user.impersonate, user.impersonate_groups),
            (Some("ci".into()), Some(vec!["dev".into()]))
        );
    }
}
