//! What `/proc/self/exe` opens. A fork inherits it, and copies could signal through locks on that one inode.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use libc::*;
use rustix::process::Pid;

use super::memory::Mappings;
use super::script::{Call, Script, call};
use crate::error::{Result, Step};

pub struct Program {
    path: PathBuf,
    /// The start of a `struct prctl_mm_map`.
    layout: [u64; 11],
}

impl Program {
    /// The kernel keeps a process's program while that is mapped through the same mount. So this maps it again, through
    /// the stem's copy of the mount. `make` has the stem make a call.
    pub fn loosen(
        stem: Pid,
        memory: &File,
        mappings: &Mappings,
        script: &mut Script,
        mut make: impl FnMut(Call) -> Result<u64>,
    ) -> Result<Self> {
        let path = super::path_of(stem, "exe")?;
        let name = script.text(&path);
        script.store(memory)?;
        let file = make(call!(SYS_open, name, O_RDONLY))?;
        for mapping in mappings.0.iter().filter(|mapping| path.as_os_str() == &*mapping.name) {
            let mut written = Vec::new();
            for run in mapping.written(stem)? {
                let mut bytes = vec![0; (run.end - run.start) as usize];
                memory.read_exact_at(&mut bytes, run.start).step("read the program's data")?;
                written.push((run.start, bytes));
            }
            let (start, length) = (mapping.range.start, mapping.range.end - mapping.range.start);
            make(call!(SYS_mmap, start, length, mapping.protection, MAP_PRIVATE | MAP_FIXED, file, mapping.offset))?;
            written
                .iter()
                .try_for_each(|(at, bytes)| memory.write_all_at(bytes, *at))
                .step("write the program's data")?;
        }

        let fields = super::stat(stem).step("read the stem's layout")?;
        // By their numbers in proc_pid_stat(5). The end of the heap is not among them.
        let field = |number: usize| fields.get(number - 3).and_then(|text| text.parse().ok()).unwrap_or_default();
        let mut layout = [26, 27, 45, 46, 47, 47, 28, 48, 49, 50, 51].map(field);
        layout[5] = make(call!(SYS_brk, 0))?;
        Ok(Self { path, layout })
    }

    /// The calls that give a copy the program of its own root. The next descriptor that it opens must be `next`.
    pub fn replace(&self, script: &mut Script, next: c_int) -> [Call; 3] {
        // No auxiliary vector, and the program's descriptor.
        let map = [&self.layout[..], &[0, (next as u64) << 32]].concat();
        [
            call!(SYS_open, script.text(&self.path), O_RDONLY),
            call!(SYS_prctl, PR_SET_MM, PR_SET_MM_MAP, script.words(&map), map.len() * 8),
            call!(SYS_close, next),
        ]
    }
}
