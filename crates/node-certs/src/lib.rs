//! Requesting and renewing a node's certificates.
