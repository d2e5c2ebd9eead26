//! Which operation a request is.
//!
//! Each route names every parameter that it understands, and any other is refused. So a subresource
//! that is not built, such as `PUT /b?replication`, can never pass for the plain operation.

use http::{HeaderMap, Method};

use super::{Query, Target};
use crate::error::{Code, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    ListBuckets,
    CreateBucket,
    DeleteBucket,
    HeadBucket,
    GetBucketLocation,
    ListObjects,
    ListObjectsV2,
    DeleteObjects,
    ListObjectVersions,
    GetBucketPolicyStatus,
    GetSetting(Setting),
    PutSetting(Setting),
    DeleteSetting(Setting),
    GetFacet(Facet),
    PutFacet(Facet),
    DeleteObjectTagging,
    GetObjectAttributes,
    GetObject,
    HeadObject,
    PutObject,
    CopyObject,
    DeleteObject,
    CreateMultipartUpload,
    UploadPart,
    UploadPartCopy,
    CompleteMultipartUpload,
    AbortMultipartUpload,
    ListParts,
    ListMultipartUploads,
}

/// A part of a bucket's configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Acl,
    Cors,
    Encryption,
    Lifecycle,
    ObjectLock,
    Ownership,
    Policy,
    PublicBlock,
    Tagging,
    Versioning,
    Website,
    /// This and the rest are always off.
    Accelerate,
    Logging,
    Notification,
    Replication,
    RequestPayment,
}

/// Something that is kept with an object, and can be changed apart from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Facet {
    Acl,
    LegalHold,
    Retention,
    Tagging,
}

use Operation::*;

/// Each with its parameter and its methods.
const SETTINGS: &[(&str, Setting, &[&str])] = &[
    ("accelerate", Setting::Accelerate, &["GET"]),
    ("acl", Setting::Acl, &["GET", "PUT"]),
    ("cors", Setting::Cors, &["GET", "PUT", "DELETE"]),
    ("encryption", Setting::Encryption, &["GET", "PUT", "DELETE"]),
    ("lifecycle", Setting::Lifecycle, &["GET", "PUT", "DELETE"]),
    ("logging", Setting::Logging, &["GET"]),
    ("notification", Setting::Notification, &["GET"]),
    ("object-lock", Setting::ObjectLock, &["GET", "PUT"]),
    ("ownershipControls", Setting::Ownership, &["GET", "PUT", "DELETE"]),
    ("policy", Setting::Policy, &["GET", "PUT", "DELETE"]),
    ("publicAccessBlock", Setting::PublicBlock, &["GET", "PUT", "DELETE"]),
    ("replication", Setting::Replication, &["GET"]),
    ("requestPayment", Setting::RequestPayment, &["GET"]),
    ("tagging", Setting::Tagging, &["GET", "PUT", "DELETE"]),
    ("versioning", Setting::Versioning, &["GET", "PUT"]),
    ("website", Setting::Website, &["GET", "PUT", "DELETE"]),
];

/// A method, the parameter that selects the route, the operation, and its other parameters. The
/// first route that fits is taken, so the one with no selector comes last.
type Route = (&'static str, Option<&'static str>, Operation, &'static [&'static str]);

const SERVICE: &[Route] = &[(
    "GET",
    None,
    ListBuckets,
    &["bucket-region", "continuation-token", "max-buckets", "prefix"],
)];

const BUCKET: &[Route] = &[
    ("GET", Some("policyStatus"), GetBucketPolicyStatus, &[]),
    ("GET", Some("versions"), ListObjectVersions, LIST_VERSIONS),
    ("GET", Some("location"), GetBucketLocation, &[]),
    ("GET", Some("uploads"), ListMultipartUploads, LIST_UPLOADS),
    ("GET", Some("list-type"), ListObjectsV2, LIST_V2),
    ("GET", None, ListObjects, &["delimiter", "encoding-type", "marker", "max-keys", "prefix"]),
    ("HEAD", None, HeadBucket, &[]),
    ("PUT", None, CreateBucket, &[]),
    ("POST", Some("delete"), DeleteObjects, &[]),
    ("DELETE", None, DeleteBucket, &[]),
];

const OBJECT: &[Route] = &[
    ("GET", Some("acl"), GetFacet(Facet::Acl), VERSION),
    ("GET", Some("legal-hold"), GetFacet(Facet::LegalHold), VERSION),
    ("GET", Some("retention"), GetFacet(Facet::Retention), VERSION),
    ("GET", Some("tagging"), GetFacet(Facet::Tagging), VERSION),
    ("GET", Some("attributes"), GetObjectAttributes, VERSION),
    ("GET", Some("uploadId"), ListParts, &["encoding-type", "max-parts", "part-number-marker"]),
    ("GET", None, GetObject, READ),
    ("HEAD", None, HeadObject, READ),
    ("PUT", Some("acl"), PutFacet(Facet::Acl), VERSION),
    ("PUT", Some("legal-hold"), PutFacet(Facet::LegalHold), VERSION),
    ("PUT", Some("retention"), PutFacet(Facet::Retention), VERSION),
    ("PUT", Some("tagging"), PutFacet(Facet::Tagging), VERSION),
    ("PUT", Some("uploadId"), UploadPart, &["partNumber"]),
    ("PUT", None, PutObject, &[]),
    ("POST", Some("uploads"), CreateMultipartUpload, &[]),
    ("POST", Some("uploadId"), CompleteMultipartUpload, &[]),
    ("DELETE", Some("uploadId"), AbortMultipartUpload, &[]),
    ("DELETE", Some("tagging"), DeleteObjectTagging, VERSION),
    ("DELETE", None, DeleteObject, VERSION),
];

const VERSION: &[&str] = &["versionId"];

const LIST_VERSIONS: &[&str] =
    &["delimiter", "encoding-type", "key-marker", "max-keys", "prefix", "version-id-marker"];

const LIST_UPLOADS: &[&str] =
    &["delimiter", "encoding-type", "key-marker", "max-uploads", "prefix", "upload-id-marker"];

const LIST_V2: &[&str] = &[
    "continuation-token",
    "delimiter",
    "encoding-type",
    "fetch-owner",
    "max-keys",
    "prefix",
    "start-after",
];

const READ: &[&str] = &[
    "partNumber",
    "response-cache-control",
    "response-content-disposition",
    "response-content-encoding",
    "response-content-language",
    "response-content-type",
    "response-expires",
    "versionId",
];

/// Whether this parameter makes a request another operation.
pub fn is_selector(name: &str) -> bool {
    SETTINGS.iter().any(|setting| setting.0 == name)
        || BUCKET.iter().chain(OBJECT).any(|route| route.1 == Some(name))
}

fn setting_route(method: &Method, query: &Query<'_>) -> Option<Route> {
    let (name, setting, methods) = SETTINGS.iter().find(|(name, ..)| query.has(name))?;
    let method = methods.iter().find(|it| method == **it)?;
    let operation = match *method {
        "GET" => GetSetting(*setting),
        "PUT" => PutSetting(*setting),
        _ => DeleteSetting(*setting),
    };
    Some((method, Some(name), operation, &[]))
}

pub fn route(method: &Method, target: &Target<'_>, headers: &HeaderMap) -> Result<Operation> {
    let query = &target.query;
    let (setting, routes) = match (target.bucket(), target.key()) {
        ("", _) => (None, SERVICE),
        (_, "") => (setting_route(method, query), BUCKET),
        _ => (None, OBJECT),
    };
    let route = setting.iter().chain(routes).find(|(wanted, selector, ..)| {
        method == wanted && selector.is_none_or(|selector| query.has(selector))
    });
    let (selector, parameters) = route.map_or((None, &[][..]), |route| (route.1, route.3));
    // Names that start with `x-` are the client's own notes, such as the SDKs' `x-id`. On a plain
    // read, as on AWS, so is whatever does not look like a subresource: browsers add their own.
    let is_plain_read =
        route.is_some_and(|it| matches!(it.2, GetObject | HeadObject | ListObjects));
    let is_known = |(name, value): &(&str, &str)| {
        let is_word =
            value.is_empty() && name.bytes().all(|it| it.is_ascii_alphabetic() || it == b'-');
        Some(*name) == selector
            || parameters.contains(name)
            || name.starts_with("x-")
            || is_plain_read && !is_word && !is_selector(name)
    };
    if let Some((name, _)) = query.iter().find(|pair| !is_known(pair)) {
        return Err(Error::not_built(format_args!("{method} with the parameter {name:?}")));
    }
    match route.map(|route| route.2) {
        Some(PutObject) if headers.contains_key("x-amz-copy-source") => Ok(CopyObject),
        Some(UploadPart) if headers.contains_key("x-amz-copy-source") => Ok(UploadPartCopy),
        Some(operation) => Ok(operation),
        None => Err(Code::MethodNotAllowed.because(format!("{method} is not allowed here"))),
    }
}
