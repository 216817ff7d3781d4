//! The BPF programs on each copy's cgroup: a device filter, and a random choice of TCP source ports.
//!
//! They have only a few instructions each, so they are written by hand and need no BPF toolchain.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::OnceLock;

use libc::{AF_INET, AF_INET6, EADDRINUSE, SOCK_STREAM};

use super::scratch::DEVICES;
use crate::error::{ClonerResult, StepContext};

// From linux/bpf.h: commands, types of programs, places to attach them, and helper functions.
const LOAD: i32 = 5;
const ATTACH: i32 = 8;
const DEVICE_PROGRAM: u32 = 15;
const ADDRESS_PROGRAM: u32 = 18;
const AT_DEVICE: u32 = 6;
const AT_CONNECT: [u32; 2] = [10, 11];
const BESIDE_OTHERS: u32 = 2;
const RANDOM: i32 = 7;
const BIND: i32 = 64;

// Operations. `R` in a name means that the operand is a register, and not a number.
const LOAD_WORD: u8 = 0x61;
const STORE_HALF: u8 = 0x6a;
const STORE_HALF_R: u8 = 0x6b;
const STORE_DOUBLE: u8 = 0x7a;
const MOVE: u8 = 0xb7;
const MOVE_R: u8 = 0xbf;
const ADD: u8 = 0x07;
const AND: u8 = 0x57;
const OR: u8 = 0x47;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const JUMP_IF_EQUAL: u8 = 0x16;
const JUMP_UNLESS_EQUAL: u8 = 0x56;
const STACK: u8 = 10;

/// An operation, its target and source registers, an offset and a number.
type BpfInstruction = (u8, u8, u8, i16, i32);

/// Lets the copy open only the devices of its `/dev`. A cgroup beside the container's lacks the runtime's filter.
fn devices() -> Vec<BpfInstruction> {
    const CHARACTER_DEVICE: i32 = 2;
    // struct bpf_cgroup_dev_ctx: access and type, major, minor. A mismatch jumps to the refusal.
    let skip = |later: i16| DEVICES.len() as i16 + later;
    let mut program = vec![
        (LOAD_WORD, 2, 1, 0, 0),
        (AND, 2, 0, 0, 0xffff),
        (JUMP_UNLESS_EQUAL, 2, 0, skip(3), CHARACTER_DEVICE),
        (LOAD_WORD, 2, 1, 4, 0),
        (JUMP_UNLESS_EQUAL, 2, 0, skip(1), 1),
        (LOAD_WORD, 2, 1, 8, 0),
    ];
    program.extend(DEVICES.map(|(_, minor)| (JUMP_IF_EQUAL, 2, 0, 0, minor as i32)));
    program
}

/// Binds a TCP socket to a random port before it connects. The kernel would choose the port by a table of counters that
/// all network namespaces share, and that each connection advances.
fn random_port(family: i32, address_length: i32) -> Vec<BpfInstruction> {
    const TRIES: usize = 16;
    // The socket's type is at 32 in struct bpf_sock_addr. The address is built in the last 32 bytes of the stack.
    let mut program = vec![(MOVE_R, 6, 1, 0, 0), (LOAD_WORD, 2, 1, 32, 0), (JUMP_UNLESS_EQUAL, 2, 0, 0, SOCK_STREAM)];
    program.extend([-32, -24, -16, -8].map(|at| (STORE_DOUBLE, STACK, 0, at, 0)));
    program.push((STORE_HALF, STACK, 0, -32, family));
    let attempt = [
        // From 32768 to 49151, with the high byte first.
        (CALL, 0, 0, 0, RANDOM),
        (AND, 0, 0, 0, 0xff3f),
        (OR, 0, 0, 0, 0x80),
        (STORE_HALF_R, STACK, 0, -30, 0),
        (MOVE_R, 1, 6, 0, 0),
        (MOVE_R, 2, STACK, 0, 0),
        (ADD, 2, 0, 0, -32),
        (MOVE, 3, 0, 0, address_length),
        // A socket that has a port already gives another error.
        (CALL, 0, 0, 0, BIND),
        (JUMP_UNLESS_EQUAL, 0, 0, 0, -EADDRINUSE),
    ];
    program.extend(attempt.repeat(TRIES));
    program
}

/// Loads a program. Running past its end refuses the operation, and a jump with offset 0 allows it.
fn load(kind: u32, attach_type: u32, mut program: Vec<BpfInstruction>) -> io::Result<OwnedFd> {
    let allow = program.len() + 2;
    program.extend([(MOVE, 0, 0, 0, 0), (EXIT, 0, 0, 0, 0), (MOVE, 0, 0, 0, 1), (EXIT, 0, 0, 0, 0)]);
    let encode = |(index, (operation, target, source, offset, number)): (usize, BpfInstruction)| {
        let allows = offset == 0 && [JUMP_IF_EQUAL, JUMP_UNLESS_EQUAL].contains(&operation);
        let offset = if allows { (allow - index - 1) as i16 } else { offset };
        [&[operation, source << 4 | target][..], &offset.to_ne_bytes(), &number.to_ne_bytes()].concat()
    };
    let code: Vec<u8> = program.into_iter().enumerate().flat_map(encode).collect();
    // union bpf_attr: type and length, code, licence, and after the fields for logs and names, the place.
    let mut request = [0_u64; 9];
    request[..3].copy_from_slice(&[pair(kind, code.len() as u32 / 8), code.as_ptr() as u64, c"".as_ptr() as u64]);
    request[8] = pair(0, attach_type);
    // SAFETY: the call has just made this descriptor.
    bpf(LOAD, &request).map(|program| unsafe { OwnedFd::from_raw_fd(program) })
}

fn pair(first: u32, second: u32) -> u64 {
    u64::from(second) << 32 | u64::from(first)
}

fn bpf(command: i32, request: &[u64]) -> io::Result<i32> {
    // SAFETY: these commands only read the request, and the live buffers that it points to.
    match unsafe { libc::syscall(libc::SYS_bpf, command, request.as_ptr(), size_of_val(request)) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// Attaches the programs to a v2 cgroup.
pub fn attach(cgroup: &Path) -> ClonerResult<()> {
    static PROGRAMS: OnceLock<Vec<(u32, OwnedFd)>> = OnceLock::new();
    if PROGRAMS.get().is_none() {
        let all = [
            (DEVICE_PROGRAM, AT_DEVICE, devices()),
            (ADDRESS_PROGRAM, AT_CONNECT[0], random_port(AF_INET, 16)),
            (ADDRESS_PROGRAM, AT_CONNECT[1], random_port(AF_INET6, 28)),
        ];
        let loaded =
            all.into_iter().map(|(kind, attach_type, program)| Ok((attach_type, load(kind, attach_type, program)?)));
        let _ = PROGRAMS.set(loaded.collect::<io::Result<_>>().step("load the BPF programs of a copy's cgroup")?);
    }
    let cgroup = File::open(cgroup).step("open a copy's cgroup")?;
    PROGRAMS.get().into_iter().flatten().try_for_each(|(attach_type, program)| {
        let request = [pair(cgroup.as_raw_fd() as u32, program.as_raw_fd() as u32), pair(*attach_type, BESIDE_OTHERS)];
        bpf(ATTACH, &request).map(drop).step("attach a BPF program to a copy's cgroup")
    })
}
