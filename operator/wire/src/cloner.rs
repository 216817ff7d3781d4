//! What the broker asks of the cloner.
//!
//! One connection is a *lease* on one pod. It starts with [`Request::Attach`] and holds at most one process at a time.
//! When either side closes it, that process dies and the lease's checkpoint is removed.

use std::fmt;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use germline_flow::{File, Store};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::node::Method;

const MAX_MESSAGE: usize = 32 << 20;
const MAX_DESCRIPTORS: usize = 4;

/// It has no `Debug`, since a launch can hold a secret.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Waits until the pod's container runs, and checks that it runs the real placeholder. Gives [`Reply::Attached`].
    Attach(Attach),
    /// Starts a confined process. Gives the descriptors of its stdin, stdout and stderr.
    Start(Launch),
    /// Ends the process, and saves its files. Unless the method is `Restart`, it also tries to save the process
    /// itself. Gives [`Reply::Checkpointed`].
    Checkpoint { method: Option<Method> },
    /// Restores a checkpoint, this lease's or another's. Gives descriptors as `Start` does, and leaves the process frozen.
    Restore { checkpoint: u64 },
    /// Stops a restored process for good. From then on the lease takes only `Fork`.
    Stem,
    /// Makes a copy of the stem. Gives a connection, and then descriptors as `Start` does. The connection has
    /// one reply unasked, once the copy is made and frozen, and is then like a lease with that process.
    Fork,
    /// Has a restored or forked process renew its random numbers. It must be thawed for that.
    Renew,
    /// Has later forks fault in the pages that this one has used. Only the first fork can teach.
    Teach,
    /// Shows the running process some of the pod's data.
    Show(Data),
    /// Gives a socket that is bound to this address inside the network namespace of the process, or of the next one.
    Listen { address: SocketAddr, udp: bool },
    /// Gives an unconnected TCP socket of the pod's network namespace, or of the process's.
    Socket { ipv6: bool, inside: bool },
    /// Gives a file of the pod's volume, opened for reading, or no descriptor if there is no such file.
    Open { path: String },
    /// Gives the `cgroup.freeze`, the `cgroup.events` and the file for [`oom_kills`] of the process, or of the next one.
    Freezer,
    /// Gives [`Reply::Activity`].
    Activity,
    /// Sends SIGTERM to the process and all that it started.
    Terminate,
    /// Waits this long for the process to end by itself, then kills it. Gives [`Reply::Stopped`].
    Stop { grace_ms: u32 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attach {
    pub pod_uid: String,
    pub layout: Layout,
    /// It is a germline's pod, which mounts the configuration.
    pub germline: bool,
    /// The pod holds up to this many processes at once, and each has an equal part of its limits.
    pub shares: Option<u32>,
    /// The files and volumes that this pod mounts.
    pub files: Vec<File>,
    pub volumes: Vec<Store>,
}

/// The paths that a spec adds to its image. All of a server's processes have the same tree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    /// Folders that are empty until a file or a volume is shown there.
    pub data: Vec<String>,
    pub config: Vec<String>,
    /// Files that hold a credential or its placeholder.
    pub credentials: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Data {
    pub files: bool,
    pub volumes: bool,
    /// What is written to the volumes is thrown away.
    pub is_trial: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Attached(Image),
    Checkpointed(Checkpoint),
    Descriptors,
    Activity(Activity),
    Stopped(Exit),
    Failed(String),
}

/// What a process and all that it started are doing at one instant. Frozen ones seem idle.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Activity {
    /// A thread runs, wants to, or waits for a disk.
    Busy,
    /// With the microseconds of processor time that they have used.
    Idle {
        used: u64,
    },
    Ended,
}

/// What the container runtime knows of a pod's image.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Image {
    pub id: String,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub env: Vec<String>,
    pub working_dir: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Launch {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub working_dir: String,
    /// The PEM that replaces the image's CA bundles.
    pub ca: String,
    /// The contents of the layout's credential files.
    pub credentials: Vec<String>,
    /// For a copy, the checkpoint that has the configuration.
    pub checkpoint: Option<u64>,
    /// It also starts with the files that the germline wrote.
    pub inherits: bool,
    /// What it sees from its start.
    pub data: Data,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub id: u64,
    /// Of the process's images, or why there are none.
    pub digest: Result<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    OutOfMemory,
    /// It was still running, and the cloner killed it.
    Killed,
}

/// Reads the count from a cgroup's `memory.events` or `memory.oom_control`.
pub fn oom_kills(events: &[u8]) -> Option<u64> {
    str::from_utf8(events).ok()?.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was ended by signal {signal}"),
            Self::OutOfMemory => write!(f, "ran out of memory (see spec.resources.limits.memory)"),
            Self::Killed => write!(f, "closed its stdin or stdout"),
        }
    }
}

/// Sends a length, which carries the descriptors, and then that many bytes of JSON.
pub fn send(mut socket: &UnixStream, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let body = serde_json::to_vec(message)?;
    let frame = [&(body.len() as u32).to_le_bytes(), &body[..]].concat();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    let sent = rustix::net::sendmsg(socket, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)?;
    socket.write_all(&frame[sent..])
}

/// Receives what [`send`] sent. A closed connection is `UnexpectedEof`.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut length = [0; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let got = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            descriptors.extend(received);
        }
    }
    socket.read_exact(&mut length[got.bytes..])?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_MESSAGE {
        return Err(io::Error::other(format!("a message of {length} bytes is over the limit of {MAX_MESSAGE}")));
    }
    let mut body = vec![0; length];
    socket.read_exact(&mut body)?;
    Ok((serde_json::from_slice(&body)?, descriptors))
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_large_message_arrives_with_its_descriptor() {
        let (here, there) = UnixStream::pair().unwrap();
        let (reader, mut writer) = io::pipe().unwrap();
        let text = "x".repeat(1 << 20);
        let sent = text.clone();
        let sender = std::thread::spawn(move || send(&here, &sent, &[reader.as_fd()]).unwrap());
        let (got, mut descriptors) = receive::<String>(&there).unwrap();
        sender.join().unwrap();
        assert_eq!(got, text);

        writer.write_all(b"hello").unwrap();
        drop(writer);
        assert_eq!(io::read_to_string(std::fs::File::from(descriptors.remove(0))).unwrap(), "hello");
        assert_eq!(receive::<String>(&there).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
