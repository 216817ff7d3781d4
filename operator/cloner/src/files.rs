//! Shows a copy the data files of its pod. This comes after its start or restore, so a checkpoint knows none of them.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs;
use std::path::Path;

use germline_flow::{File, Volume};
use germline_wire::pod::FILES;
use rustix::fs::CWD;
use rustix::mount::{MountFlags, MoveMountFlags};
use rustix::process::Pid;

use crate::error::{Error, Result, Step};
use crate::mounts::{self, Mounts};
use crate::pod::{Pod, clone_mount, within};

const STAGE: &str = "/tmp/files";

/// Checks that the pod has a plain folder for each of its files and nothing beside them. On the germline's pod, which
/// has none, this shows that the image cannot send those mounts elsewhere.
pub fn check(pod: &Pod, files: &[File]) -> Result<()> {
    let expected: BTreeSet<_> = files.iter().map(|file| file.name.clone()).collect();
    (pod.folders_in(FILES) == Some(expected))
        .then_some(())
        .ok_or(Error::NotThePlaceholder("it has its own /.germline-files"))
}

pub fn show(pod: &Pod, mounts: &Mounts, files: &[File], process: Pid) -> Result<()> {
    let namespace = fs::File::open(format!("/proc/{process}/ns/mnt")).step("open the copy's mount namespace")?;
    for file in files {
        let (place, empty) = (format!("{STAGE}/{}", file.name), format!("{STAGE}/.empty"));
        [&place, &empty].into_iter().try_for_each(fs::create_dir_all).step("make a staging folder")?;
        mounts::attach(&pod.mount(&format!("{FILES}/{}", file.name))?, &place)?;
        if let Volume::Claim(_) = file.volume {
            // Other pods have the same inodes, and a lock or a watch on one would be a channel. An overlay has its own.
            let layers = CString::new(format!("lowerdir={place}:{empty}")).step("name the layers")?;
            rustix::mount::mount("files", &place, "overlay", MountFlags::RDONLY, layers.as_c_str())
                .step(format_args!("put an overlay on the file {}", file.name))?;
        } else if is_empty(Path::new(&place)).step("list a file's volume")? {
            return Err(Error::EmptyFile(file.name.clone()));
        }
        mounts::remount(&place, MountFlags::RDONLY | MountFlags::NODEV)?;

        // The target is in the read-only root, with no link on its path, so the running copy cannot move it.
        let (tree, target) = (clone_mount(&place)?, mounts.place_of(&file.mount_path)?);
        within("mnt", &namespace, || {
            rustix::mount::move_mount(&tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
                .step(format_args!("mount the file {}", file.name))
        })?;
    }
    Ok(())
}

/// The kubelet's own entries start with two dots.
fn is_empty(volume: &Path) -> std::io::Result<bool> {
    Ok(fs::read_dir(volume)?.flatten().all(|entry| entry.file_name().as_encoded_bytes().starts_with(b"..")))
}
