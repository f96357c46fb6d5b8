//! Exclusive CPUs, devices and profiles, as the kernel shows them. Two CPUs are enough: all but one
//! are reserved.

pub mod ours {
    mod cpus;
    mod devices;
    mod plugin;
    mod profiles;
    pub mod support;
}
