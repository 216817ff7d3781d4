//! A pod's processes as the machine's root sees them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::text;

#[derive(Debug)]
pub struct HostProcess(pub PathBuf);

/// All processes in a pod's cgroups, apart from its sandbox.
pub fn processes(pod: &Value) -> Vec<HostProcess> {
    let uid = text(&pod["metadata"]["uid"]);
    all().filter(|process| process.read("cgroup").contains(&uid) && process.command() != "/pause").collect()
}

/// All processes of the machine.
pub fn all() -> impl Iterator<Item = HostProcess> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit())
        .map(|entry| HostProcess(entry.path()))
}

/// A pod's process whose command line starts so, and that is not the one from which forks are made.
pub fn process(pod: &Value, command: &str) -> Result<HostProcess> {
    let found = processes(pod)
        .into_iter()
        .find(|process| process.command().starts_with(command) && process.field("status", "TracerPid") == "0");
    found.with_context(|| format!("{} has no process {command}", pod["metadata"]["name"]))
}

/// Python that takes a name of up to 15 bytes, and then waits until its file `/tmp/go` exists.
pub fn wait_as(name: &str) -> String {
    format!(
        "import ctypes; ctypes.CDLL(None).prctl(15, b'{name}')\nwhile not os.path.exists('/tmp/go'): time.sleep(0.05)"
    )
}

/// The process that has taken this name.
pub fn named(name: &str) -> Result<HostProcess> {
    all().find(|process| process.read("comm").trim() == name).with_context(|| format!("no process is named {name}"))
}

/// Whether any file under this path holds the text. Links are not followed.
pub fn files_hold(path: &Path, needle: &str) -> bool {
    match fs::symlink_metadata(path) {
        Ok(meta) if meta.is_dir() => {
            fs::read_dir(path).into_iter().flatten().flatten().any(|entry| files_hold(&entry.path(), needle))
        }
        Ok(meta) if meta.is_file() => fs::read(path).is_ok_and(|content| holds(&content, needle)),
        _ => false,
    }
}

fn holds(content: &[u8], needle: &str) -> bool {
    memchr::memmem::find(content, needle.as_bytes()).is_some()
}

impl HostProcess {
    /// A file of the process's `/proc` folder; empty if the process is gone.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.0.join(name)).unwrap_or_default()).into()
    }

    pub fn command(&self) -> String {
        self.read("cmdline").replace('\0', " ").trim().into()
    }

    /// A `Name: value` line of such a file.
    pub fn field(&self, file: &str, name: &str) -> String {
        let value =
            self.read(file).lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.to_owned()));
        value.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// A number that such a line starts with, such as a size in kB; zero if there is none.
    pub fn number(&self, file: &str, name: &str) -> f64 {
        self.field(file, name).split(' ').next().and_then(|number| number.parse().ok()).unwrap_or_default()
    }

    pub fn namespace(&self, kind: &str) -> Result<PathBuf> {
        Ok(fs::read_link(self.0.join("ns").join(kind))?)
    }

    /// Whether the text is anywhere in the process's readable memory.
    pub fn memory_holds(&self, needle: &str) -> Result<bool> {
        let memory = File::open(self.0.join("mem"))?;
        let region = |line: &str| {
            let (start, end) = line.split_once(" r")?.0.split_once('-')?;
            let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
            let mut content = vec![0; (end - start) as usize];
            memory.read_exact_at(&mut content, start).ok().map(|()| content)
        };
        Ok(self.read("maps").lines().filter_map(region).any(|content| holds(&content, needle)))
    }
}
