//! The serving certificate.
//!
//! - [`files`] loads it from files, and reloads them when they change.
//! - [`managed`] keeps it in a Secret, whose format is in `secret`, and publishes its CA.
//! - `issue` makes a new CA and certificate.

pub mod files;
mod issue;
pub mod managed;
mod secret;

use std::sync::Arc;

use anyhow::{Context, anyhow};
use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::model::clock;

/// A certificate chain with its matching key.
#[derive(Clone, Debug)]
pub struct CertificatePair {
    key: Arc<CertifiedKey>,
    /// Unix seconds.
    not_before: i64,
    /// Unix seconds.
    pub not_after: i64,
    pub dns_names: Vec<String>,
}

impl CertificatePair {
    /// Parses a PEM chain and key. No error quotes the key.
    pub fn parse(chain: &[u8], key: &[u8]) -> anyhow::Result<Self> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
        let chain = chain.map_err(|_| anyhow!("the certificate is not valid PEM"))?;
        let leaf = chain.first().context("there is no PEM certificate")?;
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf)
            .map_err(|_| anyhow!("the certificate is not valid X.509"))?;
        let not_before = leaf.validity().not_before.timestamp();
        let not_after = leaf.validity().not_after.timestamp();
        let mut dns_names = Vec::new();
        if let Ok(Some(alternative_names)) = leaf.subject_alternative_name() {
            for name in &alternative_names.value.general_names {
                if let x509_parser::extensions::GeneralName::DNSName(name) = name {
                    dns_names.push((*name).to_owned());
                }
            }
        }
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| anyhow!("there is no PEM private key"))?;
        let key = CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider())
            .context("the key does not fit the certificate")?;
        Ok(Self { key: Arc::new(key), not_before, not_after, dns_names })
    }
}

/// The pair that the listener serves. An invalid pair never replaces it.
#[derive(Debug)]
pub struct Certificate {
    current: ArcSwapOption<CertificatePair>,
    /// Why no pair has been loaded yet.
    last_error: Mutex<String>,
    expiry: prometheus::Gauge,
}

impl Certificate {
    pub fn new(expiry: prometheus::Gauge) -> Self {
        Self { current: ArcSwapOption::empty(), last_error: Mutex::new("starting".into()), expiry }
    }

    fn is_serving(&self, pair: &CertificatePair) -> bool {
        self.current.load().as_ref().is_some_and(|current| current.key.cert == pair.key.cert)
    }

    fn is_valid_at(&self, now: i64) -> bool {
        self.current.load().as_ref().is_some_and(|current| current.not_after > now)
    }

    fn install(&self, pair: CertificatePair) {
        let expires = k8s_openapi::jiff::Timestamp::from_second(pair.not_after).unwrap_or_default();
        tracing::info!(%expires, "certificate loaded");
        self.expiry.set(pair.not_after as f64);
        self.current.store(Some(Arc::new(pair)));
    }

    /// Why there is no valid certificate to serve. None if there is one.
    pub fn unready_reason(&self) -> Option<String> {
        match self.current.load().as_ref() {
            None => Some(self.last_error.lock().clone()),
            Some(pair) if pair.not_after <= clock::now() / 1000 => Some("it has expired".into()),
            Some(_) => None,
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current.load().as_ref().map(|pair| pair.key.clone())
    }
}
