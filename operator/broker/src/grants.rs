//! Checks the grant that comes with each call. A grant is a single-use token with which the gateway authorizes one call
//! on one broker.

use std::collections::BTreeSet;
use std::sync::Arc;

use germline_flow::Arguments;
use germline_protocol::call::{Call, CallerInfo, Refusal, Subject};
use germline_protocol::evidence::Revision;
use germline_protocol::grant::{Grant, LIFE};
use germline_protocol::node::ServerId;
use germline_protocol::replay::Staging;
use germline_receipt::digest;
use parking_lot::Mutex;

/// A call that may be queued: its grant has been redeemed, or the broker made the call itself.
pub struct AcceptedCall {
    pub server: ServerId,
    pub subject: Subject,
    pub arguments: Arguments,
    pub caller: CallerInfo,
    pub mode: CallMode,
}

/// Only a call with a grant can reach a sink.
pub enum CallMode {
    Live(Grant),
    /// One copy runs against mock sinks, and the result is a transcript of what it would have sent.
    Replay(Grant, Staging),
    /// A replay that the broker starts while it looks for a witness against this revision.
    WitnessSearch {
        revision: Arc<Revision>,
        staging: Staging,
    },
}

impl CallMode {
    /// The name of the revision and the digest of the policy under which the call may run.
    pub fn revision_and_policy(&self) -> (&str, &str) {
        match self {
            Self::Live(grant) | Self::Replay(grant, _) => (&grant.revision, &grant.policy),
            Self::WitnessSearch { revision, .. } => (&revision.name, &revision.policy),
        }
    }

    /// The mock sinks' replies, if the call is a replay.
    pub fn staging(&self) -> Option<&Staging> {
        match self {
            Self::Live(_) => None,
            Self::Replay(_, staging) | Self::WitnessSearch { staging, .. } => Some(staging),
        }
    }
}

pub struct GrantChecker {
    /// Random, and new at each start. A restarted broker has forgotten which grants were used, so it must accept none
    /// that was issued before.
    pub broker_id: String,
    used: Mutex<UsedGrants>,
}

#[derive(Default)]
struct UsedGrants {
    /// The expiry time and id of each used grant that has not expired.
    unexpired: BTreeSet<(u64, u128)>,
    /// The latest expiry time among the grants that were removed from the set. They stay invalid even if the clock steps
    /// back.
    forgotten_until: u64,
}

impl GrantChecker {
    pub fn new() -> Self {
        Self { broker_id: format!("{:032x}", rand::random::<u128>()), used: Mutex::default() }
    }

    /// Uses up the call's grant. `now` is in seconds since 1970.
    ///
    /// The grant's revision and policy are checked later, when the call gets its copies.
    pub fn redeem(&self, call: Call, now: u64) -> Result<AcceptedCall, Refusal> {
        let subject_digest = Grant::subject_of(&call);
        let Call { server, subject, arguments, caller_info: caller, replay, grant } = call;
        if grant.broker != self.broker_id {
            return Err(Refusal::NotServing);
        }
        if grant.subject != subject_digest || grant.arguments != digest::arguments(&grant.salt, &arguments) {
            return Err(Refusal::GrantMismatch);
        }
        self.used.lock().insert(&grant, now)?;
        let mode = match replay {
            Some(staging) => CallMode::Replay(grant, staging),
            None => CallMode::Live(grant),
        };
        Ok(AcceptedCall { server, subject, arguments, caller, mode })
    }
}

impl UsedGrants {
    fn insert(&mut self, grant: &Grant, now: u64) -> Result<(), Refusal> {
        while let Some((expires, _)) = self.unexpired.first().copied().filter(|(expires, _)| *expires <= now) {
            self.unexpired.pop_first();
            self.forgotten_until = expires;
        }
        if grant.expires <= now.max(self.forgotten_until) || grant.expires > now + 2 * LIFE.as_secs() {
            return Err(Refusal::GrantExpired);
        }
        self.unexpired.insert((grant.expires, grant.id)).then_some(()).ok_or(Refusal::GrantUsed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(checker: &GrantChecker, id: u128, expires: u64) -> Call {
        let (server, arguments, caller_info, replay, grant) = Default::default();
        let call = Call { server, subject: Subject::tool("t"), arguments, caller_info, replay, grant };
        let (subject, arguments) = (Grant::subject_of(&call), digest::arguments("", &call.arguments));
        let broker = checker.broker_id.clone();
        Call { grant: Grant { id, expires, broker, subject, arguments, ..Grant::default() }, ..call }
    }

    #[test]
    fn a_grant_works_once_even_if_the_broker_restarts() {
        let checker = GrantChecker::new();
        assert!(checker.redeem(call(&checker, 1, 130), 100).is_ok());
        assert_eq!(checker.redeem(call(&checker, 1, 130), 129).err(), Some(Refusal::GrantUsed));
        assert_eq!(GrantChecker::new().redeem(call(&checker, 1, 130), 100).err(), Some(Refusal::NotServing));
    }

    #[test]
    fn an_expired_grant_is_forgotten_and_stays_invalid_if_the_clock_steps_back() {
        let checker = GrantChecker::new();
        assert!(checker.redeem(call(&checker, 1, 130), 100).is_ok());
        assert!(checker.redeem(call(&checker, 2, 160), 130).is_ok());
        assert_eq!(checker.used.lock().unexpired.len(), 1);
        assert_eq!(checker.redeem(call(&checker, 1, 130), 100).err(), Some(Refusal::GrantExpired));
    }

    #[test]
    fn a_grant_from_far_in_the_future_is_refused() {
        let checker = GrantChecker::new();
        assert_eq!(checker.redeem(call(&checker, 1, 1000), 130).err(), Some(Refusal::GrantExpired));
    }

    #[test]
    fn a_grant_covers_only_its_own_call_and_a_mismatch_does_not_use_it_up() {
        let checker = GrantChecker::new();
        let changes: [fn(&mut Call); 6] = [
            |call| _ = call.arguments.insert("note".into(), "more".into()),
            |call| call.subject = Subject::tool("other"),
            |call| call.server.name = "other".into(),
            |call| call.caller_info.identity = "other".into(),
            |call| call.caller_info.capabilities = germline_flow::Input::ALL.into(),
            |call| call.replay = Some(Staging::default()),
        ];
        for change in changes {
            let mut call = call(&checker, 1, 130);
            change(&mut call);
            assert_eq!(checker.redeem(call, 100).err(), Some(Refusal::GrantMismatch));
        }
        assert!(checker.redeem(call(&checker, 1, 130), 100).is_ok());
    }
}
