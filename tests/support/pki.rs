//! Throwaway certificates.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use reqwest::{
    Certificate,
    blocking::{Client, ClientBuilder},
};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, as PEM.
pub struct Pair {
    pub cert: String,
    pub key: String,
}

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test CA");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn key_pem(&self) -> String {
        self.0.key().serialize_pem()
    }

    /// A pair for loopback and for the chart's Service.
    pub fn issue(&self) -> Pair {
        self.issue_with(|_| {})
    }

    pub fn issue_with(&self, adjust: impl FnOnce(&mut CertificateParams)) -> Pair {
        let names = ["127.0.0.1", "localhost", "titledeed.titledeed.svc"].map(String::from);
        let mut params = CertificateParams::new(names).unwrap();
        adjust(&mut params);
        let key = KeyPair::generate().unwrap();
        Pair { cert: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    /// A client that trusts only this CA.
    pub fn client(&self) -> ClientBuilder {
        Client::builder().no_proxy().tls_certs_only([Certificate::from_pem(self.pem().as_bytes()).unwrap()])
    }
}

impl Pair {
    /// Writes `tls.crt` and `tls.key`, and returns their paths.
    pub fn write(&self, folder: &Path) -> (PathBuf, PathBuf) {
        let paths = (folder.join("tls.crt"), folder.join("tls.key"));
        fs::create_dir_all(folder).unwrap();
        fs::write(&paths.0, &self.cert).unwrap();
        fs::write(&paths.1, &self.key).unwrap();
        paths
    }
}
