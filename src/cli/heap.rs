//! Keeps the process's memory near what it has in use, or within a limit.
#![allow(unsafe_code)]

/// By default glibc gives threads heaps of their own, and moves large buffers into them once it has seen one freed.
/// Short-lived buffers between queued records then leave holes, and memory creeps up over a long copy.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(super) fn limit_fragmentation() {
    let settings = [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 64 << 10), (libc::M_TRIM_THRESHOLD, 4 << 20)];
    for (parameter, value) in settings {
        // SAFETY: it takes no pointers, and `main` calls this before there is a second thread.
        unsafe { libc::mallopt(parameter, value) };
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
