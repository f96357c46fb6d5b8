//! Keeps the allocator from holding on to memory that a burst of work has left free.

/// Call before any thread starts.
pub fn configure() {
    // By default each thread that does file work gets a heap of its own.
    #[cfg(target_env = "gnu")]
    // SAFETY: mallopt takes two integers, and no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns free pages to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim has no preconditions, and locks the heap itself.
    unsafe {
        libc::malloc_trim(0);
    }
}
