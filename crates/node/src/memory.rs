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

/// Flags, configuration and relocations are read once, and so is most of the libraries that the loader has set up. What
/// is used again comes back from the page cache.
fn unmap_code() {
    unsafe extern "C" fn unmap(object: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> libc::c_int {
        // SAFETY: the loader passes a valid description, with that many headers, which lasts through this call.
        let (base, headers) = unsafe {
            ((*object).dlpi_addr, std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()))
        };
        let page = rustix::param::page_size();
        for part in headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0) {
            let start = base.wrapping_add(part.p_vaddr) as usize;
            let (first, end) = (start.next_multiple_of(page), (start + part.p_filesz as usize) / page * page);
            // SAFETY: these are whole read-only pages of a file, so none has content to lose.
            unsafe { libc::madvise(first as *mut _, end.saturating_sub(first), libc::MADV_DONTNEED) };
        }
        0
    }
    // SAFETY: the callback has the loader's signature, and ignores its data.
    unsafe { libc::dl_iterate_phdr(Some(unmap), std::ptr::null_mut()) };
}
