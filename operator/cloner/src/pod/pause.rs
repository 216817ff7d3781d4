//! Checks that a pod runs Germline's pause process, and no code from its image.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use germline_protocol::pod::{PAUSE, VOLUME};
use rustix::fs::{OFlags, ResolveFlags, StatVfsMountFlags};

use crate::error::{ClonerError, ClonerResult, StepContext};
use crate::linux::fd::{beneath, open_at, open_under};
use crate::options::ClonerOptions;

/// How long to wait for the pause process. A container counts as running slightly before the runtime executes its
/// command.
const EXEC_TIMEOUT: Duration = Duration::from_secs(2);
/// Larger than any pause binary.
const MAX_PAUSE_BYTES: u64 = 1 << 20;

/// Opens the pod's volume, and checks that the image's own code did not run in place of the pause process.
///
/// The program that runs now proves nothing, because the image's code could have executed the real pause binary since.
/// But that code could not have changed a mount or a read-only file. So if the path crosses no symbolic link of the
/// image, and ends at a read-only copy of the real binary, the same was true when the container started.
pub fn verified_volume(options: &ClonerOptions, process: &OwnedFd) -> ClonerResult<OwnedFd> {
    let root = OwnedFd::from(open_at(process, "root").step("open the pod's root")?);
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let volume = open_under(&root, VOLUME, flags, ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)
        .map_err(|_| ClonerError::PauseTampered("/.germline is not a plain folder"))?;
    let mount = rustix::fs::fstatvfs(&volume).step("inspect the pod's volume")?;
    if !mount.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return Err(ClonerError::PauseTampered("a writable mount covers /.germline"));
    }
    let pause = beneath(&volume, PAUSE).map_err(|_| ClonerError::PauseTampered("a mount covers the pause binary"))?;
    let pause = File::from(pause);
    let device = pause.metadata().step("inspect the pause binary")?.dev();
    let deadline = Instant::now() + EXEC_TIMEOUT;
    let running = loop {
        let running = open_at(process, "exe").step("open the pod's program")?;
        if running.metadata().step("inspect the program")?.dev() == device {
            break running;
        } else if Instant::now() > deadline {
            return Err(ClonerError::PauseTampered("the pod runs another program"));
        }
        std::thread::sleep(Duration::from_millis(10));
    };
    let real = fs::read(&options.pause).step("read the cloner's pause binary")?;
    for file in [pause, running] {
        let mut found = Vec::new();
        file.take(MAX_PAUSE_BYTES).read_to_end(&mut found).step("read the pod's pause binary")?;
        if found != real {
            return Err(ClonerError::OtherRelease);
        }
    }
    Ok(volume)
}
