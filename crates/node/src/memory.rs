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

/// Returns free pages to the kernel, and the first time the code that only the start needed.
pub fn trim() {
    static STARTED: std::sync::Once = std::sync::Once::new();
    STARTED.call_once(unmap_code);
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim has no preconditions, and locks the heap itself.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Flags, configuration and relocations are read once. What is used again comes back from the page cache.
fn unmap_code() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    let length = (end.addr() - start.addr()) & !(rustix::param::page_size() - 1);
    // SAFETY: the linker puts only read-only pages of our own file between these two, so none has content to lose.
    unsafe {
        libc::madvise(start.cast_mut().cast(), length, libc::MADV_DONTNEED);
    }
}
