//! The cgroups of a pod's container and of its copies, on cgroup v1 or v2.
//!
//! Every copy has its own v2 cgroup, even on a node whose controllers are on v1. The copy is frozen there, because a
//! process that v1 has frozen cannot be killed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use germline_protocol::cloner::Activity;
use rustix::mount::MountFlags;
use rustix::process::{Pid, Signal};

use super::bpf;
use crate::error::{ClonerError, ClonerResult, StepContext};
use crate::linux::{children, parse};

/// The memory limit of one share, if the pod has no limit.
const DEFAULT_MEMORY: u64 = 1 << 30;
/// The most processes and threads in a share.
const MAX_TASKS: u64 = 512;
/// The most processes and threads in a pod that has one copy.
const MAX_POD_TASKS: u64 = 4096;
const MEMORY: [&str; 2] = ["memory.max", "memory.limit_in_bytes"];
const FREEZE: &str = "cgroup.freeze";
const PROCESSES: &str = "cgroup.procs";
const TASKS: [&str; 1] = ["pids.max"];
const CPU: [&str; 2] = ["cpu.weight", "cpu.shares"];
/// Settings that a share takes over from the container. On v2 they are in the same cgroup as the limits.
const INHERITED: [&str; 3] = ["memory.swap.max", "cpuset.cpus", "cpuset.mems"];
/// cgroup v1 writes "no limit" as a huge number.
const UNLIMITED: u64 = 1 << 60;

pub struct Cgroups {
    /// The container's cgroups, in the hierarchies where these cgroups have no directory of their own.
    borrowed: Vec<PathBuf>,
    /// The directories that were created for these cgroups. They are removed on drop.
    own: Vec<PathBuf>,
    /// The container's v2 cgroup.
    container: PathBuf,
    /// The v2 cgroup that processes join.
    unified: PathBuf,
    has_own_limits: bool,
}

impl Cgroups {
    /// Finds the cgroups in `table`, the text of a `/proc/PID/cgroup`.
    pub fn open(mounted: &Path, table: &str) -> ClonerResult<Self> {
        let folders = folders(mounted, mounted.join("cgroup.controllers").exists(), table)?;
        let folders: Vec<_> = folders.into_iter().filter(|(hierarchy, _)| hierarchy.exists()).collect();
        let unified = match folders.iter().find(|(hierarchy, _)| hierarchy.join("cgroup.controllers").exists()) {
            Some((_, folder)) => folder.clone(),
            None => mount_unified()?,
        };
        let borrowed = folders.into_iter().map(|(_, folder)| folder).collect();
        let cgroups = Self { borrowed, own: Vec::new(), container: unified.clone(), unified, has_own_limits: false };
        cgroups.file(&MEMORY).map(|_| cgroups)
    }

    fn empty(&self, has_own_limits: bool) -> ClonerResult<(Self, String)> {
        let (container, mut name) = (self.container.clone(), [0; 8]);
        rustix::rand::getrandom(&mut name, rustix::rand::GetRandomFlags::empty()).step("name a cgroup")?;
        let empty =
            Self { borrowed: Vec::new(), own: Vec::new(), unified: container.clone(), container, has_own_limits };
        Ok((empty, format!("germline-{}", hex::encode(name))))
    }

    /// Chooses the v2 cgroup and attaches the BPF programs. Unless the limits are in a v2 cgroup already, this creates
    /// one under the container's.
    fn complete(mut self, name: &str) -> ClonerResult<Self> {
        self.unified =
            self.own.iter().find(|own| own.join(FREEZE).exists()).cloned().unwrap_or(self.container.join(name));
        if !self.own.contains(&self.unified) {
            fs::create_dir(&self.unified).step("make a copy's cgroup")?;
            self.own.push(self.unified.clone());
        }
        bpf::attach(&self.unified).map(|()| self)
    }

    /// Creates cgroups with one of `shares` equal parts of the pod's memory and tasks, and an equal CPU weight.
    ///
    /// They are siblings of the container's cgroups, because v2 gives no limits to the children of a cgroup that has
    /// processes. If a crash leaves any behind, the kubelet removes them with the pod.
    pub fn share(&self, shares: u32) -> ClonerResult<Self> {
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

    /// Creates the cgroups of a pod's only copy. This also limits its tasks, which the kubelet does not do by default.
    pub fn whole(&self) -> ClonerResult<Self> {
        if let Ok(file) = self.file(&TASKS) {
            let limit = fs::read_to_string(&file).ok().and_then(|limit| limit.trim().parse().ok()).unwrap_or(u64::MAX);
            fs::write(file, limit.min(MAX_POD_TASKS).to_string()).step("limit a copy's tasks")?;
        }
        let (mut whole, name) = self.empty(false)?;
        whole.borrowed.clone_from(&self.borrowed);
        whole.complete(&name)
    }

    /// Removes a share's own limits, so that only the pod's apply.
    pub fn remove_limits(&self) -> ClonerResult<()> {
        fs::write(self.file(&MEMORY)?, UNLIMITED.to_string())
            .and(fs::write(self.file(&TASKS)?, "max"))
            .step("remove a cgroup's limits")
    }

    /// Moves the calling process in. It must have one thread.
    pub fn join(&self) -> io::Result<()> {
        self.all().filter(|folder| **folder != self.container).try_for_each(|folder| join_file(folder)?.write_all(b"0"))
    }

    /// Opens the files with which a fork joins these cgroups. The first is the v2 directory, for `CLONE_INTO_CGROUP`,
    /// which `user` may use from a sibling cgroup. The rest are v1 files to which the child writes "0".
    ///
    /// Moving an existing process on v2 would take a lock for milliseconds, and freezing would wait for it.
    pub fn join_files(&self, user: u32) -> ClonerResult<Vec<File>> {
        let open = || {
            let procs = [self.unified.join(PROCESSES), self.unified.with_file_name(PROCESSES)];
            procs.iter().try_for_each(|file| std::os::unix::fs::chown(file, Some(user), None))?;
            let others = self.own.iter().filter(|folder| **folder != self.unified).map(|folder| join_file(folder));
            [File::open(&self.unified)].into_iter().chain(others).collect::<io::Result<_>>()
        };
        open().step("open a copy's cgroups")
    }

    pub fn freeze(&self, is_frozen: bool) -> ClonerResult<()> {
        fs::write(self.unified.join(FREEZE), if is_frozen { "1" } else { "0" }).step("freeze or thaw a copy")
    }

    /// Opens `cgroup.freeze`, `cgroup.events` and the file that counts OOM kills. The broker uses them directly,
    /// because a thaw is on a call's path.
    pub fn freezer(&self) -> ClonerResult<Vec<OwnedFd>> {
        let files = [
            File::options().write(true).open(self.unified.join(FREEZE)),
            File::open(self.unified.join("cgroup.events")),
            File::open(self.memory_events()?),
        ];
        files.into_iter().map(|file| file.map(Into::into).step("open a copy's freezer")).collect()
    }

    fn members(&self, file: &str) -> ClonerResult<Vec<Pid>> {
        let list = fs::read_to_string(self.unified.join(file)).step("list a cgroup's tasks")?;
        Ok(list.lines().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect())
    }

    pub fn processes(&self) -> ClonerResult<Vec<Pid>> {
        self.members(PROCESSES)
    }

    pub fn threads(&self) -> ClonerResult<Vec<Pid>> {
        self.members("cgroup.threads")
    }

    pub fn signal(&self, signal: Signal) -> ClonerResult<()> {
        self.processes()
            .map(|all| all.into_iter().for_each(|process| _ = rustix::process::kill_process(process, signal)))
    }

    pub fn activity(&self) -> Activity {
        let is_busy = |thread: &Pid| children::stat(*thread).is_ok_and(|fields| ["R", "D"].contains(&&*fields[0]));
        match self.threads().unwrap_or_default() {
            threads if threads.is_empty() => Activity::Ended,
            threads if threads.iter().any(is_busy) => Activity::Busy,
            _ => {
                let times = fs::read_to_string(self.unified.join("cpu.stat")).unwrap_or_default();
                Activity::Idle {
                    used: parse::field(&times, "usage_usec ").and_then(|used| used.parse().ok()).unwrap_or_default(),
                }
            }
        }
    }

    /// How many processes and threads there are, counted at one instant.
    pub fn tasks(&self) -> ClonerResult<usize> {
        let count = fs::read_to_string(self.file(&["pids.current"])?).step("count a cgroup's tasks")?;
        count.trim().parse().map_err(io::Error::other).step("count a cgroup's tasks")
    }

    /// How many processes the OOM killer has ended here, or `None` once the cgroup is gone.
    pub fn oom_kills(&self) -> Option<u64> {
        germline_protocol::cloner::oom_kills(&fs::read(self.memory_events().ok()?).ok()?)
    }

    fn memory_events(&self) -> ClonerResult<PathBuf> {
        // On v2 the OOM killer takes the pause process too, and the runtime then removes the container's cgroup. The
        // pod's cgroup has the same count.
        let pods =
            self.borrowed.first().filter(|_| !self.has_own_limits).map(|folder| folder.with_file_name("memory.events"));
        pods.filter(|file| file.exists()).map_or_else(|| self.file(&["memory.oom_control", "memory.events"]), Ok)
    }

    fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.own.iter().chain(&self.borrowed)
    }

    /// The control file that has one of these names.
    fn file(&self, names: &[&str]) -> ClonerResult<PathBuf> {
        let mut files = self.all().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        files.find(|file| file.exists()).ok_or_else(|| ClonerError::Pod(format!("its cgroup has no {}", names[0])))
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.own.iter().for_each(|folder| _ = fs::remove_dir(folder));
    }
}

/// Mounts cgroup v2 for the worker, on a node that has not mounted it. Returns the parent cgroup for all copies.
fn mount_unified() -> ClonerResult<PathBuf> {
    const PLACE: &str = "/tmp/unified";
    fs::create_dir(PLACE).step("make a staging folder")?;
    rustix::mount::mount("cgroup2", PLACE, "cgroup2", MountFlags::empty(), None).step("mount cgroup v2")?;
    let folder = Path::new(PLACE).join("germline");
    fs::create_dir_all(&folder).map(|()| folder).step("make the copies' cgroup")
}

/// Opens the file that moves the writer into a cgroup. v1's `tasks` moves a single thread, which avoids a lock that
/// takes milliseconds.
fn join_file(folder: &Path) -> io::Result<File> {
    let open = |name| File::options().write(true).open(folder.join(name));
    open("tasks").or_else(|_| open(PROCESSES))
}

/// Each hierarchy's mount point, with the cgroup's folder in it.
fn folders(mounted: &Path, unified: bool, table: &str) -> ClonerResult<Vec<(PathBuf, PathBuf)>> {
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
            return Err(ClonerError::Pod("the cloner's container is not in the node's cgroup namespace".into()));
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
        assert!(matches!(folders(Path::new("/c"), true, "0::/../../pod/a\n"), Err(ClonerError::Pod(_))));
    }
}
