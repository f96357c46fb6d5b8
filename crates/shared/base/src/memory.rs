//! Keeps the allocator from holding on to memory that a burst of work has left free.

use std::time::Duration;

/// A burst can come by any road, so free memory is looked for by the clock. A look at a quiet heap
/// takes microseconds.
const TRIM_PERIOD: Duration = Duration::from_secs(10);

/// Call before any thread starts. By default each thread that does file work gets a heap of its
/// own.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: mallopt takes two integers, and no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns free pages to the kernel for as long as it runs. Every long-lived part spawns it.
pub async fn give_back() {
    loop {
        tokio::time::sleep(TRIM_PERIOD).await;
        #[cfg(target_env = "gnu")]
        // SAFETY: malloc_trim has no preconditions, and locks the heap itself.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}
