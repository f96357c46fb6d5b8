//! The flags that say with which authorities certificates are signed.

use std::path::PathBuf;
use std::time::Duration;

use plimsoll_pki::{Signer, read_files};

use super::duration::period;

const KUBELET_CLIENT: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const KUBELET_SERVING: &str = "kubernetes.io/kubelet-serving";
const CLIENT: &str = "kubernetes.io/kube-apiserver-client";
const LEGACY: &str = "kubernetes.io/legacy-unknown";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Certificates")]
pub struct SigningFlags {
    /// The authority of all four signers, read for each request. Without one, nothing is signed
    #[arg(long, value_name = "FILE", requires = "cluster_signing_key_file")]
    cluster_signing_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "cluster_signing_cert_file")]
    cluster_signing_key_file: Option<PathBuf>,
    /// The longest life of a certificate
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = period)]
    pub cluster_signing_duration: Duration,
    #[arg(
        long,
        value_name = "FILE",
        requires = "cluster_signing_kubelet_client_key_file"
    )]
    cluster_signing_kubelet_client_cert_file: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    cluster_signing_kubelet_client_key_file: Option<PathBuf>,
    #[arg(
        long,
        value_name = "FILE",
        requires = "cluster_signing_kubelet_serving_key_file"
    )]
    cluster_signing_kubelet_serving_cert_file: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    cluster_signing_kubelet_serving_key_file: Option<PathBuf>,
    #[arg(
        long,
        value_name = "FILE",
        requires = "cluster_signing_kube_apiserver_client_key_file"
    )]
    cluster_signing_kube_apiserver_client_cert_file: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    cluster_signing_kube_apiserver_client_key_file: Option<PathBuf>,
    #[arg(
        long,
        value_name = "FILE",
        requires = "cluster_signing_legacy_unknown_key_file"
    )]
    cluster_signing_legacy_unknown_cert_file: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    cluster_signing_legacy_unknown_key_file: Option<PathBuf>,
}

/// The files of one signer: its certificate and its key.
pub struct SignerFiles([PathBuf; 2]);

#[derive(Debug, thiserror::Error)]
#[error("{files:?}: {cause}")]
pub struct SignerError {
    files: [PathBuf; 2],
    cause: plimsoll_pki::Error,
}

impl SignerFiles {
    fn new(certificate: &Option<PathBuf>, key: &Option<PathBuf>) -> Option<Self> {
        Some(Self([certificate.clone()?, key.clone()?]))
    }

    /// Reads the files anew, so that a rotated authority is used without a restart.
    pub fn load(self) -> Result<Signer, SignerError> {
        let Self(files) = self;
        let signer = read_files(&files).and_then(|pem| Signer::parse(pem.as_bytes()));
        signer.map_err(|cause| SignerError { files, cause })
    }
}

impl SigningFlags {
    /// `None` for a signer that isn't ours, or that has no authority.
    pub fn files_of(&self, signer_name: &str) -> Option<SignerFiles> {
        let own = match signer_name {
            KUBELET_CLIENT => SignerFiles::new(
                &self.cluster_signing_kubelet_client_cert_file,
                &self.cluster_signing_kubelet_client_key_file,
            ),
            KUBELET_SERVING => SignerFiles::new(
                &self.cluster_signing_kubelet_serving_cert_file,
                &self.cluster_signing_kubelet_serving_key_file,
            ),
            CLIENT => SignerFiles::new(
                &self.cluster_signing_kube_apiserver_client_cert_file,
                &self.cluster_signing_kube_apiserver_client_key_file,
            ),
            LEGACY => SignerFiles::new(
                &self.cluster_signing_legacy_unknown_cert_file,
                &self.cluster_signing_legacy_unknown_key_file,
            ),
            _ => return None,
        };
        own.or_else(|| {
            SignerFiles::new(
                &self.cluster_signing_cert_file,
                &self.cluster_signing_key_file,
            )
        })
    }

    pub(super) fn validate(&self) -> Result<(), SignerError> {
        for signer_name in [KUBELET_CLIENT, KUBELET_SERVING, CLIENT, LEGACY] {
            self.files_of(signer_name)
                .map(SignerFiles::load)
                .transpose()?;
        }
        Ok(())
    }
}
