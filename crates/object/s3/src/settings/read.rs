//! Showing a bucket's settings.

use http::HeaderValue;
use http::header::CONTENT_TYPE;
use shoal_access::{Action, PublicBlock};
use shoal_buckets::Configuration;

use super::{BLOCKS, OWNERSHIPS, VERSIONINGS, lifecycle, name_of};
use crate::call::Visit;
use crate::error::{Code, Result};
use crate::request::Setting;
use crate::response::{self, Body, Response};
use crate::xml::Document;
use crate::{cors, encryption, lock, tags, website};

fn document(root: &'static str, fill: impl FnOnce(&mut Document) -> &mut Document) -> Response {
    let mut document = Document::new(root);
    fill(&mut document);
    response::xml(document)
}

fn rule(root: &'static str, fill: impl FnOnce(&mut Document) -> &mut Document) -> Response {
    document(root, |it| it.element("Rule", |rule| _ = fill(rule)))
}

impl Visit<'_> {
    pub async fn get_setting(&self, setting: Setting) -> Result<Response> {
        self.permit(setting.actions().0)?;
        let (rules, all) = (&self.profile.rules, self.profile.configuration());
        let kept = |name: &str| {
            all.documents.get(name).map(|it| response::xml_body(Body::Whole(it.clone())))
        };
        let (found, absent) = match setting {
            Setting::Acl => return self.show_acl(rules, &rules.owner, rules.acl.as_ref()).await,
            Setting::Versioning => {
                let status = name_of(&VERSIONINGS, all.versioning());
                return Ok(document("VersioningConfiguration", |it| it.optional("Status", status)));
            }
            Setting::Accelerate => return Ok(document("AccelerateConfiguration", |it| it)),
            Setting::Logging => return Ok(document("BucketLoggingStatus", |it| it)),
            Setting::Notification => return Ok(document("NotificationConfiguration", |it| it)),
            Setting::RequestPayment => {
                return Ok(document("RequestPaymentConfiguration", |it| {
                    it.text("Payer", "BucketOwner")
                }));
            }
            Setting::Replication => (None, Code::ReplicationConfigurationNotFoundError),
            Setting::Cors => (kept(cors::DOCUMENT), Code::NoSuchCORSConfiguration),
            Setting::Website => (kept(website::DOCUMENT), Code::NoSuchWebsiteConfiguration),
            Setting::Lifecycle => {
                let mut found = kept(lifecycle::DOCUMENT);
                // Terraform waits until it reads back what it sent.
                if let Some((response, size)) =
                    found.as_mut().zip(all.documents.get(lifecycle::MINIMUM))
                {
                    let size = response::printable(&String::from_utf8_lossy(size));
                    response.headers_mut().insert(lifecycle::MINIMUM_HEADER, size);
                }
                (found, Code::NoSuchLifecycleConfiguration)
            }
            Setting::Encryption => (
                all.encrypts.then(|| show_encryption(all)),
                Code::ServerSideEncryptionConfigurationNotFoundError,
            ),
            Setting::ObjectLock => {
                (all.lock.map(lock::show_settings), Code::ObjectLockConfigurationNotFoundError)
            }
            Setting::Ownership => {
                let show = |name| rule("OwnershipControls", |it| it.text("ObjectOwnership", name));
                (
                    name_of(&OWNERSHIPS, rules.ownership).map(show),
                    Code::OwnershipControlsNotFoundError,
                )
            }
            Setting::Policy => (all.policy.clone().map(show_policy), Code::NoSuchBucketPolicy),
            Setting::PublicBlock => {
                (all.block.map(show_block), Code::NoSuchPublicAccessBlockConfiguration)
            }
            Setting::Tagging => {
                ((!all.tags.is_empty()).then(|| tags::show(&all.tags)), Code::NoSuchTagSet)
            }
        };
        found.ok_or_else(|| {
            absent
                .because("the bucket has no such configuration")
                .detail("BucketName", &rules.bucket)
        })
    }

    pub fn get_policy_status(&self) -> Result<Response> {
        self.permit(Action::GetBucketPolicyStatus)?;
        Ok(document("PolicyStatus", |it| it.text("IsPublic", self.profile.rules.is_public())))
    }
}

fn show_encryption(configuration: &Configuration) -> Response {
    rule("ServerSideEncryptionConfiguration", |it| {
        it.element("ApplyServerSideEncryptionByDefault", |it| {
            _ = it.text("SSEAlgorithm", encryption::ALGORITHM)
        });
        if configuration.documents.contains_key(encryption::BLOCKS_CUSTOMER_KEYS) {
            it.element("BlockedEncryptionTypes", |it| _ = it.text("EncryptionType", "SSE-C"));
        }
        it.text("BucketKeyEnabled", false)
    })
}

fn show_policy(text: String) -> Response {
    let mut response = Response::new(Body::Whole(text.into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn show_block(
    PublicBlock { block_acls, ignore_acls, block_policy, restrict_policy }: PublicBlock,
) -> Response {
    let flags = BLOCKS.into_iter().zip([block_acls, ignore_acls, block_policy, restrict_policy]);
    document("PublicAccessBlockConfiguration", |it| {
        flags.fold(it, |it, (name, flag)| it.text(name, flag))
    })
}
