//! This crate's parsers, for `fuzz/run`.

use crate::rpc::{self, Message};
use crate::session::{Session, Ticket};

/// Lines of `NAME:VALUE`, and then a body.
pub fn request(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let (head, body) = text.rsplit_once('\n').unwrap_or(("", &text));
    let header =
        |line: &str| line.split_once(':').and_then(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
    let headers = head.lines().filter_map(header).collect::<Vec<(http::HeaderName, _)>>().into_iter().collect();
    if let Ok(Message::Request(request)) =
        rpc::parse(body.as_bytes()).and_then(|message| Message::read(message, &headers))
    {
        let _ = (request.level(), request.check_headers(&headers, &request.params["schema"]));
    }
    let _ = Session::of(&headers, "").map(|session| session.capabilities());
    let _ = (Ticket::parse(body), crate::traces::parse(body), crate::endpoint::route(body));
}
