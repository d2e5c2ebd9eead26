//! The one access control list that there is: the owner has full control.

use http::StatusCode;

use super::Call;
use crate::error::{Code, Error, Result};
use crate::payload::{Expected, Payload};
use crate::response::{self, Response};
use crate::xml::{Document, Element};

const ROOT: &str = "AccessControlPolicy";
const FULL_CONTROL: &str = "FULL_CONTROL";
const USER_GRANTEE: &str =
    " xmlns:xsi=\"http://www.w3.org/2001/XMLSchema-instance\" xsi:type=\"CanonicalUser\"";

impl Call<'_> {
    pub(super) async fn get_acl(&self) -> Result<Response> {
        self.confirm_target().await?;
        let mut document = Document::new(ROOT);
        document.element("Owner", |owner| self.identify(owner));
        document.element("AccessControlList", |list| {
            list.element("Grant", |grant| {
                grant.element_with("Grantee", USER_GRANTEE, |grantee| self.identify(grantee));
                grant.text("Permission", FULL_CONTROL);
            });
        });
        Ok(response::xml(document))
    }

    /// Succeeds only if it changes nothing. Other canned lists were refused with the headers.
    pub(super) async fn put_acl(&self, payload: Payload<'_>) -> Result<Response> {
        self.confirm_target().await?;
        let (body, _room) = self.gather(payload, &Expected::new(self.headers)?).await?;
        if body.is_empty() != self.headers.contains_key("x-amz-acl") {
            return Err(Code::InvalidRequest.because("give either x-amz-acl or a list in the body"));
        }
        if !body.is_empty() && !self.is_default(&Element::parse(&body, ROOT)?)? {
            return Err(Error::not_built("an ACL other than the owner's full control"));
        }
        Ok(response::empty(StatusCode::OK))
    }

    fn is_default(&self, policy: &Element) -> Result<bool> {
        let is_caller = |who: &Element| Ok::<_, Error>(who.field("ID")? == Some(&self.user.id));
        let Some([grant]) = policy.child("AccessControlList")?.map(|list| &list.children[..])
        else {
            return Ok(false);
        };
        Ok(policy.child("Owner")?.map_or(Ok(true), is_caller)?
            && grant.child("Grantee")?.map_or(Ok(false), is_caller)?
            && grant.field("Permission")? == Some(FULL_CONTROL))
    }

    async fn confirm_target(&self) -> Result<()> {
        if self.key().is_empty() {
            return self.confirm_bucket().await;
        }
        self.bucket().await?.object(self.key()).await?;
        Ok(())
    }
}
