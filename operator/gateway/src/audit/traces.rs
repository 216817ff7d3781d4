//! Exports OpenTelemetry spans for calls, as OTLP over HTTP.
//!
//! The gateway makes all of a call's spans, so no node needs a route to the collector. A span holds nothing that is not
//! also in the receipt, and leaves out the caller.

use std::time::{Duration, SystemTime};

use germline_protocol::call::Outcome;
use germline_receipt::Receipt;
use http::{HeaderMap, HeaderValue, header};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use prost::Message;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// How many calls' spans may wait for the collector. Later ones are dropped.
const BACKLOG: usize = 2048;
const BATCH: usize = 256;
const BATCH_DELAY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(id = "traces")]
pub struct TraceOptions {
    /// The OTLP/HTTP endpoint of an OpenTelemetry collector, without `/v1/traces`. Tracing is off if this is not set.
    #[arg(long, value_parser = crate::url::base_url)]
    otlp_endpoint: Option<String>,
    /// The fraction of calls to trace, from 0 to 1. A call with a `traceparent` follows its sampled flag instead.
    #[arg(long, default_value_t = 1.0)]
    trace_ratio: f64,
}

pub struct TraceExporter {
    ratio: f64,
    outbox: mpsc::Sender<Vec<Span>>,
}

/// A call's position in a trace.
pub struct TraceContext {
    trace: Vec<u8>,
    /// Empty if the call is the trace's root.
    parent: Vec<u8>,
}

impl TraceExporter {
    /// Also returns the task that sends the spans. It flushes and ends once `closing` is cancelled.
    pub fn new(options: TraceOptions, closing: CancellationToken) -> Option<(Self, impl Future<Output = ()>)> {
        let url = format!("{}/v1/traces", options.otlp_endpoint?.trim_end_matches("/v1/traces"));
        let (outbox, mut calls) = mpsc::channel(BACKLOG);
        let exporting = async move {
            while !(closing.is_cancelled() && calls.is_empty()) {
                if calls.len() < BATCH {
                    closing.run_until_cancelled(tokio::time::sleep(BATCH_DELAY)).await;
                }
                let spans: Vec<_> = std::iter::from_fn(|| calls.try_recv().ok()).take(BATCH).flatten().collect();
                if let Err(error) = export(&url, spans).await {
                    tracing::warn!(%error, "cannot export traces");
                }
            }
        };
        Some((Self { ratio: options.trace_ratio, outbox }, exporting))
    }

    /// Returns `None` if the call is not sampled.
    pub fn context(&self, traceparent: Option<&str>) -> Option<TraceContext> {
        match traceparent.and_then(parse_traceparent) {
            Some((context, is_sampled)) => is_sampled.then_some(context),
            None => (rand::random::<f64>() < self.ratio)
                .then(|| TraceContext { trace: rand::random::<[u8; 16]>().into(), parent: Vec::new() }),
        }
    }

    /// Records a call that has just ended. `queue` is when its wait for a copy began and ended, from the call's start.
    pub fn record(
        &self,
        context: TraceContext,
        receipt: &Receipt,
        outcome: Option<Outcome>,
        took: Duration,
        queue: Option<[Duration; 2]>,
    ) {
        let began = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(took);
        let span = |name: String, parent: &[u8], [from, to]: [Duration; 2], attributes| Span {
            trace_id: context.trace.clone(),
            span_id: rand::random::<[u8; 8]>().into(),
            parent_span_id: parent.into(),
            name,
            kind: SpanKind::Internal.into(),
            start_time_unix_nano: (began + from).as_nanos() as u64,
            end_time_unix_nano: (began + to).as_nanos() as u64,
            attributes,
            ..Span::default()
        };
        let (method, tool) =
            (receipt.method.as_deref().unwrap_or_default(), receipt.tool.as_deref().unwrap_or_default());
        let labels = attributes([
            ("mcp.method.name", method),
            ("gen_ai.tool.name", if tool == method { "" } else { tool }),
            ("germline.server", &receipt.server),
            ("germline.call", &receipt.call),
            ("germline.outcome", &receipt.outcome),
        ]);
        let name = if tool.is_empty() || tool == method { method.into() } else { format!("{method} {tool}") };
        let has_failed = outcome.is_some_and(|outcome| outcome != Outcome::Ok);
        let status = has_failed.then(|| Status { code: StatusCode::Error.into(), message: receipt.outcome.clone() });
        let call = Span {
            kind: SpanKind::Server.into(),
            status,
            ..span(name, &context.parent, [Duration::ZERO, took], labels)
        };

        let mut spans = Vec::new();
        if let Some([from, to]) = queue.map(|queue| queue.map(|time| time.min(took))) {
            spans.push(span("queue".into(), &call.span_id, [from, to], Vec::new()));
            spans.extend(receipt.copies.iter().flatten().map(|copy| {
                let sink = copy.sink.as_deref().unwrap_or_default();
                let labels = [
                    ("germline.sink", sink),
                    ("germline.copy_method", copy.method.into()),
                    ("k8s.pod.name", &copy.pod),
                ];
                span(format!("copy {sink}").trim_end().into(), &call.span_id, [to, took], attributes(labels))
            }));
        }
        spans.push(call);
        let _ = self.outbox.try_send(spans);
    }
}

/// Parses a W3C `traceparent`, and returns its sampled flag too. A later version may have more fields.
pub fn parse_traceparent(header: &str) -> Option<(TraceContext, bool)> {
    let mut fields = header.trim().split('-').map(|field| hex::decode(field).ok());
    let mut next = |length| fields.next()?.filter(|bytes| bytes.len() == length);
    let (version, trace, parent, flags) = (next(1)?[0], next(16)?, next(8)?, next(1)?[0]);
    let is_set = |id: &[u8]| id.iter().any(|byte| *byte != 0);
    let is_valid = version != 0xff && is_set(&trace) && is_set(&parent) && (version > 0 || fields.next().is_none());
    is_valid.then_some((TraceContext { trace, parent }, flags & 1 == 1))
}

fn attributes<const N: usize>(pairs: [(&str, &str); N]) -> Vec<KeyValue> {
    let attribute = |(key, text): (&str, &str)| KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(any_value::Value::StringValue(text.into())) }),
        ..KeyValue::default()
    };
    pairs.into_iter().filter(|(_, text)| !text.is_empty()).map(attribute).collect()
}

async fn export(url: &str, spans: Vec<Span>) -> std::io::Result<()> {
    if spans.is_empty() {
        return Ok(());
    }
    let service = attributes([("service.name", "germline"), ("service.version", env!("CARGO_PKG_VERSION"))]);
    let request = ExportTraceServiceRequest {
        resource_spans: vec![ResourceSpans {
            resource: Some(Resource { attributes: service, ..Resource::default() }),
            scope_spans: vec![ScopeSpans { spans, ..ScopeSpans::default() }],
            ..ResourceSpans::default()
        }],
    };
    let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"))]);
    match germline_net::web::post(url, headers, request.encode_to_vec().into()).await? {
        status if status.is_success() => Ok(()),
        status => Err(std::io::Error::other(format!("the collector answered {status}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_followed() {
        let (trace, span) = ("ab".repeat(16), "cd".repeat(8));
        let sampled = |header: String| parse_traceparent(&header).map(|(_, is_sampled)| is_sampled);
        assert_eq!(sampled(format!("00-{trace}-{span}-01")), Some(true));
        assert_eq!(sampled(format!("01-{trace}-{span}-02-more")), Some(false));
        let zero = "0".repeat(32);
        for bad in
            [format!("00-{zero}-{span}-01"), format!("ff-{trace}-{span}-01"), format!("00-{trace}-{span}-01-x"), trace]
        {
            assert_eq!(sampled(bad), None);
        }
    }
}
