//! Makes a CA and one serving certificate, and throws the CA's key away.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::OffsetDateTime;

/// An API server whose clock is behind ours must not find the certificate not yet valid.
pub const BACKDATE: Duration = Duration::from_secs(3600);

/// A new CA, and a serving certificate with its key, all in PEM.
pub struct Issued {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

pub fn issue(names: Vec<String>, lifetime: Duration) -> anyhow::Result<Issued> {
    let now = OffsetDateTime::now_utc();
    let not_after =
        now.checked_add(lifetime.try_into()?).ok_or_else(|| anyhow::anyhow!("the lifetime is too long"))?;
    let params = |names, common_name: String| {
        let mut params = CertificateParams::new(names)?;
        params.not_before = now - BACKDATE;
        params.not_after = not_after;
        params.distinguished_name.push(DnType::CommonName, common_name);
        anyhow::Ok(params)
    };
    // The old and the new CA are in one bundle, where clients tell them apart by name.
    let mut ca = params(Vec::new(), format!("titledeed CA {}", now.unix_timestamp_nanos()))?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let mut leaf = params(names, "titledeed".into())?;
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;

    let ca_key = KeyPair::generate()?;
    let key = KeyPair::generate()?;
    Ok(Issued {
        ca: ca.self_signed(&ca_key)?.pem(),
        certificate: leaf.signed_by(&key, &Issuer::new(ca, ca_key))?.pem(),
        key: key.serialize_pem(),
    })
}
