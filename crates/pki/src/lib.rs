//! Certificate authorities, issuing and live TLS configuration.
