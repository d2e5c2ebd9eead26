//! Access control lists, as canned names, as headers and as XML.

use shoal_access::Permission::{FullControl, Read, ReadAcl, Write, WriteAcl};
use shoal_access::{Acl, Grant, Grantee, Permission, Rules};

use crate::call::Call;
use crate::error::{Code, Error, Result};
use crate::limits::GRANTS_MAX;
use crate::request::Headers;
use crate::response::{self, Response};
use crate::xml::{Document, Element};

pub const CANNED: &str = "x-amz-acl";
const ROOT: &str = "AccessControlPolicy";
const USER: &str =
    " xmlns:xsi=\"http://www.w3.org/2001/XMLSchema-instance\" xsi:type=\"CanonicalUser\"";
const GROUP: &str = " xmlns:xsi=\"http://www.w3.org/2001/XMLSchema-instance\" xsi:type=\"Group\"";

/// Each with its name and its header.
const PERMISSIONS: [(Permission, &str, &str); 5] = [
    (Read, "READ", "x-amz-grant-read"),
    (Write, "WRITE", "x-amz-grant-write"),
    (ReadAcl, "READ_ACP", "x-amz-grant-read-acp"),
    (WriteAcl, "WRITE_ACP", "x-amz-grant-write-acp"),
    (FullControl, "FULL_CONTROL", "x-amz-grant-full-control"),
];

const GROUPS: [(Grantee, &str); 3] = [
    (Grantee::Everyone(()), "http://acs.amazonaws.com/groups/global/AllUsers"),
    (Grantee::SignedIn(()), "http://acs.amazonaws.com/groups/global/AuthenticatedUsers"),
    (Grantee::LogDelivery(()), "http://acs.amazonaws.com/groups/s3/LogDelivery"),
];

fn canned(name: &str, owner: &str, bucket_owner: &str) -> Result<Acl> {
    let (everyone, logs) = (Grantee::Everyone(()), Grantee::LogDelivery(()));
    let others = match name {
        "private" | "aws-exec-read" => vec![],
        "public-read" => vec![(everyone, Read)],
        "public-read-write" => vec![(everyone.clone(), Read), (everyone, Write)],
        "authenticated-read" => vec![(Grantee::SignedIn(()), Read)],
        "log-delivery-write" => vec![(logs.clone(), Write), (logs, ReadAcl)],
        "bucket-owner-read" | "bucket-owner-full-control" if owner == bucket_owner => vec![],
        "bucket-owner-read" => vec![(Grantee::User(bucket_owner.into()), Read)],
        "bucket-owner-full-control" => vec![(Grantee::User(bucket_owner.into()), FullControl)],
        _ => return Err(Code::InvalidArgument.because(format!("there is no canned ACL {name:?}"))),
    };
    let others = others.into_iter().map(|(grantee, permission)| Grant::new(grantee, permission));
    Ok(Acl { grants: others.chain([Grant::full_control(owner)]).collect() })
}

pub fn not_supported() -> Error {
    Code::AccessControlListNotSupported.because("the bucket does not allow ACLs")
}

/// What is stored for a list that the bucket lets be set.
pub fn settle(acl: Acl, owner: &str, rules: &Rules) -> Result<Option<Acl>> {
    if rules.block.block_acls && acl.is_public() {
        return Err(Code::AccessDenied.because("the bucket blocks public ACLs"));
    }
    Ok(Some(acl).filter(|acl| *acl != Acl::private(owner)))
}

/// A list as a request gives it. Canned ones depend on who owns the object.
#[derive(Clone)]
pub enum Given<'a> {
    Canned(&'a str),
    Listed { acl: Acl, owner: Option<String> },
}

impl Given<'_> {
    pub fn acl(&self, owner: &str, bucket_owner: &str) -> Result<Acl> {
        match self {
            Self::Canned(name) => canned(name, owner, bucket_owner),
            Self::Listed { owner: Some(named), .. } if named != owner => {
                Err(Code::AccessDenied.because("an ACL cannot change the owner"))
            }
            Self::Listed { acl, .. } => Ok(acl.clone()),
        }
    }

    pub fn hands_over_to(&self, bucket_owner: &str) -> bool {
        match self {
            Self::Canned(name) => *name == "bucket-owner-full-control",
            Self::Listed { acl, .. } => *acl == Acl::private(bucket_owner),
        }
    }
}

impl<'a> Call<'a> {
    pub async fn acl_in_headers(&self) -> Result<Option<Given<'a>>> {
        let mut named = Vec::new();
        for (permission, _, header) in PERMISSIONS {
            for item in self.headers.text(header)?.into_iter().flat_map(|list| list.split(',')) {
                let (kind, name) = item.split_once('=').unwrap_or_default();
                named.push((kind.trim_ascii(), name.trim_ascii().trim_matches('"'), permission));
            }
        }
        match self.headers.text(CANNED)?.filter(|name| !name.is_empty()) {
            Some(_) if !named.is_empty() => {
                Err(Code::InvalidRequest.because("give either x-amz-acl or x-amz-grant- headers"))
            }
            Some(name) => canned(name, "", "").map(|_| Some(Given::Canned(name))),
            None if named.is_empty() => Ok(None),
            None => {
                Ok(Some(Given::Listed { acl: Box::pin(self.resolve(named)).await?, owner: None }))
            }
        }
    }

    /// The list of a request that sets one, from its headers or its body.
    pub async fn given_acl(&self, body: &[u8]) -> Result<Given<'a>> {
        match (self.acl_in_headers().await?, body) {
            (Some(given), []) => return Ok(given),
            (None, [_, ..]) => {}
            _ => {
                return Err(
                    Code::InvalidRequest.because("give the ACL either in headers or in the body")
                );
            }
        }
        let recode = |error: Error| Code::MalformedACLError.because(error.message);
        let policy = Element::parse(body, ROOT).map_err(recode)?;
        let owner = policy.child("Owner").and_then(|it| it.map_or(Ok(None), |it| it.field("ID")));
        let owner = owner.map_err(recode)?.filter(|id| !id.is_empty()).map(String::from);
        Ok(Given::Listed { acl: self.resolve(grants(&policy).map_err(recode)?).await?, owner })
    }

    async fn resolve(&self, named: Vec<(&str, &str, Permission)>) -> Result<Acl> {
        if named.len() > GRANTS_MAX {
            return Err(
                Code::MalformedACLError.because(format!("an ACL has at most {GRANTS_MAX} grants"))
            );
        }
        let (buckets, mut acl) = (&self.gateway.buckets, Acl::default());
        for (kind, name, permission) in named {
            let grantee = match kind.to_ascii_lowercase().as_str() {
                "id" => buckets.recent_user(name).await?.map(|_| Grantee::User(name.into())),
                "uri" => GROUPS.into_iter().find(|(_, uri)| *uri == name).map(|(group, _)| group),
                "emailaddress" => match &buckets.users_with_email(name).await?[..] {
                    [id] => Some(Grantee::User(id.clone())),
                    [] => {
                        return Err(Code::UnresolvableGrantByEmailAddress
                            .because(format!("no user has {name:?}")));
                    }
                    _ => {
                        return Err(Code::AmbiguousGrantByEmailAddress
                            .because(format!("several users have {name:?}")));
                    }
                },
                _ => {
                    return Err(Code::InvalidArgument
                        .because("a grantee is an id, a uri or an emailAddress"));
                }
            };
            let unknown = || Code::InvalidArgument.because(format!("there is no grantee {name:?}"));
            acl.grants.push(Grant::new(grantee.ok_or_else(unknown)?, permission));
        }
        Ok(acl)
    }

    pub async fn show_acl(
        &self,
        rules: &Rules,
        owner: &str,
        acl: Option<&Acl>,
    ) -> Result<Response> {
        let acl =
            acl.filter(|_| rules.heeds_lists()).cloned().unwrap_or_else(|| Acl::private(owner));
        let users = acl.grants.iter().filter_map(|grant| match &grant.grantee {
            Some(Grantee::User(id)) => Some(id.as_str()),
            _ => None,
        });
        let names = self.names(users.chain([owner])).await?;
        let mut document = Document::new(ROOT);
        document.element("Owner", |it| names.identify(it, owner));
        document.element("AccessControlList", |list| {
            for grant in &acl.grants {
                let permission = PERMISSIONS.iter().find(|it| it.0 == grant.permission());
                let (Some(grantee), Some((_, permission, _))) = (&grant.grantee, permission) else {
                    continue;
                };
                let uri =
                    GROUPS.into_iter().find(|(group, _)| group == grantee).map(|(_, uri)| uri);
                list.element("Grant", |item| {
                    match grantee {
                        Grantee::User(id) => {
                            item.element_with("Grantee", USER, |it| names.identify(it, id))
                        }
                        _ => item.element_with("Grantee", GROUP, |it| _ = it.optional("URI", uri)),
                    };
                    item.text("Permission", permission);
                });
            }
        });
        Ok(response::xml(document))
    }
}

/// Each grantee's kind and name, and its permission.
fn grants(policy: &Element) -> Result<Vec<(&str, &str, Permission)>> {
    policy.among(&["AccessControlList", "Owner"])?;
    let Some(list) = policy.child("AccessControlList")? else { return Ok(Vec::new()) };
    list.among(&["Grant"])?;
    let mut all = Vec::new();
    for grant in list.all("Grant") {
        let permission = grant.word("Permission", &PERMISSIONS.map(|(it, name, _)| (name, it)))?;
        let grantee = grant.child("Grantee")?.ok_or_else(|| grant.lacks("Grantee"))?;
        let kinds = ["ID", "URI", "EmailAddress"].into_iter();
        let mut names =
            kinds.filter_map(|kind| Some((kind, grantee.texts(kind).find(|it| !it.is_empty())?)));
        let (kind, name) = names.next().ok_or_else(|| grantee.lacks("ID"))?;
        all.push((kind, name, permission.ok_or_else(|| grant.lacks("Permission"))?));
    }
    Ok(all)
}
