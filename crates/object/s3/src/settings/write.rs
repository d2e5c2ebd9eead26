//! Changing a bucket's settings.

use shoal_access::{Action, Ownership, Policy, PublicBlock};
use shoal_buckets::Configuration;

use super::{BLOCKS, OWNERSHIPS, VERSIONINGS, lifecycle};
use crate::call::Visit;
use crate::error::{Code, Error, Result};
use crate::limits::{BUCKET_TAGS_MAX, LIFECYCLE_BYTES_MAX, SETTING_BYTES_MAX};
use crate::payload::Payload;
use crate::request::{Headers, Setting};
use crate::response::{self, Response};
use crate::xml::{Document, Element};
use crate::{acl, cors, encryption, lock, tags, website};

impl Visit<'_> {
    pub async fn put_setting(
        &self,
        setting: Setting,
        payload: &mut Payload<'_>,
    ) -> Result<Response> {
        self.permit(setting.actions().1.ok_or_else(Error::denied)?)?;
        let bytes_max =
            if setting == Setting::Lifecycle { LIFECYCLE_BYTES_MAX } else { SETTING_BYTES_MAX };
        let body = &self.gather(payload, bytes_max).await?;
        let (rules, mut new) = (&self.profile.rules, self.profile.configuration().clone());
        match setting {
            Setting::Acl if !rules.heeds_lists() => return Err(acl::not_supported()),
            Setting::Acl => {
                let acl = self.given_acl(body).await?.acl(&rules.owner, &rules.owner)?;
                new.acl = acl::settle(acl, &rules.owner, rules)?;
            }
            Setting::Cors => {
                let root = Element::parse(body, cors::ROOT)?;
                cors::check(&root)?;
                keep(&mut new, cors::DOCUMENT, cors::ROOT, &root);
            }
            Setting::Website => {
                let root = Element::parse(body, website::ROOT)?;
                website::Site::parse(&root)?;
                keep(&mut new, website::DOCUMENT, website::ROOT, &root);
            }
            Setting::Lifecycle => self.set_lifecycle(&mut new, body).await?,
            Setting::Encryption => set_encryption(&mut new, body)?,
            Setting::ObjectLock => new.lock = Some(lock::parse_settings(body)?),
            Setting::Ownership => set_ownership(&mut new, body)?,
            Setting::Policy => new.policy = Some(parse_policy(body, rules.block)?),
            Setting::PublicBlock => new.block = Some(parse_block(body)?),
            Setting::Tagging => new.tags = tags::parse(body, BUCKET_TAGS_MAX)?,
            Setting::Versioning => set_versioning(&mut new, body)?,
            _ => unreachable!("no action sets the others"),
        }
        self.bucket.configure(new).await?;
        Ok(if matches!(setting, Setting::Policy | Setting::Tagging) {
            response::no_content()
        } else {
            response::ok()
        })
    }

    pub async fn delete_setting(&self, setting: Setting) -> Result<Response> {
        self.permit(match setting {
            Setting::Policy => Action::DeleteBucketPolicy,
            Setting::Website => Action::DeleteBucketWebsite,
            _ => setting.actions().1.ok_or_else(Error::denied)?,
        })?;
        let mut new = self.profile.configuration().clone();
        match setting {
            Setting::Cors => _ = new.documents.remove(cors::DOCUMENT),
            Setting::Website => _ = new.documents.remove(website::DOCUMENT),
            Setting::Lifecycle => {
                new.documents.retain(|name, _| !name.starts_with(lifecycle::DOCUMENT));
                new.lifecycle.clear();
            }
            Setting::Encryption => {
                new.encrypts = false;
                new.documents.remove(encryption::BLOCKS_CUSTOMER_KEYS);
            }
            Setting::Ownership => new.set_ownership(Ownership::Unset),
            Setting::Policy => new.policy = None,
            Setting::PublicBlock => new.block = None,
            Setting::Tagging => new.tags.clear(),
            _ => unreachable!("no route removes the others"),
        }
        self.bucket.configure(new).await?;
        Ok(response::no_content())
    }

    async fn set_lifecycle(&self, new: &mut Configuration, body: &[u8]) -> Result<()> {
        let mut root = Element::parse(body, lifecycle::ROOT)?;
        new.lifecycle =
            lifecycle::parse(&mut root, || format!("{:016x}", self.gateway.host.random_u64()))?;
        for step in
            new.lifecycle.iter().flat_map(|rule| rule.current.iter().chain(&rule.noncurrent))
        {
            self.gateway.buckets.check_class(step.class.as_deref().unwrap_or_default()).await?;
        }
        let minimum = self.headers.text(lifecycle::MINIMUM_HEADER)?.unwrap_or(lifecycle::ANY_SIZE);
        lifecycle::spare_small_objects(&mut new.lifecycle, minimum)?;
        new.documents.insert(lifecycle::MINIMUM.into(), minimum.to_owned().into());
        keep(new, lifecycle::DOCUMENT, lifecycle::ROOT, &root);
        Ok(())
    }
}

/// Keeps a document that has been checked, to be given back as it is.
fn keep(configuration: &mut Configuration, name: &str, root_name: &'static str, root: &Element) {
    let mut document = Document::new(root_name);
    document.repeat(root);
    configuration.documents.insert(name.into(), document.finish());
}

fn only_rule(root: &Element) -> Result<&Element> {
    root.among(&["Rule"])?;
    root.child("Rule")?.ok_or_else(|| root.lacks("Rule"))
}

fn set_encryption(new: &mut Configuration, body: &[u8]) -> Result<()> {
    let root = Element::parse(body, "ServerSideEncryptionConfiguration")?;
    let rule = only_rule(&root)?;
    rule.among(&[
        "ApplyServerSideEncryptionByDefault",
        "BlockedEncryptionTypes",
        "BucketKeyEnabled",
    ])?;
    if let Some(default) = rule.child("ApplyServerSideEncryptionByDefault")? {
        encryption::check_algorithm(default.required("SSEAlgorithm")?.trim_ascii())?;
        default.among(&["SSEAlgorithm"])?;
    }
    if let Some(blocked) = rule.child("BlockedEncryptionTypes")? {
        match blocked.word("EncryptionType", &[("NONE", false), ("SSE-C", true)])? {
            Some(true) => {
                new.documents.insert(encryption::BLOCKS_CUSTOMER_KEYS.into(), Default::default())
            }
            _ => new.documents.remove(encryption::BLOCKS_CUSTOMER_KEYS),
        };
    }
    // On AWS a bucket with any such configuration encrypts.
    new.encrypts = true;
    Ok(())
}

fn set_ownership(new: &mut Configuration, body: &[u8]) -> Result<()> {
    let root = Element::parse(body, "OwnershipControls")?;
    let rule = only_rule(&root)?;
    let ownership =
        rule.word("ObjectOwnership", &OWNERSHIPS)?.ok_or_else(|| rule.lacks("ObjectOwnership"))?;
    new.set_ownership(ownership);
    check_ownership(new)
}

pub fn check_ownership(configuration: &Configuration) -> Result<()> {
    if configuration.ownership() == Ownership::BucketOwnerEnforced && configuration.acl.is_some() {
        let why = "BucketOwnerEnforced needs the bucket's ACL to be private";
        return Err(Code::InvalidBucketAclWithObjectOwnership.because(why));
    }
    Ok(())
}

fn parse_policy(body: &[u8], block: PublicBlock) -> Result<String> {
    let text = str::from_utf8(body)
        .map_err(|_| Code::MalformedPolicy.because("the policy is not UTF-8"))?;
    let policy =
        Policy::parse(text).map_err(|error| Code::MalformedPolicy.because(error.to_string()))?;
    if block.block_policy && policy.is_public() {
        return Err(Code::AccessDenied.because("the bucket blocks public policies"));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn parse_block(body: &[u8]) -> Result<PublicBlock> {
    let root = Element::parse(body, "PublicAccessBlockConfiguration")?;
    root.among(&BLOCKS)?;
    let [a, b, c, d] = BLOCKS.map(|name| root.flag(name).map(Option::unwrap_or_default));
    Ok(PublicBlock { block_acls: a?, ignore_acls: b?, block_policy: c?, restrict_policy: d? })
}

fn set_versioning(new: &mut Configuration, body: &[u8]) -> Result<()> {
    let root = Element::parse(body, "VersioningConfiguration")?;
    root.among(&["MfaDelete", "Status"])?;
    if root.field("MfaDelete")?.is_some_and(|status| status.trim_ascii() != "Disabled") {
        return Err(Error::not_built("MFA delete"));
    }
    new.set_versioning(root.word("Status", &VERSIONINGS)?.ok_or_else(|| root.lacks("Status"))?);
    Ok(())
}
