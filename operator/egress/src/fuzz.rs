//! This crate's parsers, for `fuzz/run`.

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use germline_flow::{Credential, Delivery, Host, KeyRef};
use http::{HeaderMap, HeaderValue};

use crate::credential::{Secret, Swap, Vault};
use crate::scrub::Scrubber;
use crate::{token, tunnel};

const SECRET: &[u8] = b"s3cr";

/// What a sink sends, in pieces whose size the first byte gives.
pub fn reply(data: &[u8]) {
    let [size, data @ ..] = data else { return };
    let (pieces, scrubber) =
        (|| data.chunks(usize::from(size % 16) + 1), Scrubber::from_pairs(vec![(SECRET.into(), b"<>".into())]));
    let mut streaming = scrubber.clone();
    let mut output: Vec<u8> = pieces().flat_map(|piece| streaming.push(piece, false)).collect();
    output.extend(streaming.push(&[], true));
    assert!(output == scrubber.clone().push(data, true) && memchr::memmem::find(&output, SECRET).is_none());

    tunnel::reframe(data, Vec::new(), scrubber).now_or_never();
    let body =
        futures::stream::iter(pieces().map(|piece| Ok(Bytes::copy_from_slice(piece))).collect::<Vec<_>>()).boxed();
    if let Some(Ok(body)) = token::hold_back(&Vault::default(), body, size & 16 != 0, size & 32 != 0).now_or_never() {
        body.try_collect::<Vec<_>>().now_or_never();
    }
}

/// A header, a query and a form of a copy. No secret is put in for a host that it is not for.
pub fn request(data: &[u8]) {
    let (key, api) = (KeyRef { name: "s".into(), key: "k".into() }, Host::Name("api.example".into()));
    let deliveries =
        [Delivery::Header("authorization".into()), Delivery::Query("key".into()), Delivery::Form("key".into())];
    let credentials = deliveries.map(|delivery| Credential {
        secret: Some(key.clone()),
        name: "T".into(),
        placeholder: "PH".into(),
        delivery,
        hosts: vec![api.clone()],
    });
    let secrets = Secret::new(SECRET).into_iter().map(|secret| (key.clone(), secret)).collect();
    for host in [&api, &Host::Name("other.example".into())] {
        let mut swap = Swap { credentials: &credentials, secrets: &secrets, vault: &Vault::default(), host, count: 0 };
        let mut headers =
            HeaderMap::from_iter(HeaderValue::from_bytes(data).map(|value| (http::header::AUTHORIZATION, value)));
        let _ = (swap.headers(&mut headers), swap.fields(data, Delivery::Query), swap.fields(data, Delivery::Form));
        assert!(*host == api || swap.count == 0);
    }
    crate::credential::is_grant(data);
}
