//! Everything that serving an authorized HTTP request needs.

use std::num::NonZeroU32;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use rmcp::model::ErrorCode;

use super::catalog::RouteServers;
use super::error::McpError;
use super::sdk::McpSdk;
use super::session::CallerSession;
use crate::audit::{Auditor, CallRecord};
use crate::auth::VerifiedCaller;
use crate::dispatch::ServerDirectory;
use crate::rate_limit::KeyedRateLimit;

/// Shared by all requests.
pub struct McpServices {
    pub directory: Arc<ServerDirectory>,
    pub auditor: Arc<Auditor>,
    pub rate_limit: CallRateLimit,
    pub sdk: McpSdk,
}

/// One HTTP request of an authorized caller.
pub struct McpContext {
    pub services: Arc<McpServices>,
    pub caller: Arc<VerifiedCaller>,
    /// `NAMESPACE` or `NAMESPACE/NAME`.
    pub route: String,
    pub servers: RouteServers,
    pub headers: HeaderMap,
}

impl McpContext {
    pub fn directory(&self) -> &ServerDirectory {
        &self.services.directory
    }

    pub fn session(&self) -> Option<CallerSession<'_>> {
        CallerSession::of(&self.headers, &self.caller.identity)
    }

    pub fn new_record(&self, method: Option<&str>) -> CallRecord {
        CallRecord::new(&self.services.auditor, &self.caller, self.route.clone(), method)
    }
}

/// Limits how many calls each account makes. It counts by account, because an account can make up users to act for.
pub struct CallRateLimit {
    per_second: NonZeroU32,
    accounts: KeyedRateLimit,
}

impl CallRateLimit {
    /// An idle account may make one second's worth of calls at once.
    pub fn new(per_second: NonZeroU32) -> Self {
        Self { per_second, accounts: KeyedRateLimit::new(per_second, per_second) }
    }

    pub fn admit(&self, caller: &VerifiedCaller) -> Result<(), McpError> {
        if self.accounts.try_acquire(&caller.account) {
            return Ok(());
        }
        let why =
            format!("{} may make {} calls a second; this one was not run", caller.account_name(), self.per_second);
        Err(McpError::new(StatusCode::TOO_MANY_REQUESTS, ErrorCode::INVALID_REQUEST, why))
    }
}
