//! Why a request has no reply from its sink.

use germline_flow::rules::RuleBreach;
use germline_protocol::call::DenialReason;

/// Why the copy gets a reply from Germline and not from the sink.
pub(crate) enum RequestFailure {
    /// No byte of the request was sent. The string is appended to the reason's message.
    Refused(DenialReason, String),
    /// Nor was any byte of this one.
    BreaksRules(RuleBreach),
    Lost(LostReply),
}

/// Why a request that may have reached the sink has no reply.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum LostReply {
    #[error("the connection failed")]
    Connection,
    #[error("its reply is in an encoding that cannot be searched for the secret")]
    Encoding,
    #[error("its reply may contain a token that cannot be replaced with a placeholder")]
    Token,
}

impl RequestFailure {
    pub fn refused(reason: DenialReason, detail: impl ToString) -> Self {
        Self::Refused(reason, format!(": {}", detail.to_string()))
    }
}

impl From<DenialReason> for RequestFailure {
    fn from(reason: DenialReason) -> Self {
        Self::Refused(reason, String::new())
    }
}
