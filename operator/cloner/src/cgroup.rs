//! The cgroups of a pod's container, on either cgroup version.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, Step};

pub struct Cgroups {
    /// Each hierarchy's `cgroup.procs`.
    members: Vec<File>,
    /// The file that counts the memory cgroup's OOM kills.
    memory_events: PathBuf,
}

impl Cgroups {
    /// Opens the cgroups in `table`, the text of a `/proc/PID/cgroup`.
    pub fn open(mounted: &Path, table: &str) -> Result<Self> {
        let unified = mounted.join("cgroup.controllers").exists();
        let folders = folders(mounted, unified, table)?;
        let events = if unified { "memory.events" } else { "memory.oom_control" };
        let memory_events = (folders.iter().map(|(_, folder)| folder.join(events)).find(|file| file.exists()))
            .ok_or_else(|| Error::Pod("it has no memory cgroup".into()))?;
        let members = (folders.iter().filter(|(hierarchy, _)| hierarchy.exists()))
            .map(|(_, folder)| File::options().write(true).open(folder.join("cgroup.procs")))
            .collect::<io::Result<_>>()
            .step("open the pod's cgroups")?;
        Ok(Self { members, memory_events })
    }

    /// Moves the calling process in.
    pub fn join(&self) -> io::Result<()> {
        self.members.iter().try_for_each(|mut members| members.write_all(b"0"))
    }

    /// How many processes the OOM killer has ended here, or `None` once the cgroup is gone.
    pub fn oom_kills(&self) -> Option<u64> {
        let events = fs::read_to_string(&self.memory_events).ok()?;
        events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    }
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
