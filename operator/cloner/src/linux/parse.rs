//! Parses `/proc` files and CRIU's log. A server controls parts of this text, such as thread and file names.
//!
//! Nothing here does I/O, so that `fuzz/run` can include the file.

use std::ops::Range;

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE, c_int};

/// One entry of `smaps`.
#[derive(Debug, PartialEq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub protection: c_int,
    pub offset: u64,
    pub name: String,
    /// Another process that has it could see a write, now or after an `mprotect`.
    pub is_shared: bool,
    pub is_left_out_of_forks: bool,
}

pub fn mappings(smaps: &str) -> Vec<Mapping> {
    let mut heading = "";
    let mapping = |line| {
        let Some(flags) = str::strip_prefix(line, "VmFlags:") else {
            heading = if line.starts_with(|first: char| first.is_ascii_uppercase()) { heading } else { line };
            return None;
        };
        let has = |flag: &str| flags.split(' ').any(|other| other == flag);
        let (fields, number) = (heading.splitn(6, ' ').collect::<Vec<_>>(), |text| u64::from_str_radix(text, 16).ok());
        let (start, end) = fields[0].split_once('-')?;
        let rights = [("rd", PROT_READ), ("wr", PROT_WRITE), ("ex", PROT_EXEC)];
        Some(Mapping {
            range: number(start)?..number(end)?,
            protection: rights.into_iter().filter(|(flag, _)| has(flag)).map(|(_, right)| right).sum(),
            offset: number(fields.get(2)?)?,
            name: fields.get(5).map_or("", |name| name.trim_start()).into(),
            is_shared: has("sh"),
            is_left_out_of_forks: has("dc"),
        })
    };
    smaps.lines().filter_map(mapping).collect()
}

/// The fields of a thread's `stat`, from the third on. The second is a name that the server chooses.
pub fn stat(text: &str) -> Option<Vec<String>> {
    Some(text.rsplit_once(") ")?.1.trim_end().split(' ').map(Into::into).collect())
}

/// The rest of the line that starts with `name`.
pub fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name))
}

/// A process's id in its own PID namespace, from a field of its `status` that lists one for each namespace.
pub fn innermost<'a>(status: &'a str, name: &str) -> &'a str {
    field(status, name).and_then(|ids| ids.rsplit('\t').next()).unwrap_or("0")
}

/// Filters a `status` to the lines about the process alone, with the ids of its own PID namespace.
pub fn own_status(status: &str, parent: &str) -> String {
    const KEPT: [&str; 15] = [
        "Name:",
        "Umask:",
        "State:",
        "Uid:",
        "Gid:",
        "Groups:",
        "Vm",
        "Rss",
        "Threads:",
        "SigBlk:",
        "SigIgn:",
        "SigCgt:",
        "Cap",
        "NoNewPrivs:",
        "Seccomp:",
    ];
    let line = |line: &str| match line.split_once(':')?.0 {
        name @ ("Tgid" | "Pid") => Some(format!("{name}:\t{}\n", innermost(status, "NStgid:"))),
        "PPid" => Some(format!("PPid:\t{parent}\nTracerPid:\t0\n")),
        _ => KEPT.iter().any(|start| line.starts_with(start)).then(|| format!("{line}\n")),
    };
    status.lines().filter_map(line).collect()
}

/// Rewrites a `stat` with the ids of the process's own PID namespace.
pub fn own_stat(text: &str, status: &str, parent: &str) -> Option<String> {
    let (name, mut fields) = (text.split_once(' ')?.1.rsplit_once(") ")?.0, stat(text)?);
    let ids = [parent, innermost(status, "NSpgid:"), innermost(status, "NSsid:")];
    fields.get_mut(1..4)?.clone_from_slice(&ids.map(Into::into));
    Some(format!("{} {name}) {}\n", innermost(status, "NStgid:"), fields.join(" ")))
}

/// Removes devices and inode numbers from a `maps`. Shared memory gets its inode numbers from a node-wide counter.
pub fn own_maps(maps: &str) -> String {
    let line = |line: &str| {
        let [range, rights, offset, _, inode, name] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else { return None };
        Some(format!("{range} {rights} {offset} 00:00 {} {}\n", u8::from(inode != "0"), name.trim_start()))
    };
    maps.lines().filter_map(line).collect()
}

/// Where the vDSO starts, by a process's `maps`.
pub fn vdso(maps: &str) -> Option<u64> {
    let line = maps.lines().find(|line| line.split_whitespace().nth(5) == Some("[vdso]"))?;
    u64::from_str_radix(line.split_once('-')?.0, 16).ok()
}

/// Each clock's name in a `timens_offsets`, and how many nanoseconds it is from the node's.
pub fn clock_offsets(text: &str) -> Vec<(String, i64)> {
    let offset = |line: &str| {
        let [clock, seconds, rest] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        Some((clock.into(), seconds.parse::<i64>().ok()?.checked_mul(1_000_000_000)?.checked_add(rest.parse().ok()?)?))
    };
    text.lines().filter_map(offset).collect()
}

/// The descriptor, events and data in a line of an epoll set's `fdinfo`.
pub fn watch(line: &str) -> Option<(c_int, u32, u64)> {
    let ["tfd:", number, _, events, _, data, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    Some((number.parse().ok()?, u32::from_str_radix(events, 16).ok()?, u64::from_str_radix(data, 16).ok()?))
}

/// The first errors of a CRIU log, which name the cause; later ones only unwind.
pub fn errors(log: &str) -> String {
    let messages = log.lines().filter_map(|line| line.split_once("Error")?.1.split_once(": "));
    messages.map(|(_place, message)| message.trim()).take(3).collect::<Vec<_>>().join("; ").chars().take(600).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_sees_its_own_ids_and_none_of_the_nodes_counters() {
        let status = "Name:\tsh\nTgid:\t907\nPid:\t907\nPPid:\t900\nNStgid:\t907\t5\nNSpgid:\t900\t1\nNSsid:\t900\t1\n\
                      VmRSS:\t8 kB\nSigQ:\t41/96345\n";
        assert_eq!(own_status(status, "1"), "Name:\tsh\nTgid:\t5\nPid:\t5\nPPid:\t1\nTracerPid:\t0\nVmRSS:\t8 kB\n");
        assert_eq!(own_stat("907 (a) b) S 900 900 900 0 -1\n", status, "1").unwrap(), "5 (a) b) S 1 1 1 0 -1\n");
        let maps = "7f00-8f00 rw-s 00000000 00:01 52731      /memfd:a (deleted)\na000-b000 rw-p 00000000 00:00 0 \n";
        assert_eq!(
            own_maps(maps),
            "7f00-8f00 rw-s 00000000 00:00 1 /memfd:a (deleted)\na000-b000 rw-p 00000000 00:00 0 \n"
        );
    }

    #[test]
    fn a_read_only_view_of_shared_memory_is_still_shared() {
        let smaps = "7f00-8f00 r--s 00001000 00:01 7     /memfd:a b (deleted)\nSize: 4 kB\nVmFlags: rd sh mr mw ms \n\
                     a000-b000 rw-p 00000000 00:00 0 \nVmFlags: rd wr dc \n";
        let [shared, heap] = &mappings(smaps)[..] else { panic!("there are two") };
        assert_eq!((shared.is_shared, &*shared.name, shared.offset), (true, "/memfd:a b (deleted)", 0x1000));
        assert_eq!((heap.is_shared, heap.is_left_out_of_forks, &heap.range), (false, true, &(0xa000..0xb000)));
        assert_eq!(heap.protection, PROT_READ | PROT_WRITE);
    }
}
