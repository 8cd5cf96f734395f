//! A certificate in files, reloaded when their content changes.
//!
//! Reading both by path each second catches an overwrite, a rename and kubelet's symlink swap alike.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;

use super::{Certificate, Pair, issue::issue};
use crate::{model::clock, server::metrics::Metrics};

const DEVELOPMENT_DIRECTORY: &str = "certs";

pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Files {
    /// The pair under `certs/`, made if it is missing or has expired. An unreadable one is left for
    /// [`Self::install`] to report.
    pub fn development() -> anyhow::Result<Self> {
        let directory = Path::new(DEVELOPMENT_DIRECTORY);
        let files = Self { certificate: directory.join("tls.crt"), key: directory.join("tls.key") };
        let missing = !files.certificate.exists() && !files.key.exists();
        let is_ours = |pair: &Pair| pair.dns_names == ["localhost"];
        if missing || files.load().is_ok_and(|pair| is_ours(&pair) && pair.not_after < clock::now() / 1000) {
            let names = ["localhost", "127.0.0.1", "::1"].map(String::from).into();
            let issued = issue(names, Duration::from_secs(365 * 86400))?;
            let write = || {
                fs::create_dir_all(directory)?;
                let mut private = fs::File::options();
                #[cfg(unix)]
                std::os::unix::fs::OpenOptionsExt::mode(&mut private, 0o600);
                private
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .open(&files.key)?
                    .write_all(issued.key.as_bytes())?;
                fs::write(&files.certificate, &issued.certificate)?;
                fs::write(directory.join("ca.crt"), &issued.ca)
            };
            write()
                .context("cannot write a development certificate to certs/; pass --tls-cert and --tls-key")?;
            tracing::info!("wrote a development certificate to certs/");
        }
        Ok(files)
    }

    fn load(&self) -> anyhow::Result<Pair> {
        let certificate = self.certificate.display();
        let key = self.key.display();
        let chain =
            fs::read(&self.certificate).with_context(|| format!("cannot read --tls-cert {certificate}"))?;
        let private = fs::read(&self.key).with_context(|| format!("cannot read --tls-key {key}"))?;
        Pair::parse(&chain, &private)
            .with_context(|| format!("--tls-cert {certificate} with --tls-key {key}"))
    }

    pub fn install(&self, certificate: &Certificate) -> anyhow::Result<()> {
        let pair = self.load()?;
        let now = clock::now() / 1000;
        if certificate.is(&pair) {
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
            if let Some(error) = fault.as_ref().filter(|_| fault != last_fault) {
                metrics.certificate_errors.inc();
                tracing::warn!(error, "keeping the last good certificate");
            }
            last_fault = fault;
        }
    }
}
