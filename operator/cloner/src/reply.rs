//! Sends replies to the broker.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use germline_protocol::cloner::{ClonerReply, Exit};

use crate::error::ClonerResult;

/// A reply for the broker, with the file descriptors that go with it.
pub type BrokerAnswer = ClonerResult<(ClonerReply, Vec<OwnedFd>)>;

/// Sends an answer. Returns false if the broker has disconnected.
pub fn reply(broker: &UnixStream, answer: BrokerAnswer) -> bool {
    let (reply, descriptors) = answer.unwrap_or_else(|error| (ClonerReply::Failed(error.to_failure()), vec![]));
    germline_ipc::send(broker, &reply, &descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>()).is_ok()
}

/// Interprets a wait status. `by_itself` means that the process had ended before it was killed.
pub fn exit_of(status: i32, by_itself: bool, out_of_memory: bool) -> Exit {
    match libc::WTERMSIG(status) {
        _ if out_of_memory => Exit::OutOfMemory,
        0 => Exit::Code(libc::WEXITSTATUS(status)),
        libc::SIGKILL if !by_itself => Exit::Killed,
        signal => Exit::Signal(signal),
    }
}
