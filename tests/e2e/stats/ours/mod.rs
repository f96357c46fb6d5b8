//! kubelet counts differently, and its figures are up to 15 seconds old.

mod memory;
mod pages;
mod prometheus;
