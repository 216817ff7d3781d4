//! Splits the body of a Streamable HTTP response into messages.
//!
//! rmcp's HTTP client would parse each server-sent event into its typed structs, so it cannot give the original text.

use std::future::ready;
use std::io;
use std::num::NonZeroUsize;

use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::{Response, header};
use http_body_util::BodyExt;
use rmcp::transport::common::http_header::EVENT_STREAM_MIME_TYPE;
use sse_core::{MessageEvent, SseDecoder, SseEvent};

/// How much of a message that is too large is kept.
const HEAD_BYTES: usize = 1024;

/// The text of each message: the data of each event in an event stream, or else the whole body.
///
/// A message of more than `limit` bytes gives the error `FileTooLarge`. For an event, the error's text is its start, and
/// the stream goes on.
pub fn messages<B>(response: Response<B>, limit: usize) -> BoxStream<'static, io::Result<Vec<u8>>>
where
    B: hyper::body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let kind = response.headers().get(header::CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
    let chunks = response.into_body().into_data_stream().map_err(io::Error::other);
    if !kind.is_some_and(|kind| kind.starts_with(EVENT_STREAM_MIME_TYPE.as_bytes())) {
        let whole = chunks.try_fold(Vec::new(), move |mut whole, chunk| {
            whole.extend_from_slice(&chunk);
            ready(if whole.len() > limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(whole) })
        });
        return futures::stream::once(whole).boxed();
    }
    let (mut decoder, mut unread) = (SseDecoder::with_limit(NonZeroUsize::MAX), 0);
    let mut decode = move |mut chunk: Bytes| {
        if unread / 2 > limit {
            return vec![Err(io::ErrorKind::FileTooLarge.into())];
        } else if unread > limit {
            // Past the limit, the rest of a line is left out.
            chunk.advance(chunk.iter().position(|c| *c == b'\n').unwrap_or(chunk.len()));
        }
        let mut messages = Vec::new();
        while !chunk.is_empty() {
            let (before, event) = (chunk.len(), decoder.next(&mut chunk));
            unread += before - chunk.len();
            let Some(Ok(SseEvent::Message(MessageEvent { data, .. }))) = event else { continue };
            messages.push(match std::mem::take(&mut unread) > limit {
                true => Err(io::Error::new(io::ErrorKind::FileTooLarge, &data[..data.floor_char_boundary(HEAD_BYTES)])),
                false => Ok(data.into_bytes()),
            });
        }
        messages
    };
    let events = chunks.map_ok(move |chunk| futures::stream::iter(decode(chunk))).try_flatten();
    events.try_filter(|data| ready(!data.is_empty())).boxed()
}

#[cfg(test)]
mod tests {
    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;

    async fn read(kind: &str, chunks: &'static [impl AsRef<[u8]> + Sync]) -> Result<Vec<Vec<u8>>, io::ErrorKind> {
        let frames = chunks.iter().map(|chunk| io::Result::Ok(Frame::data(Bytes::from_static(chunk.as_ref()))));
        let response = Response::builder().header(header::CONTENT_TYPE, kind);
        let response = response.body(StreamBody::new(futures::stream::iter(frames))).unwrap();
        messages(response, 16).try_collect().await.map_err(|error| error.kind())
    }

    #[tokio::test]
    async fn unknown_lines_and_broken_characters_do_not_end_a_stream() {
        let events: &[&[u8]] = &[b"oops\ndata: 1\n\n", b"a: b\ndata: \xff\n\n", b"id:\nid:\ndata:3\n\n"];
        assert_eq!(read("text/event-stream", events).await, Ok(["1", "\u{fffd}", "3"].map(Into::into).into()));
    }

    #[tokio::test]
    async fn the_limit_applies_to_each_event_or_to_a_whole_body() {
        let events = &["data: 12345\n\n", "data: 67", "890\n\n"];
        assert_eq!(read("Text/Event-Stream", events).await, Ok(vec![b"12345".into(), b"67890".into()]));
        assert_eq!(
            read("text/event-stream", &["data: 12345", "6789012345", "6", "7\n\n"]).await,
            Err(io::ErrorKind::FileTooLarge)
        );
        assert_eq!(read("application/json", &["123", "45"]).await, Ok(vec![b"12345".into()]));
        assert_eq!(read("application/json", events).await, Err(io::ErrorKind::FileTooLarge));
    }
}
