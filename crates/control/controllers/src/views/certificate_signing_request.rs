//! The view of a CertificateSigningRequest.

use std::collections::BTreeMap;

use super::{Conditions, kind, view};

kind!(CertificateSigningRequest: certificates::v1::CertificateSigningRequest);

pub const APPROVED: &str = "Approved";
pub const DENIED: &str = "Denied";
pub const FAILED: &str = "Failed";

view! {
    pub struct CertificateSigningRequest {
        pub spec: CertificateSigningRequestSpec,
        pub status: CertificateSigningRequestStatus,
    }

    pub struct CertificateSigningRequestSpec {
        /// PEM, in base64.
        pub request: String,
        pub signer_name: String,
        pub usages: Vec<String>,
        pub expiration_seconds: Option<i64>,
        /// The API server fills in this and the next three with who made the request.
        pub username: String,
        pub uid: String,
        pub groups: Vec<String>,
        pub extra: BTreeMap<String, Vec<String>>,
    }

    pub struct CertificateSigningRequestStatus {
        pub conditions: Conditions,
        /// PEM, in base64. It is empty until the certificate is issued.
        pub certificate: String,
    }
}

impl CertificateSigningRequestStatus {
    /// Whether nothing more will come of the request: it is issued, denied or has failed.
    pub fn is_finished(&self) -> bool {
        !self.certificate.is_empty()
            || self.conditions.is_true(DENIED)
            || self.conditions.is_true(FAILED)
    }
}
