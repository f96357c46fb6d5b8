//! Kubernetes' rules as plain functions, without I/O.
