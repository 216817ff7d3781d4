//! Recordings, from which `germline learn` writes a spec. They are replays in which every host exists, and in which the
//! requests are kept whole. No request is sent.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wildmatch::WildMatch;

/// The world that a recorded call finds.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RecordingSetup {
    /// The ports that every host has open, besides 80 and 443.
    pub ports: Vec<u16>,
    /// The first that matches answers a request. Other requests get `{}`.
    pub replies: Vec<StubReply>,
}

/// Users write these in a file of example calls.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StubReply {
    /// The method, a space and the path, in which `*` is any text.
    pub request: String,
    /// Any host, if this is not set.
    pub host: Option<String>,
    /// Text that the request's body must contain.
    pub containing: Option<String>,
    pub status: Option<u16>,
    /// A string is sent as plain text.
    #[serde(default, deserialize_with = "crate::json::value")]
    pub body: Value,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Recording {
    pub requests: Vec<RecordedRequest>,
    /// Whether the server made more or larger requests than can be kept.
    pub is_incomplete: bool,
    pub succeeded: bool,
    /// The start of the result, or of the reason that there is none.
    pub result: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RecordedRequest {
    pub method: String,
    /// As in `https://api.example`.
    pub origin: String,
    pub path: String,
    pub query: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl StubReply {
    pub fn answers(&self, request: &RecordedRequest) -> bool {
        let host = germline_flow::Origin::of(&request.origin).map(|origin| origin.host.to_string());
        WildMatch::new(&self.request).matches(&format!("{} {}", request.method, request.path))
            && self.host.as_ref().is_none_or(|own| Some(own) == host.as_ref())
            && self.containing.as_ref().is_none_or(|text| String::from_utf8_lossy(&request.body).contains(text))
    }
}
