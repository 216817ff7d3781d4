//! Finds the container runtime's socket, wherever the node's distribution keeps it.
//!
//! The runtime's shim for the cloner's own container is an ancestor of this process, and sees the node's mounts. Under
//! containerd, its command line names the socket.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{OFlags, ResolveFlags};

use crate::linux::fd::open_under;

/// Tried only if no shim names a socket.
const USUAL: [&str; 3] =
    ["/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock", "/run/crio/crio.sock"];

/// Returns an `O_PATH` descriptor for the socket.
pub fn find(node_proc: &Path) -> Option<OwnedFd> {
    let parent = |process: &std::path::PathBuf| {
        let status = fs::read_to_string(process.join("status")).ok()?;
        Some(node_proc.join(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim()))
    };
    let ancestors = || std::iter::successors(Some(node_proc.join("self")), parent);
    let open = |process: &Path, socket: &str| {
        let root = File::open(process.join("root")).ok()?.into();
        open_under(&root, socket, OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT).ok()
    };
    // If the named socket is missing, try no other: it would belong to a different runtime.
    match ancestors().find_map(|process| Some((named(&process)?, process))) {
        Some((socket, shim)) => open(&shim, &socket),
        None => ancestors().find_map(|process| USUAL.iter().find_map(|socket| open(&process, socket))),
    }
}

fn named(process: &Path) -> Option<String> {
    let words = fs::read_to_string(process.join("cmdline")).ok()?;
    words.split('\0').skip_while(|word| *word != "-address").nth(1).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_socket_that_the_shim_names_is_the_only_one_tried() {
        let proc = std::env::temp_dir().join(format!("germline-proc-{}", std::process::id()));
        let write = |path: &str, text: &str| {
            fs::create_dir_all(proc.join(path).parent().unwrap())
                .and_then(|()| fs::write(proc.join(path), text))
                .unwrap()
        };
        let found = || find(&proc).map(|socket| rustix::fs::fstat(socket).unwrap().st_size);
        write("self/status", "PPid:\t7\n");
        write("7/root/run/crio/crio.sock", "1");
        assert_eq!(found(), Some(1));
        write("7/cmdline", "containerd-shim-runc-v2\0-id\0a1\0-address\0/run/k0s/containerd.sock\0");
        assert_eq!(found(), None);
        write("7/root/run/k0s/containerd.sock", "22");
        assert_eq!(found(), Some(2));
        fs::remove_dir_all(proc).unwrap();
    }
}
