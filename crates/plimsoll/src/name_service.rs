//! Keeps a static binary from loading the machine's name service modules.
//!
//! glibc has `files` and `dns` built in. For any other source in `nsswitch.conf` it loads a shared
//! library, which was made for the machine's own glibc and can crash ours.

/// Call it before any thread starts. It does nothing in a binary that isn't static.
pub fn use_built_in_sources() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        // SAFETY: both are C strings, and no other thread is looking a name up.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
