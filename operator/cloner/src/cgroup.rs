//! The cgroups of a pod's container, and those of a copy, on either cgroup version.
//!
//! Every copy has a cgroup of version 2 to itself, even on a node whose controllers are of version 1. That is where it is frozen,
//! since a process that version 1 has frozen cannot be killed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use germline_protocol::cloner::Activity;
use rustix::mount::MountFlags;
use rustix::process::{Pid, Signal};

use crate::error::{Error, Result, Step};
use crate::{bpf, texts};

/// A share of a pod that has no memory limit.
const DEFAULT_MEMORY: u64 = 1 << 30;
/// The most processes and threads in a share.
const MAX_TASKS: u64 = 512;
/// The same in a pod that has one copy.
const MAX_POD_TASKS: u64 = 4096;
const MEMORY: [&str; 2] = ["memory.max", "memory.limit_in_bytes"];
const FREEZE: &str = "cgroup.freeze";
const PROCESSES: &str = "cgroup.procs";
const TASKS: [&str; 1] = ["pids.max"];
const CPU: [&str; 2] = ["cpu.weight", "cpu.shares"];
/// What version 2 keeps in the same cgroup as those.
const INHERITED: [&str; 3] = ["memory.swap.max", "cpuset.cpus", "cpuset.mems"];
/// Version 1 writes "no limit" as a huge number.
const UNLIMITED: u64 = 1 << 60;

pub struct Cgroups {
    /// The container's folders, in the hierarchies in which these cgroups have none of their own.
    borrowed: Vec<PathBuf>,
    /// They are removed on drop.
    own: Vec<PathBuf>,
    /// The container's folder in the hierarchy of version 2, and the one there that processes join.
    containers: PathBuf,
    unified: PathBuf,
    has_own_limits: bool,
}

impl Cgroups {
    /// Finds the cgroups in `table`, the text of a `/proc/PID/cgroup`.
    pub fn open(mounted: &Path, table: &str) -> Result<Self> {
        let folders = folders(mounted, mounted.join("cgroup.controllers").exists(), table)?;
        let folders: Vec<_> = folders.into_iter().filter(|(hierarchy, _)| hierarchy.exists()).collect();
        let unified = match folders.iter().find(|(hierarchy, _)| hierarchy.join("cgroup.controllers").exists()) {
            Some((_, folder)) => folder.clone(),
            None => mount_unified()?,
        };
        let borrowed = folders.into_iter().map(|(_, folder)| folder).collect();
        let cgroups = Self { borrowed, own: Vec::new(), containers: unified.clone(), unified, has_own_limits: false };
        cgroups.file(&MEMORY).map(|_| cgroups)
    }

    fn empty(&self, has_own_limits: bool) -> Result<(Self, String)> {
        let (containers, mut name) = (self.containers.clone(), [0; 8]);
        rustix::rand::getrandom(&mut name, rustix::rand::GetRandomFlags::empty()).step("name a cgroup")?;
        let empty =
            Self { borrowed: Vec::new(), own: Vec::new(), unified: containers.clone(), containers, has_own_limits };
        Ok((empty, format!("germline-{}", hex::encode(name))))
    }

    /// Makes the folder of version 2 under the container's, unless one that has the limits serves.
    fn complete(mut self, name: &str) -> Result<Self> {
        self.unified =
            self.own.iter().find(|own| own.join(FREEZE).exists()).cloned().unwrap_or(self.containers.join(name));
        if !self.own.contains(&self.unified) {
            fs::create_dir(&self.unified).step("make a copy's cgroup")?;
            self.own.push(self.unified.clone());
        }
        bpf::attach(&self.unified).map(|()| self)
    }

    /// Makes cgroups with one of `shares` equal parts of the pod's memory and tasks, and an equal claim on its CPU.
    ///
    /// They lie beside the container's, in the pod's, because version 2 gives no limits to the children of a cgroup
    /// that has processes. The kubelet removes with the pod any that a crash has left.
    pub fn share(&self, shares: u32) -> Result<Self> {
        let (mut share, name) = self.empty(true)?;
        for folder in self.all() {
            if [&MEMORY[..], &TASKS, &CPU].concat().iter().any(|file| folder.join(file).exists()) {
                let own = folder.with_file_name(&name);
                fs::create_dir(&own).step("make a copy's cgroup")?;
                share.own.push(own.clone());
                for setting in INHERITED.into_iter().filter(|setting| folder.join(setting).exists()) {
                    fs::read(folder.join(setting))
                        .and_then(|value| fs::write(own.join(setting), value))
                        .step(format_args!("set {setting}"))?;
                }
            } else if *folder != self.unified {
                share.borrowed.push(folder.clone());
            }
        }
        let part = |file: &Path| {
            let pods = file.parent()?.with_file_name(file.file_name()?);
            let limit: u64 = fs::read_to_string(pods).ok()?.trim().parse().ok()?;
            (limit < UNLIMITED).then(|| limit / u64::from(shares))
        };
        let (memory, tasks) = (share.file(&MEMORY)?, share.file(&TASKS)?);
        fs::write(&memory, part(&memory).unwrap_or(DEFAULT_MEMORY).to_string()).step("limit a copy's memory")?;
        fs::write(&tasks, part(&tasks).unwrap_or(MAX_TASKS).min(MAX_TASKS).to_string()).step("limit a copy's tasks")?;
        share.complete(&name)
    }

    /// The cgroups of a pod's only copy. It limits the tasks, since the kubelet by default does not.
    pub fn whole(&self) -> Result<Self> {
        if let Ok(file) = self.file(&TASKS) {
            let limit = fs::read_to_string(&file).ok().and_then(|limit| limit.trim().parse().ok()).unwrap_or(u64::MAX);
            fs::write(file, limit.min(MAX_POD_TASKS).to_string()).step("limit a copy's tasks")?;
        }
        let (mut whole, name) = self.empty(false)?;
        whole.borrowed.clone_from(&self.borrowed);
        whole.complete(&name)
    }

    /// Leaves a share with only the pod's limits.
    pub fn lift(&self) -> Result<()> {
        fs::write(self.file(&MEMORY)?, UNLIMITED.to_string())
            .and(fs::write(self.file(&TASKS)?, "max"))
            .step("lift a cgroup's limits")
    }

    /// Moves the calling process in. It must have one thread.
    pub fn join(&self) -> io::Result<()> {
        self.all().filter(|folder| **folder != self.containers).try_for_each(|folder| door(folder)?.write_all(b"0"))
    }

    /// The folder of version 2, into which a process of this user in a sibling may clone, and then the files of version 1
    /// to which the child writes "0". To move a process in version 2 takes a lock for milliseconds, and freezing waits for it.
    pub fn doors(&self, user: u32) -> Result<Vec<File>> {
        let open = || {
            let procs = [self.unified.join(PROCESSES), self.unified.with_file_name(PROCESSES)];
            procs.iter().try_for_each(|file| std::os::unix::fs::chown(file, Some(user), None))?;
            let others = self.own.iter().filter(|folder| **folder != self.unified).map(|folder| door(folder));
            [File::open(&self.unified)].into_iter().chain(others).collect::<io::Result<_>>()
        };
        open().step("open a copy's cgroups")
    }

    pub fn freeze(&self, is_frozen: bool) -> Result<()> {
        fs::write(self.unified.join(FREEZE), if is_frozen { "1" } else { "0" }).step("freeze or thaw a copy")
    }

    /// The file with which the broker freezes the copy, the one that says when it is frozen, and the one that counts OOM kills.
    pub fn freezer(&self) -> Result<Vec<OwnedFd>> {
        let files = [
            File::options().write(true).open(self.unified.join(FREEZE)),
            File::open(self.unified.join("cgroup.events")),
            File::open(self.memory_events()?),
        ];
        files.into_iter().map(|file| file.map(Into::into).step("open a copy's freezer")).collect()
    }

    fn members(&self, file: &str) -> Result<Vec<Pid>> {
        let list = fs::read_to_string(self.unified.join(file)).step("list a cgroup's tasks")?;
        Ok(list.lines().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect())
    }

    pub fn processes(&self) -> Result<Vec<Pid>> {
        self.members(PROCESSES)
    }

    pub fn threads(&self) -> Result<Vec<Pid>> {
        self.members("cgroup.threads")
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.processes()
            .map(|all| all.into_iter().for_each(|process| _ = rustix::process::kill_process(process, signal)))
    }

    pub fn activity(&self) -> Activity {
        let works = |thread: &Pid| {
            let stat = fs::read(format!("/proc/{thread}/stat")).unwrap_or_default();
            texts::stat(&String::from_utf8_lossy(&stat)).is_some_and(|fields| ["R", "D"].contains(&&*fields[0]))
        };
        match self.threads().unwrap_or_default() {
            threads if threads.is_empty() => Activity::Ended,
            threads if threads.iter().any(works) => Activity::Busy,
            _ => {
                let times = fs::read_to_string(self.unified.join("cpu.stat")).unwrap_or_default();
                Activity::Idle {
                    used: texts::field(&times, "usage_usec ").and_then(|used| used.parse().ok()).unwrap_or_default(),
                }
            }
        }
    }

    /// How many processes and threads there are, counted at one instant.
    pub fn tasks(&self) -> Result<usize> {
        let count = fs::read_to_string(self.file(&["pids.current"])?).step("count a cgroup's tasks")?;
        count.trim().parse().map_err(io::Error::other).step("count a cgroup's tasks")
    }

    /// How many processes the OOM killer has ended here, or `None` once the cgroup is gone.
    pub fn oom_kills(&self) -> Option<u64> {
        germline_protocol::cloner::oom_kills(&fs::read(self.memory_events().ok()?).ok()?)
    }

    fn memory_events(&self) -> Result<PathBuf> {
        // On version 2 the killer takes the placeholder too, and the runtime then removes the container's cgroup. The
        // pod's has the same count.
        let pods =
            self.borrowed.first().filter(|_| !self.has_own_limits).map(|folder| folder.with_file_name("memory.events"));
        pods.filter(|file| file.exists()).map_or_else(|| self.file(&["memory.oom_control", "memory.events"]), Ok)
    }

    fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.own.iter().chain(&self.borrowed)
    }

    /// The control file that has one of these names.
    fn file(&self, names: &[&str]) -> Result<PathBuf> {
        let mut files = self.all().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        files.find(|file| file.exists()).ok_or_else(|| Error::Pod(format!("its cgroup has no {}", names[0])))
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.own.iter().for_each(|folder| _ = fs::remove_dir(folder));
    }
}

/// Mounts the hierarchy of version 2 for the lease, on a node that does not, and gives a folder for all copies.
fn mount_unified() -> Result<PathBuf> {
    const PLACE: &str = "/tmp/unified";
    fs::create_dir(PLACE).step("make a staging folder")?;
    rustix::mount::mount("cgroup2", PLACE, "cgroup2", MountFlags::empty(), None).step("mount cgroup version 2")?;
    let folder = Path::new(PLACE).join("germline");
    fs::create_dir_all(&folder).map(|()| folder).step("make the copies' cgroup")
}

/// Version 1 can move a lone thread, which spares it a lock that takes milliseconds.
fn door(folder: &Path) -> io::Result<File> {
    let open = |name| File::options().write(true).open(folder.join(name));
    open("tasks").or_else(|_| open(PROCESSES))
}

/// Each hierarchy's mount point, with the cgroup's folder in it.
fn folders(mounted: &Path, unified: bool, table: &str) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut folders = Vec::new();
    for line in table.lines() {
        let mut fields = line.splitn(3, ':').skip(1);
        let (Some(controllers), Some(path)) = (fields.next(), fields.next()) else { continue };
        let hierarchy = match controllers {
            "" if unified => mounted.to_owned(),
            _ if unified => continue,
            "" => mounted.join("unified"),
            named => mounted.join(named.trim_start_matches("name=")),
        };
        if path.split('/').any(|part| part == "..") {
            return Err(Error::Pod("the cloner's container is not in the node's cgroup namespace".into()));
        }
        let folder = hierarchy.join(path.trim_start_matches('/'));
        folders.push((hierarchy, folder));
    }
    Ok(folders)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(unified: bool, table: &str) -> Vec<String> {
        folders(Path::new("/c"), unified, table).unwrap().iter().map(|(_, path)| path.display().to_string()).collect()
    }

    #[test]
    fn both_versions_and_drivers_map_to_folders() {
        assert_eq!(paths(true, "1:name=x:/\n0::/kubepods.slice/cri:a.scope\n"), ["/c/kubepods.slice/cri:a.scope"]);
        assert_eq!(
            paths(false, "3:cpu,cpuacct:/pods/a\n2:name=systemd:/pods/a\n0::/pods/a\n"),
            ["/c/cpu,cpuacct/pods/a", "/c/systemd/pods/a", "/c/unified/pods/a"]
        );
    }

    #[test]
    fn a_private_cgroup_namespace_is_refused() {
        assert!(folders(Path::new("/c"), true, "0::/../../pod/a\n").is_err());
    }
}
