//! The serving certificate: from files, or managed in a Secret.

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

/// A certificate chain with its matching key.
#[derive(Clone, Debug)]
pub struct Pair {
    key: Arc<CertifiedKey>,
    /// Unix seconds.
    not_before: i64,
    /// Unix seconds.
    pub not_after: i64,
    pub dns_names: Vec<String>,
}

impl Pair {
    /// No error quotes the key.
    pub fn parse(chain: &[u8], key: &[u8]) -> anyhow::Result<Self> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
        let chain = chain.map_err(|_| anyhow!("the certificate is not valid PEM"))?;
        let leaf = chain.first().context("there is no PEM certificate")?;
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf)
            .map_err(|_| anyhow!("the certificate is not valid X.509"))?;
        let not_before = leaf.validity().not_before.timestamp();
        let not_after = leaf.validity().not_after.timestamp();
        let names = leaf
            .subject_alternative_name()
            .ok()
            .flatten()
            .into_iter()
            .flat_map(|san| &san.value.general_names);
        let dns_names = names
            .filter_map(|name| match name {
                x509_parser::extensions::GeneralName::DNSName(name) => Some((*name).to_owned()),
                _ => None,
            })
            .collect();
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| anyhow!("there is no PEM private key"))?;
        let key = CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider())
            .context("the key does not fit the certificate")?;
        Ok(Self { key: Arc::new(key), not_before, not_after, dns_names })
    }
}

/// The pair in use. A bad one never replaces it.
#[derive(Debug)]
pub struct Certificate {
    current: ArcSwapOption<Pair>,
    /// Why there is none yet.
    awaited: Mutex<String>,
    expiry: prometheus::Gauge,
}

impl Certificate {
    pub fn new(expiry: prometheus::Gauge) -> Self {
        Self { current: ArcSwapOption::empty(), awaited: Mutex::new("starting".into()), expiry }
    }

    fn is(&self, pair: &Pair) -> bool {
        self.current.load().as_ref().is_some_and(|current| current.key.cert == pair.key.cert)
    }

    fn is_valid_at(&self, now: i64) -> bool {
        self.current.load().as_ref().is_some_and(|current| current.not_after > now)
    }

    fn install(&self, pair: Pair) {
        let expires = k8s_openapi::jiff::Timestamp::from_second(pair.not_after).unwrap_or_default();
        tracing::info!(%expires, "certificate loaded");
        self.expiry.set(pair.not_after as f64);
        self.current.store(Some(Arc::new(pair)));
    }

    pub fn awaited(&self) -> Option<String> {
        match self.current.load().as_ref() {
            None => Some(self.awaited.lock().clone()),
            Some(pair) => {
                (pair.not_after <= crate::model::clock::now() / 1000).then(|| "it has expired".into())
            }
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current.load().as_ref().map(|pair| pair.key.clone())
    }
}
