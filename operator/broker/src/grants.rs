//! Checks each call's grant, and uses it up.

use std::collections::BTreeSet;

use germline_protocol::call::{Call, Refusal};
use germline_protocol::grant::{Grant, LIFE};
use germline_receipt::digest;
use parking_lot::Mutex;

pub struct Grants {
    /// Names this run of the broker.
    pub broker: String,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    /// The expiry and the id of each grant that has been used, and has not expired.
    grants: BTreeSet<(u64, u128)>,
    /// The latest expiry among those that have been forgotten. A clock that steps back cannot revive them.
    forgotten: u64,
}

impl Grants {
    pub fn new() -> Self {
        Self { broker: format!("{:032x}", rand::random::<u128>()), used: Mutex::default() }
    }

    /// `now` is in seconds since 1970. The grant's revision is checked when the call gets its copies.
    pub fn redeem(&self, call: &Call, now: u64) -> Result<(), Refusal> {
        let grant = &call.grant;
        if grant.broker != self.broker {
            return Err(Refusal::NotServing);
        } else if grant.subject != Grant::subject_of(call)
            || grant.arguments != digest::arguments(&grant.salt, &call.arguments)
        {
            return Err(Refusal::GrantMismatch);
        }

        let mut used = self.used.lock();
        while let Some((expires, _)) = used.grants.first().copied().filter(|(expires, _)| *expires <= now) {
            used.grants.pop_first();
            used.forgotten = expires;
        }
        if grant.expires <= now.max(used.forgotten) || grant.expires > now + 2 * LIFE.as_secs() {
            return Err(Refusal::GrantExpired);
        }
        used.grants.insert((grant.expires, grant.id)).then_some(()).ok_or(Refusal::GrantUsed)
    }
}

#[cfg(test)]
mod tests {
    use germline_protocol::call::Subject;

    use super::*;

    fn call(grants: &Grants, id: u128, expires: u64) -> Call {
        let (server, arguments, asker, replay, grant) = Default::default();
        let mut call = Call { server, subject: Subject::tool("t"), arguments, asker, replay, grant };
        let (subject, arguments) = (Grant::subject_of(&call), digest::arguments("", &call.arguments));
        call.grant = Grant { id, expires, broker: grants.broker.clone(), subject, arguments, ..Grant::default() };
        call
    }

    #[test]
    fn a_grant_works_once_even_if_the_broker_restarts_or_its_clock_steps_back() {
        let grants = Grants::new();
        let first = call(&grants, 1, 130);
        assert!(grants.redeem(&first, 100).is_ok());
        assert!(matches!(grants.redeem(&first, 129), Err(Refusal::GrantUsed)));
        assert!(matches!(Grants::new().redeem(&first, 100), Err(Refusal::NotServing)));
        assert!(grants.redeem(&call(&grants, 2, 160), 130).is_ok());
        assert_eq!(grants.used.lock().grants.len(), 1);
        assert!(matches!(grants.redeem(&first, 100), Err(Refusal::GrantExpired)));
        assert!(matches!(grants.redeem(&call(&grants, 3, 1000), 130), Err(Refusal::GrantExpired)));
    }
}
