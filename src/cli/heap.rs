//! Keeps the process's memory near what it has in use, or within a limit.
#![allow(unsafe_code)]

use std::time::Duration;

const TRIM_INTERVAL: Duration = Duration::from_secs(5);

/// By default glibc gives threads heaps of their own, and keeps the holes that freed buffers leave between queued records,
/// so memory creeps up over a long copy. Mapping each batch afresh would cure that too, but its page faults then cost as much
/// as forwarding it. So batches share one heap, whose free pages go back to the kernel now and then.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(super) fn limit_fragmentation() {
    let settings = [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 3 << 19), (libc::M_TRIM_THRESHOLD, 16 << 20)];
    for (parameter, value) in settings {
        // SAFETY: it takes no pointers, and `main` calls this before there is a second thread.
        unsafe { libc::mallopt(parameter, value) };
    }
}

/// Never ends.
pub(super) async fn keep_trimmed() {
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        // SAFETY: it takes no pointers, and locks the heap itself.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        let _ = unsafe { libc::malloc_trim(0) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(super) fn limit_fragmentation() {}

/// Has the kernel end this process, with no core dump, if it takes more than this.
pub(super) fn confine(cpu_seconds: u64, data_bytes: u64) -> std::io::Result<()> {
    for (resource, most) in [(libc::RLIMIT_CPU, cpu_seconds), (libc::RLIMIT_DATA, data_bytes), (libc::RLIMIT_CORE, 0)] {
        // SAFETY: the call only reads the limit, which outlives it.
        let failed = unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) } != 0;
        if failed {
            return Err(std::io::Error::last_os_error());
        }
    }
    Ok(())
}
