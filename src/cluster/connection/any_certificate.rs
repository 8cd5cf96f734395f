//! Lets the client use a certificate of X.509 version 1, which `openssl x509 -req` long made by default.
//!
//! rustls parses a client's own certificate only to compare it with the key, and cannot parse that version. It skips
//! the comparison for a key that does not expose its public key. The API server still checks both.

use std::sync::Arc;

use rustls::{
    Error, SignatureAlgorithm, SignatureScheme,
    crypto::{CryptoProvider, KeyProvider, aws_lc_rs},
    pki_types::PrivateKeyDer,
    sign::{Signer, SigningKey},
};

/// Installs the process's default crypto provider, which kube uses. The webhook's listener chooses its own.
pub fn allow() {
    let _already_installed =
        CryptoProvider { key_provider: &OpaqueKeyProvider, ..aws_lc_rs::default_provider() }
            .install_default();
}

#[derive(Debug)]
struct OpaqueKeyProvider;

/// A signing key that does not expose its public key.
#[derive(Debug)]
struct OpaqueKey(Arc<dyn SigningKey>);

impl KeyProvider for OpaqueKeyProvider {
    fn load_private_key(&self, der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        Ok(Arc::new(OpaqueKey(aws_lc_rs::sign::any_supported_type(&der)?)))
    }
}

impl SigningKey for OpaqueKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
