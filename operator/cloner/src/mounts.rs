//! The allow-list of mounts: the pod's image, read-only, and parts of a private scratch filesystem on top of it.
//!
//! Everything is staged in the lease's own mount namespace. A started process binds it into place itself; for a
//! restored one, CRIU does.

use std::ffi::CString;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use germline_protocol::cloner::Layout;
use germline_protocol::pod::{CA_BUNDLE, HOME, HOOKS};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags, UnmountFlags};
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use crate::error::{Error, Result, Step};
use crate::image::Image;
use crate::pod::{clone_mount, open_under, within};
use crate::scratch;

/// Where a process's root is staged, and its two layers: the mount points that the image lacks, and the image.
pub const ROOT: &str = "/tmp/root";
pub const LAYERS: [&str; 2] = ["/tmp/points", "/tmp/image"];
const WORK: &str = "/tmp/work";
/// An overlay needs two layers.
pub const EMPTY: &str = "/tmp/empty";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Devices,
    Writable,
    Folder,
    File,
    /// A file that is covered only if the image has it.
    FileIfPresent,
    /// A place for a data file, on which nothing is mounted here.
    Data,
}

/// Where, what, and from which part of the scratch filesystem.
const TABLE: [(&str, Kind, &str); 12] = [
    ("/proc", Kind::Folder, "proc"),
    ("/dev", Kind::Devices, "dev"),
    ("/tmp", Kind::Writable, "tmp"),
    (HOME, Kind::Writable, "home"),
    (HOOKS, Kind::Folder, "hooks"),
    ("/etc/resolv.conf", Kind::File, "resolv.conf"),
    ("/etc/hosts", Kind::File, "hosts"),
    (CA_BUNDLE, Kind::File, "ca.crt"),
    ("/etc/ssl/cert.pem", Kind::FileIfPresent, "ca.crt"),
    ("/etc/ssl/ca-bundle.pem", Kind::FileIfPresent, "ca.crt"),
    ("/etc/pki/tls/certs/ca-bundle.crt", Kind::FileIfPresent, "ca.crt"),
    ("/etc/pki/tls/cert.pem", Kind::FileIfPresent, "ca.crt"),
];

struct Mount {
    /// An absolute path in the pod's root, with no link on it.
    target: PathBuf,
    kind: Kind,
    /// The part of the scratch filesystem, or a data file's mount path.
    part: String,
}

pub struct Mounts(Vec<Mount>);

/// Gives the lease its own mount namespace, a `/proc` for its PID namespace, and a `/tmp` to stage in.
pub fn isolate() -> Result<()> {
    unshare(UnshareFlags::NEWNS)?;
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .step("make the lease's mounts private")?;
    rustix::mount::mount("proc", "/proc", "proc", MountFlags::empty(), None).step("mount the lease's /proc")?;
    rustix::mount::mount("stage", "/tmp", "tmpfs", MountFlags::empty(), c"mode=755").step("mount the lease's /tmp")?;
    // CRIU looks here to learn that the kernel has AppArmor. A kernel with no security module lacks it.
    let _ = rustix::mount::mount("securityfs", "/sys/kernel/security", "securityfs", MountFlags::empty(), None);
    [ROOT, EMPTY, WORK, scratch::PATH]
        .into_iter()
        .chain(LAYERS)
        .try_for_each(fs::create_dir)
        .step("make the staging folders")
}

pub fn unshare(namespaces: UnshareFlags) -> Result<()> {
    assert!(!namespaces.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table is unsound.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }.step("make namespaces")
}

impl Mounts {
    /// Stages a root with the image, and makes the mount points that it lacks.
    pub fn stage(image: &Image, layout: &Layout) -> Result<Self> {
        let [points, lower] = LAYERS;
        attach(&clone_mount(&image.root.to_string_lossy())?, lower)?;
        mount_overlay(ROOT, &format!("lowerdir={lower},upperdir={points},workdir={WORK}"), MountFlags::NODEV)?;
        let root = OwnedFd::from(fs::File::open(ROOT).step("open the staged root")?);
        let mut mounts: Vec<Mount> = Vec::new();
        let data = layout.data.iter().map(|path| (&**path, Kind::Data, path.clone()));
        let config =
            layout.config.iter().zip(0..).map(|(path, index)| (&**path, Kind::Folder, format!("config/{index}")));
        let credentials = layout
            .credentials
            .iter()
            .zip(0..)
            .map(|(path, index)| (&**path, Kind::File, format!("credentials/{index}")));
        let fixed = TABLE.into_iter().map(|(path, kind, part)| (path, kind, part.to_owned()));
        for (path, kind, part) in fixed.chain(data).chain(config).chain(credentials) {
            let refuse = |why: String| Error::MountPoint { path: path.into(), why };
            let target = match resolve(&root, path, kind) {
                Err(_) if kind == Kind::FileIfPresent => continue,
                other => other.map_err(|error| refuse(error.to_string()))?,
            };
            // The path goes into CRIU's options.
            if !target.as_os_str().as_encoded_bytes().iter().all(|c| c.is_ascii_alphanumeric() || b"/._-+@".contains(c))
            {
                return Err(refuse("it links to a path with unusual characters".into()));
            }
            match mounts.iter().find(|other| other.target.starts_with(&target) || target.starts_with(&other.target)) {
                None => mounts.push(Mount { target, kind, part }),
                Some(_) if kind == Kind::FileIfPresent => {}
                Some(other) => return Err(refuse(format!("it overlaps {}", other.target.display()))),
            }
        }
        drop(root);
        rustix::mount::unmount(ROOT, UnmountFlags::DETACH).step("drop the writable root")?;
        mount_root()?;
        // This one lies in the scratch filesystem's own `dev`, so the image has no say in it.
        let devices = &mounts.iter().find(|mount| mount.kind == Kind::Devices).expect("/dev is in the table").target;
        mounts.push(Mount { target: devices.join("shm"), kind: Kind::Writable, part: "shm".into() });
        Ok(Self(mounts))
    }

    /// Where a data file's mount path ends in the root.
    pub fn place_of(&self, mount_path: &str) -> Result<&Path> {
        let mount = self.0.iter().find(|mount| mount.kind == Kind::Data && mount.part == mount_path);
        Ok(&mount.ok_or(Error::Order("the file has no mount point"))?.target)
    }

    pub fn proc(&self) -> &Path {
        &self.0.iter().find(|mount| mount.part == "proc").expect("/proc is in the table").target
    }

    /// Gives a restored process its own `/proc` in place of the lease's. That fails if it has anything open there.
    pub fn replace_proc(&self, process: Pid) -> Result<()> {
        let namespace = fs::File::open(format!("/proc/{process}/ns/mnt")).step("open the copy's mount namespace")?;
        let (own, place) = (clone_mount(&format!("{}/proc", scratch::PATH))?, self.proc().to_string_lossy());
        within("mnt", &namespace, || {
            rustix::mount::unmount(&*place, UnmountFlags::empty())
                .step("replace /proc, where the server has something open")?;
            attach(&own, &place)
                .and_then(|()| remount(&place, MountFlags::RDONLY | MountFlags::NODEV | MountFlags::NOEXEC))
        })
    }

    /// Each bind mount's target in the root and its staged source.
    pub fn binds(&self) -> impl Iterator<Item = (&Path, PathBuf)> {
        (self.0.iter().filter(|mount| mount.kind != Kind::Data))
            .map(|mount| (mount.target.as_path(), Path::new(scratch::PATH).join(&mount.part)))
    }

    /// Puts these mounts in place under [`ROOT`].
    pub fn assemble(&self) -> Result<()> {
        for Mount { target, kind, part } in &self.0 {
            let place = format!("{ROOT}{}", target.display());
            let flags = match kind {
                Kind::Data => continue,
                Kind::Devices => MountFlags::RDONLY | MountFlags::NOEXEC,
                Kind::Writable => MountFlags::NODEV,
                Kind::Folder | Kind::File | Kind::FileIfPresent => {
                    MountFlags::RDONLY | MountFlags::NODEV | MountFlags::NOEXEC
                }
            };
            rustix::mount::mount_bind(Path::new(scratch::PATH).join(part), &place)
                .step(format_args!("mount {}", target.display()))?;
            remount(&place, flags)?;
        }
        Ok(())
    }
}

/// Makes this mount, with those under it, all of the caller's mount namespace.
pub fn pivot(root: &str) -> Result<()> {
    rustix::process::chdir(root).step("enter the new root")?;
    rustix::process::pivot_root(".", ".").step("pivot to the new root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).step("drop the old root")?;
    rustix::process::chdir("/").step("enter the new root")
}

/// Mounts a root of the staged layers at [`ROOT`]. No other has its inodes, or its cache of names.
pub fn mount_root() -> Result<()> {
    mount_overlay(ROOT, &format!("lowerdir={}", LAYERS.join(":")), MountFlags::RDONLY | MountFlags::NODEV)
}

pub fn mount_overlay(place: &str, options: &str, flags: MountFlags) -> Result<()> {
    let options = CString::new(options).step("name the layers")?;
    rustix::mount::mount("files", place, "overlay", flags | MountFlags::NOSUID, options.as_c_str())
        .step("mount an overlay")
}

/// Covers a mount with a read-only likeness that has inodes of its own. A lock or a watch on an inode that other copies
/// have too would be a channel.
pub fn overlay(place: &str) -> Result<()> {
    mount_overlay(place, &format!("lowerdir={place}:{EMPTY}"), MountFlags::RDONLY | MountFlags::NODEV)
}

/// Attaches a detached mount in the lease's namespace, cut off from its origin.
pub fn attach(tree: &OwnedFd, place: &str) -> Result<()> {
    rustix::mount::move_mount(tree, "", CWD, place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
        .and_then(|()| rustix::mount::mount_change(place, MountPropagationFlags::PRIVATE))
        .step(format_args!("attach {place}"))
}

pub fn remount(place: &str, flags: MountFlags) -> Result<()> {
    rustix::mount::mount_remount(place, MountFlags::BIND | MountFlags::NOSUID | flags, "")
        .step(format_args!("set the flags of {place}"))
}

/// Follows `path` inside `root`, making what is missing, and gives the place where it ends.
fn resolve(root: &OwnedFd, path: &str, kind: Kind) -> std::io::Result<PathBuf> {
    let open = |path: &str| open_under(root, path, OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT);
    let wanted =
        if matches!(kind, Kind::File | Kind::FileIfPresent) { FileType::RegularFile } else { FileType::Directory };
    let mut place = open("/")?;
    let mut walked = String::new();
    for name in path.split('/').skip(1) {
        walked = format!("{walked}/{name}");
        place = match open(&walked) {
            Err(Errno::NOENT) if kind != Kind::FileIfPresent => {
                // Neither call follows a link: a dangling one gives EEXIST. So does another lease on the same pod.
                let made = if walked == path && wanted == FileType::RegularFile {
                    rustix::fs::mknodat(&place, name, wanted, Mode::from(0o644), 0)
                } else {
                    rustix::fs::mkdirat(&place, name, Mode::from(0o755))
                };
                open(&walked).map_err(|error| made.err().unwrap_or(error))?
            }
            other => other?,
        };
    }
    if FileType::from_raw_mode(rustix::fs::fstat(&place)?.st_mode) != wanted {
        return Err(std::io::Error::other("it is the wrong kind of file"));
    }
    let staged = fs::read_link(format!("/proc/self/fd/{}", place.as_raw_fd()))?;
    Ok(Path::new("/").join(staged.strip_prefix(ROOT).map_err(std::io::Error::other)?))
}
