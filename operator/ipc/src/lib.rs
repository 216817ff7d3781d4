//! Sends JSON messages with file descriptors over a blocking unix socket. The broker and the cloner talk this way.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::SockRef;

const MAX_MESSAGE: usize = 32 << 20;
const MAX_DESCRIPTORS: usize = 4;

/// Sends a length, which carries the descriptors, and then that many bytes of JSON.
pub fn send(socket: &impl AsFd, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let body = serde_json::to_vec(message)?;
    let frame = [&(body.len() as u32).to_le_bytes(), &body[..]].concat();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    let sent = rustix::net::sendmsg(socket, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)?;
    (&*SockRef::from(socket)).write_all(&frame[sent..])
}

/// Receives what [`send`] sent. A closed connection is `UnexpectedEof`.
pub fn receive<T: DeserializeOwned>(socket: &impl AsFd) -> io::Result<(T, Vec<OwnedFd>)> {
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
    (&*SockRef::from(socket)).read_exact(&mut length[got.bytes..])?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_MESSAGE {
        return Err(io::Error::other(format!("a message of {length} bytes is over the limit of {MAX_MESSAGE}")));
    }
    let mut body = vec![0; length];
    (&*SockRef::from(socket)).read_exact(&mut body)?;
    Ok((serde_json::from_slice(&body)?, descriptors))
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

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
