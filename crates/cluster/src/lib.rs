//! Cluster set-up: the supervisor and the sandbox.
