//! What the process asks of glibc's allocator. With another C library these do nothing.

/// glibc keeps small freed blocks apart, and later merges them all in one call. After 100,000 queues
/// were deleted, that call held a vhost for over 90 ms; without the bins, no turn took 15
///
/// Call it before any other thread is started.
pub(crate) fn turn_off_fast_bins() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "no safe wrapper of `mallopt` is in use")]
    // SAFETY: it takes two integers, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_MXFAST, 0);
    }
}

/// By itself glibc gives back only the top of each heap, which one small block can pin for good
pub(crate) fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "no safe wrapper of `malloc_trim` is in use")]
    // SAFETY: it takes an integer, and locks each heap as it works on it.
    unsafe {
        libc::malloc_trim(0);
    }
}
