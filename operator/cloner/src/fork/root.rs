//! A fork's files: the same tree as any copy's, on overlays, so that it has no inode in common with another.

use std::fs::{self, File};
use std::path::Path;

use rustix::fs::SeekFrom;
use rustix::mount::MountFlags;
use rustix::process::Pid;

use super::refuse;
use crate::error::{Result, Step};
use crate::mounts::{self, LAYERS, ROOT};
use crate::place::Place;
use crate::pod::{clone_mount, within};
use crate::scratch;

/// Where a fork's changes to its scratch go.
const CHANGES: &str = "/tmp/changes";

fn namespace(process: Pid) -> Result<File> {
    File::open(format!("/proc/{process}/ns/mnt")).step("open a fork's mount namespace")
}

/// Refuses a scratch that has a file with a hole. Reading one through a mapping fills it, for all later forks to see.
pub fn survey(folder: &Path, depth: usize) -> Result<()> {
    if depth > scratch::MAX_DEPTH + 1 {
        return refuse(format!("has folders that are nested more than {} deep", scratch::MAX_DEPTH));
    }
    for entry in fs::read_dir(folder).step("list the scratch")? {
        let (path, meta) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?))).step("list the scratch")?;
        if meta.is_dir() {
            survey(&path, depth + 1)?;
        } else if meta.is_file() && meta.len() > 0 {
            let file = File::open(&path).step("open a file of the scratch")?;
            if rustix::fs::seek(file, SeekFrom::Hole(0)).step("look for holes in the scratch")? < meta.len() {
                return refuse("has a sparse file in its scratch");
            }
        }
    }
    Ok(())
}

/// Leaves in the stem's mount namespace only the lower layers, where a lease stages them.
pub fn stage(stem: Pid) -> Result<()> {
    let layers = LAYERS.into_iter().chain([scratch::PATH]).map(|place| Ok((clone_mount(place)?, place)));
    let layers = layers.collect::<Result<Vec<_>>>()?;
    within("mnt", &namespace(stem)?, || {
        rustix::mount::mount("stage", "/tmp", "tmpfs", MountFlags::empty(), c"mode=755")
            .step("mount the stem's root")?;
        mounts::pivot("/tmp")?;
        [ROOT, scratch::PATH, CHANGES]
            .into_iter()
            .chain(LAYERS)
            .try_for_each(fs::create_dir_all)
            .step("make the staging folders")?;
        layers.iter().try_for_each(|(layer, place)| {
            mounts::attach(layer, place).and_then(|()| mounts::remount(place, MountFlags::RDONLY | MountFlags::NODEV))
        })
    })
}

/// Builds a fork's tree on top of its root, where `/..` reaches it.
pub fn build(place: &Place, fork: Pid) -> Result<()> {
    within("mnt", &namespace(fork)?, || {
        mounts::mount_root()?;
        scratch::mount(CHANGES)?;
        let (upper, work) = (format!("{CHANGES}/upper"), format!("{CHANGES}/work"));
        [&upper, &work].into_iter().try_for_each(fs::create_dir).step("make the scratch's layers")?;
        // Without `redirect_dir`, a folder that the germline made could not be renamed.
        let layers = format!("lowerdir={},upperdir={upper},workdir={work},redirect_dir=on", scratch::PATH);
        mounts::mount_overlay(scratch::PATH, &layers, MountFlags::empty())?;
        place.mounts.assemble()?;
        rustix::mount::mount_move(ROOT, "/").step("cover the stem's root")
    })
}
