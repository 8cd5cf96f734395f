//! A certificate in files, reloaded when their content changes.
//!
//! Both files are read by path every second. That notices an overwrite, a rename and the kubelet's symlink swap alike.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;

use super::{
    Certificate, CertificatePair,
    issue::{Issued, issue},
};
use crate::{model::clock, server::metrics::Metrics};

const DEVELOPMENT_DIRECTORY: &str = "certs";

pub struct CertificateFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl CertificateFiles {
    /// The files under `certs/`, which are written if they are missing or have expired. Unreadable files are left for
    /// [`Self::install`] to report.
    pub fn development() -> anyhow::Result<Self> {
        let directory = Path::new(DEVELOPMENT_DIRECTORY);
        let files = Self { certificate: directory.join("tls.crt"), key: directory.join("tls.key") };
        let is_missing = !files.certificate.exists() && !files.key.exists();
        if is_missing || files.is_expired_development_pair() {
            let names = ["localhost", "127.0.0.1", "::1"].map(String::from).into();
            let issued = issue(names, Duration::from_secs(365 * 86400))?;
            files
                .write(directory, &issued)
                .context("cannot write a development certificate to certs/; pass --tls-cert and --tls-key")?;
            tracing::info!("wrote a development certificate to certs/");
        }
        Ok(files)
    }

    /// A certificate for other names is the user's own, and is never overwritten.
    fn is_expired_development_pair(&self) -> bool {
        self.load().is_ok_and(|pair| pair.dns_names == ["localhost"] && pair.not_after < clock::now() / 1000)
    }

    fn write(&self, directory: &Path, issued: &Issued) -> std::io::Result<()> {
        fs::create_dir_all(directory)?;
        let mut options = fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut key_file = options.write(true).create(true).truncate(true).open(&self.key)?;
        key_file.write_all(issued.key.as_bytes())?;
        fs::write(&self.certificate, &issued.certificate)?;
        fs::write(directory.join("ca.crt"), &issued.ca)
    }

    fn load(&self) -> anyhow::Result<CertificatePair> {
        let certificate = self.certificate.display();
        let key = self.key.display();
        let chain =
            fs::read(&self.certificate).with_context(|| format!("cannot read --tls-cert {certificate}"))?;
        let private = fs::read(&self.key).with_context(|| format!("cannot read --tls-key {key}"))?;
        CertificatePair::parse(&chain, &private)
            .with_context(|| format!("--tls-cert {certificate} with --tls-key {key}"))
    }

    /// Loads the files, and serves their certificate if it is a new one.
    pub fn install(&self, certificate: &Certificate) -> anyhow::Result<()> {
        let pair = self.load()?;
        let now = clock::now() / 1000;
        if certificate.is_serving(&pair) {
            return Ok(());
        }
        anyhow::ensure!(
            pair.not_after > now,
            "--tls-cert {}: the certificate has expired",
            self.certificate.display()
        );
        certificate.install(pair);
        Ok(())
    }

    pub async fn follow(self, certificate: Arc<Certificate>, metrics: Arc<Metrics>) {
        let mut last_fault = None;
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let fault = self.install(&certificate).err().map(|error| format!("{error:#}"));
            if let Some(error) = &fault
                && fault != last_fault
            {
                metrics.certificate_errors.inc();
                tracing::warn!(error, "keeping the last good certificate");
            }
            last_fault = fault;
        }
    }
}
