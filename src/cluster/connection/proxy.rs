//! Chooses the proxy for an API server, as kubectl does.

use std::net::IpAddr;

use anyhow::anyhow;
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// `configured` is the kubeconfig's `proxy-url`. It is always used, also for loopback: that is how
/// people reach an API server through an SSH tunnel.
pub fn choose(
    server: &Uri,
    configured: Option<&str>,
    environment: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<Option<Uri>> {
    // The name in capitals wins over the one in lower case.
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()];
        spellings.iter().filter_map(|name| environment(name)).find(|value| !value.is_empty())
    };
    let is_tls = server.scheme_str() == Some("https");
    let (source, proxy) = match configured {
        Some(proxy) => ("the kubeconfig's proxy-url", Some(proxy.to_owned())),
        None if is_loopback(server) || is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) => {
            return Ok(None);
        }
        None if is_tls => ("HTTPS_PROXY", variable("HTTPS_PROXY")),
        None => ("HTTP_PROXY", variable("HTTP_PROXY")),
    };
    let Some(proxy) = proxy else { return Ok(None) };
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // The URL can hold a password, so the error does not quote it.
    url.parse().map(Some).map_err(|_| anyhow!("{source} is not a URL"))
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// Whether the value of `NO_PROXY` covers the server.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("https") { 443 } else { 80 });
    let own_port = format!(":{port}");
    // The matcher knows names, addresses and ranges. kubectl also takes `*.name` and `name:port`.
    let entries: Vec<_> = no_proxy.split(',').map(str::trim).collect();
    let hosts = entries.iter().map(|entry| {
        entry.strip_suffix(&own_port).unwrap_or(entry).trim_start_matches('*').trim_matches(['[', ']'])
    });
    let matcher = Matcher::builder().all("http://proxy").no(hosts.collect::<Vec<_>>().join(",")).build();
    entries.contains(&"*") || matcher.intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(server: &str, configured: Option<&str>, no_proxy: &str) -> bool {
        let environment = |name: &str| match name {
            "https_proxy" => Some("proxy.test:3128".into()),
            "NO_PROXY" => Some(no_proxy.into()),
            _ => None,
        };
        choose(&server.parse().unwrap(), configured, environment).unwrap().is_some()
    }

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        for (no_proxy, server, proxied) in [
            ("other.test,", "https://api.corp.test", true),
            ("corp.test,", "https://api.corp.test", false),
            (" , *.corp.test", "https://api.corp.test", false),
            ("api.corp.test:6443", "https://api.corp.test:6443", false),
            ("api.corp.test:6443", "https://api.corp.test", true),
            ("192.0.2.0/24", "https://192.0.2.7", false),
            ("*", "https://192.0.2.7", false),
        ] {
            assert_eq!(is_proxied(server, None, no_proxy), proxied, "{no_proxy} {server}");
        }
    }

    #[test]
    fn only_the_kubeconfig_can_send_loopback_through_a_proxy() {
        for server in ["https://localhost:6443", "https://127.0.0.2", "https://[::1]:6443"] {
            assert!(!is_proxied(server, None, ""), "{server}");
            assert!(is_proxied(server, Some("socks5://localhost:1080"), "*"), "{server}");
        }
    }
}
