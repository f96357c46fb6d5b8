//! A bind mount whose `nosuid`, `nodev` and `noexec` can't be lifted.
//!
//! CRI can't pass these options on, and runc from 1.2 on remounts every volume without them. But the
//! kernel locks a mount's flags when it copies the mount for a new user namespace. They stay locked
//! in each further copy, and runtimes then keep them.

use std::{
    ffi::{CStr, CString},
    fs::File,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use rustix::{
    fs::CWD,
    io::{DupFlags, dup3, retry_on_intr},
    mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags},
    process::{Pid, WaitOptions, chdir, waitpid},
    thread::{UnshareFlags, unshare_unsafe},
};

/// Mounts `source` at `target` with exactly these flags. The mount appears whole or not at all.
pub fn mount(source: &Path, target: &Path, flags: MountFlags) -> io::Result<()> {
    let source = CString::new(source.as_os_str().as_bytes())?;
    let target = CString::new(target.as_os_str().as_bytes())?;
    // The child shares our descriptors, and puts the mount in place of this one.
    let mut tree = OwnedFd::from(File::open("/")?);
    // Only a process with one thread may enter a user namespace.
    let how = libc::CLONE_FILES | libc::CLONE_NEWNS | libc::SIGCHLD;
    // SAFETY: this forks. The child only makes system calls, on its own copy of our memory.
    let child = unsafe { libc::syscall(libc::SYS_clone, libc::c_long::from(how), 0, 0, 0, 0) };
    if child < 0 {
        return Err(io::Error::last_os_error());
    }
    let Some(child) = Pid::from_raw(child as i32) else {
        let failure = make_locked(&source, &target, flags, &mut tree).err();
        // SAFETY: it ends the child without running any of our code.
        unsafe { libc::_exit(failure.map_or(0, |error| error.raw_os_error())) }
    };
    let ended = retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => {
            let from_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
            Ok(mount::move_mount(
                &tree,
                c"",
                CWD,
                &*target,
                from_descriptor,
            )?)
        }
        code => {
            let cause = io::Error::from_raw_os_error(code.unwrap_or(libc::EINTR));
            let message = format!("can't enforce the mount options with a user namespace: {cause}");
            Err(io::Error::new(cause.kind(), message))
        }
    }
}

/// Runs in the child, which has a mount namespace of its own.
fn make_locked(
    source: &CStr,
    target: &CStr,
    flags: MountFlags,
    tree: &mut OwnedFd,
) -> rustix::io::Result<()> {
    mount::mount_change(
        c"/",
        MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
    )?;
    mount::mount_bind(source, target)?;
    mount::mount_remount(target, flags | MountFlags::BIND, c"")?;
    chdir(target)?;
    // SAFETY: neither flag changes the table of descriptors.
    unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?;
    let copy = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    dup3(mount::open_tree(CWD, c"", copy)?, tree, DupFlags::CLOEXEC)
}
