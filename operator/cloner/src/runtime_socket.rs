//! Finds the container runtime's socket, wherever the node's distribution keeps it.
//!
//! The runtime's shim for the cloner's own container is an ancestor of this process, has the node's mounts, and under
//! containerd names the socket on its command line.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{OFlags, ResolveFlags};

use crate::pod::open_under;

/// For runtimes whose shim names none.
const USUAL: [&str; 3] =
    ["/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock", "/run/crio/crio.sock"];

/// A descriptor that stands for the socket's path.
pub fn find(node_proc: &Path) -> Option<OwnedFd> {
    let parent = |process: &std::path::PathBuf| {
        let status = fs::read_to_string(process.join("status")).ok()?;
        Some(node_proc.join(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim()))
    };
    std::iter::successors(Some(node_proc.join("self")), parent).find_map(|process| {
        let (root, words) =
            (File::open(process.join("root")).ok()?.into(), fs::read_to_string(process.join("cmdline")).ok()?);
        let open = |path| open_under(&root, path, OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT).ok();
        candidates(&words).into_iter().find_map(open)
    })
}

fn candidates(command_line: &str) -> Vec<&str> {
    let named = command_line.split('\0').skip_while(|word| *word != "-address").nth(1);
    named.map_or(USUAL.into(), |path| vec![path])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_socket_that_the_shim_names_is_the_only_one_tried() {
        let k3s =
            "containerd-shim-runc-v2\0-namespace\0k8s.io\0-id\0a1\0-address\0/run/k3s/containerd/containerd.sock\0";
        assert_eq!(candidates(k3s), ["/run/k3s/containerd/containerd.sock"]);
        assert!(candidates("conmon\0-b\0/run/containers\0").contains(&"/run/crio/crio.sock"));
    }
}
