//! The client of a CRI v1 container runtime.
