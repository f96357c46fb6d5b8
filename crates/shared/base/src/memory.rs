//! Keeps the allocator from holding on to memory that a burst of work has left free.

use std::time::Duration;

/// Any code can cause a burst, so the heap is trimmed on a timer. Trimming a heap that has no free
/// pages takes microseconds.
const TRIM_PERIOD: Duration = Duration::from_secs(10);

/// Makes all threads use one heap, where glibc would give each its own. Call it before any thread
/// starts.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: mallopt takes two integers, and no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns free pages to the kernel for as long as it runs. Every long-running component
/// spawns it.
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
