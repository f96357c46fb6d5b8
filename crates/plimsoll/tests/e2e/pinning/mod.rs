//! Exclusive CPUs, devices and profiles, as the kernel shows them. Two CPUs are enough: all but one are reserved.

mod ours {
    mod cpus;
    mod devices;
    mod plugin;
    mod profiles;
    mod support;
}
