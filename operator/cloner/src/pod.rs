//! A running pod, whose root filesystem, user, network identity and cgroups a confined process borrows.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use germline_protocol::cloner::ImageConfig;
use germline_protocol::pod::{PAUSE, VOLUME};
use rustix::fs::{AtFlags, CWD, FlockOperation, Gid, Mode, OFlags, ResolveFlags, StatVfsMountFlags, Uid};
use rustix::io::Errno;
use rustix::mount::OpenTreeFlags;
use rustix::thread::UnshareFlags;

use crate::Options;
use crate::cgroup::Cgroups;
use crate::cri::Container;
use crate::error::{Error, Result, Step};

/// A container counts as running slightly before the runtime's own program gives way to its command.
const RUNTIME_EXEC: Duration = Duration::from_secs(2);
/// More than any placeholder has.
const MAX_HOLD_BYTES: u64 = 1 << 20;

pub struct Pod {
    /// The placeholder's folder in the node's `/proc`. It never comes to name another process.
    process: OwnedFd,
    volume: OwnedFd,
    pub image: ImageConfig,
    pub network: OwnedFd,
    pub cgroups: Cgroups,
    pub user: User,
    pub oom_score_adj: String,
    pub label: Option<Label>,
}

pub struct User {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

/// The pod's label under a Linux security module.
#[derive(Debug, PartialEq)]
pub enum Label {
    AppArmor(String),
    SeLinux(String),
}

impl Pod {
    pub fn open(options: &Options, container: Container) -> Result<Self> {
        let path = options.node_proc.join(container.pid.to_string());
        let process = OwnedFd::from(File::open(path).step("open the pod's process")?);
        let read = |name: &str| io::read_to_string(open(&process, name)?);

        let table = read("cgroup").step("read the pod's cgroups")?;
        if !table.contains(&container.id) {
            return Err(Error::Pod("its first process is not in its container's cgroup".into()));
        }
        let user = parse_user(&read("status").step("read the pod's user")?)
            .filter(|user| !user.uid.is_root())
            .ok_or_else(|| Error::Pod("it runs as root".into()))?;
        Ok(Self {
            volume: placeholder_volume(options, &process)?,
            image: container.image,
            network: open(&process, "ns/net").step("open the pod's network namespace")?.into(),
            cgroups: Cgroups::open(&options.node_cgroups, &table)?,
            user,
            oom_score_adj: read("oom_score_adj").step("read the pod's OOM score")?,
            // The read fails where no security module is active.
            label: read("attr/current").ok().and_then(|text| parse_label(&text)),
            process,
        })
    }

    /// Keeps the placeholder from ending at SIGTERM for as long as this lives.
    pub fn detain(&self) -> Result<()> {
        rustix::fs::flock(&self.volume, FlockOperation::NonBlockingLockShared)
            .step("lock the volume of a pod that is ending")
    }

    pub fn is_alive(&self) -> bool {
        rustix::fs::statat(&self.process, "ns/mnt", AtFlags::empty()).is_ok()
    }

    /// A detached clone of one of the pod's mounts, without those under it.
    pub fn mount(&self, path: &str) -> Result<OwnedFd> {
        let there = open(&self.process, "ns/mnt").step("open the pod's mount namespace")?;
        within("mnt", &there, || clone_mount(path))
    }

    /// The names in one of the pod's folders, which may be missing. Gives nothing if it or an entry is no plain folder.
    pub fn folders_in(&self, path: &str) -> Option<BTreeSet<String>> {
        let root = OwnedFd::from(open(&self.process, "root").ok()?);
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let open = |path: &str| open_under(&root, path, flags, ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS);
        let folder = match open(path) {
            Err(Errno::NOENT) => return Some(BTreeSet::new()),
            other => rustix::fs::Dir::new(other.ok()?).ok()?,
        };
        let names = folder.map(|entry| Some(entry.ok()?.file_name().to_str().ok()?.to_owned()));
        let names = names.filter(|name| !matches!(name.as_deref(), Some("." | "..")));
        names.take(64).map(|name| name.filter(|name| open(&format!("{path}/{name}")).is_ok())).collect()
    }

    /// Opens a file of the pod's volume.
    pub fn file(&self, path: &str) -> Result<Option<OwnedFd>> {
        match beneath(&self.volume, path) {
            Err(Errno::NOENT) => Ok(None),
            other => other.map(Some).step("open a file of the pod's volume"),
        }
    }
}

pub fn clone_mount(path: &str) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    rustix::mount::open_tree(CWD, path, flags).step(format_args!("clone the mount {path}"))
}

/// Runs `work` in another namespace of this kind, and returns to the present one.
pub fn within<T>(kind: &str, namespace: &impl AsFd, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let here = File::open(format!("/proc/thread-self/ns/{kind}")).step("open the lease's namespace")?;
    if kind == "mnt" {
        // Threads that share a root cannot part.
        crate::mounts::unshare(UnshareFlags::FS)?;
    }
    enter(namespace).step(format_args!("enter a {kind} namespace"))?;
    let result = work();
    enter(&here).expect("a lease must not go on in a tenant's namespace");
    result
}

pub fn enter(namespace: &impl AsFd) -> io::Result<()> {
    Ok(rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?)
}

fn open(folder: &OwnedFd, name: &str) -> io::Result<File> {
    Ok(rustix::fs::openat(folder, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?.into())
}

pub fn beneath(folder: &OwnedFd, path: &str) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    open_under(folder, path, flags, ResolveFlags::BENEATH | ResolveFlags::NO_XDEV)
}

/// `openat2`, which asks for a retry when any mount or rename on the node races with a `..`.
pub fn open_under(folder: &OwnedFd, path: &str, flags: OFlags, rules: ResolveFlags) -> rustix::io::Result<OwnedFd> {
    let attempt = || rustix::fs::openat2(folder, path, flags, Mode::empty(), rules | ResolveFlags::NO_MAGICLINKS);
    (0..64).map(|_| attempt()).find(|result| !matches!(result, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
}

/// Opens the pod's volume, having checked that the image did not get its own code to run in the placeholder's stead.
///
/// What runs now proves nothing, as that code could have executed the real placeholder since. But it could not have
/// changed a mount or a read-only file. So if the path has no link of the image on it, and ends at a read-only copy
/// of the real placeholder, it did so when the container started.
fn placeholder_volume(options: &Options, process: &OwnedFd) -> Result<OwnedFd> {
    let root = OwnedFd::from(open(process, "root").step("open the pod's root")?);
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let volume = open_under(&root, VOLUME, flags, ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)
        .map_err(|_| Error::NotThePlaceholder("/.germline is not a plain folder"))?;
    let mount = rustix::fs::fstatvfs(&volume).step("inspect the pod's volume")?;
    if !mount.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return Err(Error::NotThePlaceholder("a writable mount covers /.germline"));
    }
    let hold = beneath(&volume, PAUSE).map_err(|_| Error::NotThePlaceholder("a mount covers its file"))?;
    let hold = File::from(hold);
    let device = hold.metadata().step("inspect the placeholder")?.dev();
    let deadline = Instant::now() + RUNTIME_EXEC;
    let running = loop {
        let running = open(process, "exe").step("open the pod's program")?;
        if running.metadata().step("inspect the program")?.dev() == device {
            break running;
        } else if Instant::now() > deadline {
            return Err(Error::NotThePlaceholder("the pod runs another program"));
        }
        std::thread::sleep(Duration::from_millis(10));
    };
    let real = fs::read(&options.hold).step("read the real placeholder")?;
    for file in [hold, running] {
        let mut found = Vec::new();
        file.take(MAX_HOLD_BYTES).read_to_end(&mut found).step("read the pod's placeholder")?;
        if found != real {
            return Err(Error::OtherRelease);
        }
    }
    Ok(volume)
}

fn parse_user(status: &str) -> Option<User> {
    let ids = |field: &str| -> Option<Vec<u32>> {
        crate::texts::field(status, field)?.split_whitespace().map(|id| id.parse().ok()).collect()
    };
    Some(User {
        uid: Uid::from_raw(*ids("Uid:")?.first()?),
        gid: Gid::from_raw(*ids("Gid:")?.first()?),
        groups: ids("Groups:")?.into_iter().map(Gid::from_raw).collect(),
    })
}

fn parse_label(text: &str) -> Option<Label> {
    let text = text.trim_end_matches(['\0', '\n']);
    match text.rsplit_once(" (") {
        Some((profile, _mode)) => Some(Label::AppArmor(profile.into())),
        None => text.contains(':').then(|| Label::SeLinux(text.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_told_apart() {
        assert_eq!(parse_label("cri.apparmor.d (enforce)\n"), Some(Label::AppArmor("cri.apparmor.d".into())));
        assert_eq!(parse_label("u:r:container_t:s0:c1,c2\0"), Some(Label::SeLinux("u:r:container_t:s0:c1,c2".into())));
        assert_eq!(parse_label("unconfined\n"), None);
    }
}
