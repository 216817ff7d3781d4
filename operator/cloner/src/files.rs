//! The configuration, data files and volumes that a pod mounts. No checkpoint knows the last two.

use std::collections::BTreeSet;

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use germline_flow::Volume;
use germline_protocol::cloner::{Attach, DataMounts};
use germline_protocol::pod::{FILES, config_name, volume_name};
use rustix::fs::CWD;
use rustix::mount::{MountFlags, MoveMountFlags};
use rustix::process::Pid;

use crate::error::{Error, Result, Step};
use crate::mounts::{self, Mounts, overlay};
use crate::pod::{Pod, beneath, clone_mount, within};
use crate::scratch;

const STAGE: &str = "/tmp/files";

/// Detached mounts, each with its place in a process's root.
pub struct Trees(Vec<(OwnedFd, PathBuf)>);

/// Checks that the pod has a plain folder for each of its mounts and nothing beside them. On the germline's pod, which
/// has no data, this shows that the image cannot send those mounts elsewhere.
pub fn check(pod: &Pod, attach: &Attach) -> Result<()> {
    let config = (0..attach.layout.config.len()).filter(|_| attach.germline).map(config_name);
    let files = attach.files.iter().map(|file| file.name.clone());
    let expected: BTreeSet<_> = files.chain((0..attach.volumes.len()).map(volume_name)).chain(config).collect();
    (pod.folders_in(FILES) == Some(expected))
        .then_some(())
        .ok_or(Error::NotThePlaceholder("it has its own /.germline-files"))
}

/// Copies the configuration of a germline's pod into the scratch, so that every copy sees what the germline saw.
pub fn copy_config(pod: &Pod, attach: &Attach) -> Result<()> {
    for (index, path) in attach.layout.config.iter().enumerate() {
        let (place, folder) = (stage(pod, &config_name(index))?, format!("{}/config/{index}", scratch::PATH));
        let (root, keys) = (fs::File::open(&place).step("open a config")?.into(), keys(&place)?);
        if keys.is_empty() {
            return Err(Error::EmptyConfig(path.clone()));
        }
        let copy = |key: &String| {
            let mut source = fs::File::from(beneath(&root, key)?);
            std::io::copy(&mut source, &mut fs::File::create_new(Path::new(&folder).join(key))?).map(drop)
        };
        fs::create_dir(&folder)
            .and_then(|()| keys.iter().try_for_each(copy))
            .step(format_args!("copy the config at {path}"))?;
    }
    Ok(())
}

impl Trees {
    pub fn clone_from(pod: &Pod, mounts: &Mounts, attach: &Attach, data: DataMounts) -> Result<Self> {
        let mut trees = Vec::new();
        let mut add = |place: &str, flags, mount_path: &str| {
            mounts::remount(place, flags | MountFlags::NODEV)?;
            trees.push((clone_mount(place)?, mounts.place_of(mount_path)?.to_owned()));
            Ok(())
        };
        for file in attach.files.iter().filter(|_| data.files) {
            let place = stage(pod, &file.name)?;
            let is_claim = matches!(file.volume, Volume::Claim(_));
            if !is_claim && keys(&place)?.is_empty() {
                return Err(Error::EmptyFile(file.name.clone()));
            } else if is_claim || attach.shares.is_some() {
                overlay(&place)?;
            }
            add(&place, MountFlags::RDONLY, &file.mount_path)?;
        }
        for (index, volume) in attach.volumes.iter().enumerate().filter(|_| data.volumes) {
            let place = stage(pod, &volume_name(index))?;
            let flags = match () {
                () if volume.read_only => overlay(&place).map(|()| MountFlags::RDONLY)?,
                () if data.is_trial => discard_writes(&place).map(|()| MountFlags::empty())?,
                () => MountFlags::empty(),
            };
            add(&place, flags, &volume.mount_path)?;
        }
        Ok(Self(trees))
    }

    /// Mounts them in the caller's root. Each place is in the read-only image, with no link on its path, so a running
    /// copy cannot move it.
    pub fn mount(&self) -> Result<()> {
        self.0.iter().try_for_each(|(tree, place)| {
            rustix::mount::move_mount(tree, "", CWD, place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
                .step(format_args!("mount {}", place.display()))
        })
    }

    pub fn show(&self, process: Pid) -> Result<()> {
        let namespace = fs::File::open(format!("/proc/{process}/ns/mnt")).step("open the copy's mount namespace")?;
        within("mnt", &namespace, || self.mount())
    }
}

/// Covers a volume with an overlay that keeps what is written in memory.
fn discard_writes(place: &str) -> Result<()> {
    let changes = format!("{place}.changes");
    let (upper, work) = (format!("{changes}/upper"), format!("{changes}/work"));
    fs::create_dir_all(&changes).step("make a staging folder")?;
    scratch::mount(&changes)?;
    let make = || {
        let root = fs::metadata(place)?;
        fs::create_dir(&work).and_then(|()| fs::create_dir(&upper))?;
        std::os::unix::fs::chown(&upper, Some(root.uid()), Some(root.gid()))?;
        fs::set_permissions(&upper, root.permissions())
    };
    make().step("make a volume's layers")?;
    mounts::mount_overlay(place, &format!("lowerdir={place},upperdir={upper},workdir={work}"), MountFlags::NODEV)
}

/// Attaches one of the pod's mounts in the lease's namespace, and says where.
fn stage(pod: &Pod, name: &str) -> Result<String> {
    let place = format!("{STAGE}/{name}");
    fs::create_dir_all(&place).step("make a staging folder")?;
    mounts::attach(&pod.mount(&format!("{FILES}/{name}"))?, &place).map(|()| place)
}

/// The keys of a ConfigMap's or Secret's volume. The kubelet's own entries start with two dots.
fn keys(volume: &str) -> Result<Vec<String>> {
    let names =
        fs::read_dir(volume).step("list a volume")?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| !name.starts_with("..")).collect())
}
