//! Getting and changing an object's access list, tags, retention and legal hold.

use shoal_access::Action;
use shoal_buckets::{Error as Refusal, Metadata, ObjectInfo};

use crate::access::Subject;
use crate::call::Visit;
use crate::error::{Error, Result};
use crate::limits::{OBJECT_TAGS_MAX, SETTING_BYTES_MAX};
use crate::payload::Payload;
use crate::request::Facet;
use crate::response::{self, Response};
use crate::{acl, lock, tags};

impl Facet {
    /// The actions that get it and that set it.
    fn actions(self) -> (Action, Action) {
        match self {
            Self::Acl => (Action::GetObjectAcl, Action::PutObjectAcl),
            Self::LegalHold => (Action::GetObjectLegalHold, Action::PutObjectLegalHold),
            Self::Retention => (Action::GetObjectRetention, Action::PutObjectRetention),
            Self::Tagging => (Action::GetObjectTagging, Action::PutObjectTagging),
        }
    }
}

/// Keeps a refusal by the bucket apart, since it may have to be concealed.
enum Failure {
    Bucket(Refusal),
    Own(Error),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Bucket(refusal)
    }
}

impl Visit<'_> {
    pub(super) async fn get_facet(&self, facet: Facet) -> Result<Response> {
        let version = self.version()?;
        let object = self
            .admit(facet.actions().0, version, self.bucket.version(self.key(), version))
            .await?;
        let Metadata { owner, acl, tags, lock, .. } = &object.metadata;
        self.check_kept(facet)?;
        let mut response = match facet {
            Facet::Acl => {
                self.show_acl(&self.profile.rules, self.profile.owner_of(owner), acl.as_ref())
                    .await?
            }
            Facet::LegalHold => lock::show_hold(*lock)?,
            Facet::Retention => lock::show_retention(*lock)?,
            Facet::Tagging => tags::show(tags),
        };
        self.put_version(response.headers_mut(), object.info.version);
        Ok(response)
    }

    pub(super) async fn put_facet(
        &self,
        facet: Facet,
        payload: &mut Payload<'_>,
    ) -> Result<Response> {
        let (body, action) = (self.gather(payload, SETTING_BYTES_MAX).await?, facet.actions().1);
        let (rules, mut proposed) = (&self.profile.rules, Metadata::default());
        match facet {
            Facet::Acl => {
                // Only somebody who may set it learns whether its grantees exist.
                let version = self.version()?;
                self.admit(action, version, self.bucket.version(self.key(), version)).await?;
                let given = self.given_acl(&body).await?;
                let change = |metadata: &mut Metadata| {
                    let owner = self.profile.owner_of(&metadata.owner);
                    if !rules.heeds_lists() {
                        return if given.hands_over_to(owner) {
                            Ok(())
                        } else {
                            Err(acl::not_supported())
                        };
                    }
                    metadata.acl = acl::settle(given.acl(owner, &rules.owner)?, owner, rules)?;
                    Ok(())
                };
                return self.amend(action, None, response::ok(), change).await;
            }
            Facet::LegalHold => proposed.lock.legal_hold = Some(lock::parse_hold(&body)?),
            Facet::Retention => {
                proposed.lock.retention = lock::parse_retention(&body, self.gateway.host.wall())?
            }
            Facet::Tagging => proposed.tags = tags::parse(&body, OBJECT_TAGS_MAX)?,
        }
        let change = |metadata: &mut Metadata| {
            match facet {
                Facet::LegalHold => metadata.lock.legal_hold = proposed.lock.legal_hold,
                Facet::Retention => metadata.lock.retention = proposed.lock.retention,
                _ => metadata.tags.clone_from(&proposed.tags),
            }
            self.check_kept(facet)
        };
        self.amend(action, Some(&proposed), response::ok(), change).await
    }

    pub(super) async fn delete_tagging(&self) -> Result<Response> {
        let clear = |metadata: &mut Metadata| {
            metadata.tags.clear();
            Ok(())
        };
        self.amend(Action::DeleteObjectTagging, None, response::no_content(), clear).await
    }

    fn check_kept(&self, facet: Facet) -> Result<()> {
        let is_of_lock = matches!(facet, Facet::LegalHold | Facet::Retention);
        if is_of_lock && self.profile.configuration().lock.is_none() {
            Err(Refusal::NoObjectLock.into())
        } else {
            Ok(())
        }
    }

    /// The right is checked against the very metadata that is changed.
    async fn amend(
        &self,
        action: Action,
        proposed: Option<&Metadata>,
        mut response: Response,
        change: impl Fn(&mut Metadata) -> Result<()>,
    ) -> Result<Response> {
        let version = self.version()?;
        let subject = Subject { version, proposed, ..self.subject() };
        let guarded = |_: &ObjectInfo, metadata: &mut Metadata| {
            let permitted = self.permit_on(action, Subject { existing: Some(metadata), ..subject });
            permitted.and_then(|()| change(metadata)).map_err(Failure::Own)
        };
        let info = self.bucket.amend(self.key(), version, self.governance(subject), guarded).await;
        let info = info.map_err(|failure| match failure {
            Failure::Bucket(refusal) => self.conceal(action, version, refusal),
            Failure::Own(error) => error,
        })?;
        self.put_version(response.headers_mut(), info.version);
        Ok(response)
    }
}
