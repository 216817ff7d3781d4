//! HTTP bodies and headers as they pass through the proxy.

use std::io;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use http::HeaderMap;
use http::header::{self, HeaderName};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;

pub(crate) type ProxyBody = UnsyncBoxBody<Bytes, io::Error>;

pub(crate) type ByteStream = BoxStream<'static, io::Result<Bytes>>;

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
pub(crate) fn full_body(bytes: impl Into<Bytes>) -> ProxyBody {
    Full::new(bytes.into()).map_err(io::Error::other).boxed_unsync()
}

pub(crate) fn data_body(chunks: impl futures::Stream<Item = io::Result<Bytes>> + Send + 'static) -> ProxyBody {
    frame_body(chunks.map_ok(Frame::data))
}

pub(crate) fn frame_body(frames: impl futures::Stream<Item = io::Result<Frame<Bytes>>> + Send + 'static) -> ProxyBody {
    StreamBody::new(frames).boxed_unsync()
}

pub(crate) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().flat_map(|value| value.as_bytes().split(|c| *c == b','));
    for name in listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect::<Vec<_>>() {
        headers.remove(name);
    }
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}
