//! Keeps a request of a recording, and answers it from the recording's stubs.

use germline_flow::Origin;
use germline_flow::rules::MAX_BODY_BYTES;
use germline_protocol::recording::{RecordedRequest, StubReply};
use http::request::Parts;
use http::{Response, StatusCode, header};
use serde_json::Value;

use super::checked::read_body;
use crate::body::{ProxyBody, full_body};
use crate::call::state::CallNetwork;

const MAX_REQUESTS: usize = 256;

pub(crate) async fn record(
    call: &CallNetwork,
    replies: &[StubReply],
    origin: &Origin,
    head: Parts,
    body: ProxyBody,
) -> Response<ProxyBody> {
    let _permit = call.check_permits.acquire().await;
    let body = read_body(body).await;
    let text = |(name, value): (&header::HeaderName, &header::HeaderValue)| {
        (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
    };
    let request = RecordedRequest {
        method: head.method.to_string(),
        origin: origin.to_string(),
        path: head.uri.path().into(),
        query: head.uri.query().unwrap_or_default().into(),
        headers: head.headers.iter().map(text).collect(),
        body: body.clone().unwrap_or_default().into(),
    };
    let stub = replies.iter().find(|stub| stub.answers(&request));
    call.update_record(|record| {
        let recording = &mut record.recording;
        let size = |request: &RecordedRequest| {
            let headers: usize = request.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
            request.path.len() + request.query.len() + headers + request.body.len()
        };
        let total: usize = recording.requests.iter().chain([&request]).map(size).sum();
        let fits = body.is_ok() && recording.requests.len() < MAX_REQUESTS && total <= MAX_BODY_BYTES;
        recording.is_incomplete |= !fits;
        recording.requests.extend(fits.then_some(request));
    });

    let (kind, body) = match stub.map(|stub| &stub.body) {
        Some(Value::String(text)) => ("text/plain; charset=utf-8", text.clone()),
        None | Some(Value::Null) => ("application/json", "{}".into()),
        Some(json) => ("application/json", json.to_string()),
    };
    let status = stub.and_then(|stub| StatusCode::from_u16(stub.status?).ok()).unwrap_or(StatusCode::OK);
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, kind);
    response.body(full_body(body)).expect("the parts are valid")
}
