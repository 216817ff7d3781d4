//! The entry point through which `fuzz/run` tests this crate's parsers.

use crate::mcp::McpSdk;
use crate::mcp::message::{self, CallerMessage};
use crate::mcp::reply::ReplyStream;
use crate::mcp::session::{CallerSession, PendingInputId};

/// The input is header lines of the form `NAME:VALUE`, followed by one line with the body.
pub fn request(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let (head, body) = text.rsplit_once('\n').unwrap_or(("", &text));
    let header =
        |line: &str| line.split_once(':').and_then(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
    let headers = head.lines().filter_map(header).collect::<Vec<(http::HeaderName, _)>>().into_iter().collect();
    if let Ok(CallerMessage::Request(request)) =
        message::parse(body).and_then(|message| CallerMessage::read(message, &headers))
    {
        let _ = (request.level(), request.check_argument_headers(&headers, &request.params["schema"]));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("it has no I/O");
        let _ = runtime.block_on(McpSdk::default().serve("", &request, &headers, None, &ReplyStream::closed()));
    }
    let _ = CallerSession::of(&headers, "").map(|session| session.capabilities());
    let _ = (PendingInputId::parse(body), crate::audit::parse_traceparent(body), crate::endpoint::routes::route(body));
}
