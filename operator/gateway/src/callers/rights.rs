//! What RBAC allows a caller.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, Client};

use super::budget::{self, Budget};
use super::memory::{Memory, NO_LASTS};
use super::{Caller, Error};

const GROUP: &str = "germline.dev";
/// How long a new right may take to show on a namespace's route, where each request asks about every server.
const UNLISTED_LASTS: Duration = Duration::from_secs(5);

/// The budgets go by the account, since it can choose the users for whom it acts.
pub struct Rights {
    client: Client,
    memory: Memory<()>,
    new: Budget,
    listings: Budget,
    /// For rights that the caller had at the last review.
    renewals: Budget,
}

impl Rights {
    pub fn new(client: Client) -> Self {
        let [new, listings, renewals] = [budget::NEW, budget::ROUTINE, budget::ROUTINE].map(Budget::new);
        Self { client, memory: Memory::default(), new, listings, renewals }
    }

    /// With no `server`, asks about every server of the namespace.
    pub async fn may_invoke(&self, caller: &Caller, namespace: &str, server: Option<&str>) -> Result<bool, Error> {
        self.has_any(caller, &[invoke(namespace, server)], &self.new, NO_LASTS).await
    }

    /// The same for one of the servers behind a namespace's route.
    pub async fn may_list(&self, caller: &Caller, namespace: &str, server: &str) -> Result<bool, Error> {
        self.has_any(caller, &[invoke(namespace, Some(server))], &self.listings, UNLISTED_LASTS).await
    }

    /// The caller `user`, if `account` may act for them at the servers of this namespace.
    ///
    /// The right is `impersonate` on Germline's own `users`, which gives nothing at the API server. Kubernetes's
    /// `impersonate` is accepted too, since its holder could log in as the user anyway.
    pub async fn act_for(&self, account: &Caller, namespace: &str, user: &str) -> Result<Option<Caller>, Error> {
        let impersonate = |group: &str, namespace: Option<&str>| ResourceAttributes {
            group: Some(group.into()),
            resource: Some("users".into()),
            verb: Some("impersonate".into()),
            namespace: namespace.map(Into::into),
            name: Some(user.into()),
            ..Default::default()
        };
        let rights = [impersonate(GROUP, Some(namespace)), impersonate("", None)];
        Ok(self.has_any(account, &rights, &self.new, NO_LASTS).await?.then(|| {
            let groups = Some(vec!["system:authenticated".into()]);
            let person = Caller::new(UserInfo { username: Some(user.into()), groups, ..Default::default() }, None);
            Caller { account: account.account.clone(), actor: Some(account.name().into()), ..person }
        }))
    }

    async fn has_any(
        &self,
        caller: &Caller,
        rights: &[ResourceAttributes],
        budget: &Budget,
        no_lasts: Duration,
    ) -> Result<bool, Error> {
        let review = |had_it| async move {
            for right in rights {
                if had_it { &self.renewals } else { budget }.spend(&caller.account)?;
                if self.ask(caller, right).await? {
                    return Ok(Some(()));
                }
            }
            Ok(None)
        };
        Ok(self.memory.recall(germline_protocol::digest(&(&caller.key, rights)), no_lasts, review).await?.is_some())
    }

    async fn ask(&self, caller: &Caller, right: &ResourceAttributes) -> Result<bool, Error> {
        let (UserInfo { username: user, uid, groups, extra }, resource_attributes) =
            (caller.user.clone(), Some(right.clone()));
        let spec = SubjectAccessReviewSpec { user, uid, groups, extra, resource_attributes, ..Default::default() };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let review = Api::all(self.client.clone()).create(&Default::default(), &review).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}

fn invoke(namespace: &str, server: Option<&str>) -> ResourceAttributes {
    ResourceAttributes {
        group: Some(GROUP.into()),
        resource: Some("germlinetools".into()),
        verb: Some("invoke".into()),
        namespace: Some(namespace.into()),
        name: server.map(Into::into),
        ..Default::default()
    }
}
