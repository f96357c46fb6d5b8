//! These tests don't pass on kubelet, which counts memory differently, and whose figures are up to
//! 15 seconds old.

mod memory;
mod pages;
mod prometheus;
