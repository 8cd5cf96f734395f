//! The format of the certificate Secret, and when its content is due to change.

use std::time::Duration;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use x509_parser::pem::Pem;

use super::{
    CertificatePair,
    issue::{BACKDATE, issue},
};

const FORMAT_ANNOTATION: &str = "titledeed.dev/format";
const FORMAT: &str = "1";
const PEM_END: &str = "-----END CERTIFICATE-----\n";
/// Bounds the bundle when the Secret is deleted again and again.
const MAX_CAS: usize = 4;
/// A certificate that outlasts the wanted lifetime is kept until it is this old. While a rollout changes the
/// lifetime, old and new replicas each replace the other's certificate. Without this pause they would push
/// the CA in use out of the bundle within a second.
const MIN_AGE: Duration = Duration::from_secs(60);

/// The certificate that the server's flags ask for.
pub struct CertificateSpec {
    pub dns_name: String,
    pub lifetime: Duration,
}

impl CertificateSpec {
    /// Whether `pair` can be kept. A certificate is renewed once a third of its lifetime is left.
    fn is_met_by(&self, pair: &CertificatePair, now: i64) -> bool {
        let seconds = |count: i64| Duration::from_secs(count.try_into().unwrap_or(0));
        let left = seconds(pair.not_after - now);
        let age = seconds(now - pair.not_before).saturating_sub(BACKDATE);
        let lasts_too_long = left > self.lifetime && age >= MIN_AGE;
        left > self.lifetime / 3 && !lasts_too_long && pair.dns_names.contains(&self.dns_name)
    }
}

/// What a Secret holds: `tls.crt`, `tls.key`, and in `ca.crt` their CA followed by earlier ones.
pub struct StoredCertificate {
    pub pair: CertificatePair,
    pub bundle: String,
}

fn field<'a>(secret: &'a Secret, key: &str) -> &'a [u8] {
    secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[], |value| &value.0)
}

fn format(secret: &Secret) -> Option<&str> {
    secret.metadata.annotations.as_ref()?.get(FORMAT_ANNOTATION).map(String::as_str)
}

/// The CAs of a bundle that have not expired, each as PEM.
fn unexpired(bundle: &str, now: i64) -> impl Iterator<Item = &str> {
    bundle.split_inclusive(PEM_END).filter(move |block| {
        let pem = Pem::iter_from_buffer(block.as_bytes()).next().and_then(Result::ok);
        pem.is_some_and(|pem| pem.parse_x509().is_ok_and(|ca| ca.validity().not_after.timestamp() > now))
    })
}

pub fn read(secret: &Secret) -> anyhow::Result<StoredCertificate> {
    let pair = CertificatePair::parse(field(secret, "tls.crt"), field(secret, "tls.key"))?;
    let bundle = String::from_utf8_lossy(field(secret, "ca.crt")).into_owned();
    anyhow::ensure!(unexpired(&bundle, 0).next().is_some(), "ca.crt has no certificate");
    Ok(StoredCertificate { pair, bundle })
}

/// Returns the Secret as it should be now, or None if it needs no change. `in_use` is the bundle that replicas may
/// still be serving under. Its CAs are kept if the Secret has been deleted.
pub fn renewed(
    secret: &Secret,
    wanted: &CertificateSpec,
    in_use: &str,
    now: i64,
) -> anyhow::Result<Option<Secret>> {
    let stored = read(secret).ok();
    match format(secret) {
        Some(FORMAT) => {}
        None if field(secret, "tls.key").is_empty() => {}
        None => anyhow::bail!(
            "it holds a key that titledeed did not make; delete it, or mount it and use --tls-cert"
        ),
        // After a rollback, the certificate that the newer release made is served unchanged.
        Some(_) if stored.as_ref().is_some_and(|stored| stored.pair.not_after > now) => return Ok(None),
        Some(newer) => anyhow::bail!(
            "it has format {newer:?}, which only a newer titledeed can renew; delete it to start afresh"
        ),
    }
    let mut next = secret.clone();
    let data = next.data.get_or_insert_default();
    let mut set = |key: &str, value: String| data.insert(key.into(), ByteString(value.into()));
    if let Some(stored) = &stored
        && wanted.is_met_by(&stored.pair, now)
    {
        // The certificate stays, and only the expired CAs leave the bundle.
        let bundle: String = unexpired(&stored.bundle, now).collect();
        if bundle == stored.bundle || bundle.is_empty() {
            return Ok(None);
        }
        set("ca.crt", bundle);
        return Ok(Some(next));
    }
    let issued = issue(vec![wanted.dns_name.clone()], wanted.lifetime)?;
    let earlier = stored.as_ref().map_or(in_use, |stored| &stored.bundle);
    let cas = std::iter::once(issued.ca.as_str()).chain(unexpired(earlier, now));
    set("ca.crt", cas.take(MAX_CAS).collect());
    set("tls.crt", issued.certificate);
    set("tls.key", issued.key);
    next.type_.get_or_insert("kubernetes.io/tls".into());
    next.metadata.annotations.get_or_insert_default().insert(FORMAT_ANNOTATION.into(), FORMAT.into());
    Ok(Some(next))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted(seconds: u64) -> CertificateSpec {
        CertificateSpec { dns_name: "t.t.svc".into(), lifetime: Duration::from_secs(seconds) }
    }

    #[test]
    fn a_shorter_lifetime_replaces_the_certificate_and_keeps_its_ca_trusted() {
        let now = crate::model::clock::now() / 1000;
        let long = renewed(&Secret::default(), &wanted(86400), "", now).unwrap().unwrap();
        let short = read(&renewed(&long, &wanted(3000), "", now + 120).unwrap().unwrap()).unwrap();
        assert!((3000..3060).contains(&(short.pair.not_after - now)));
        assert!(short.bundle.ends_with(&read(&long).unwrap().bundle));
    }

    #[test]
    fn replicas_with_different_lifetimes_do_not_keep_replacing_the_certificate() {
        let now = crate::model::clock::now() / 1000;
        let short = renewed(&Secret::default(), &wanted(3000), "", now).unwrap().unwrap();
        let long = renewed(&short, &wanted(86400), "", now).unwrap().unwrap();
        assert!(renewed(&long, &wanted(3000), "", now + 50).unwrap().is_none());
    }

    #[test]
    fn a_replica_whose_clock_is_behind_keeps_a_new_certificate() {
        let now = crate::model::clock::now() / 1000;
        let secret = renewed(&Secret::default(), &wanted(3000), "", now).unwrap().unwrap();
        assert!(renewed(&secret, &wanted(3000), "", now - 600).unwrap().is_none());
    }

    #[test]
    fn renewal_comes_early_overlaps_and_then_drops_the_expired_ca() {
        let now = crate::model::clock::now() / 1000;
        let first = renewed(&Secret::default(), &wanted(300), "", now).unwrap().unwrap();
        assert!(renewed(&first, &wanted(300), "", now + 190).unwrap().is_none());
        assert!(renewed(&first, &wanted(300), "", now + 210).unwrap().is_some());

        let second = renewed(&first, &wanted(3000), "", now).unwrap().unwrap();
        let old = read(&first).unwrap().bundle;
        let both = read(&second).unwrap().bundle;
        assert!(both.ends_with(&old) && both != old);
        let pruned = renewed(&second, &wanted(3000), "", now + 310).unwrap().unwrap();
        assert_eq!(read(&pruned).unwrap().bundle + &old, both);
        assert_eq!(field(&pruned, "tls.key"), field(&second, "tls.key"));

        let mut foreign = first;
        foreign.metadata.annotations = None;
        assert!(renewed(&foreign, &wanted(300), "", now).unwrap_err().to_string().contains("did not make"));
    }
}
