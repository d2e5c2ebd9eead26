//! Which operation a request is.
//!
//! Each route names every parameter that it understands, and any other is refused. So a subresource
//! that is not built, such as `PUT /b/k?tagging`, can never pass for the plain operation.

use http::{HeaderMap, Method};

use super::Target;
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
    GetAcl,
    PutAcl,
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

use Operation::*;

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
    ("GET", Some("acl"), GetAcl, &[]),
    ("GET", Some("location"), GetBucketLocation, &[]),
    ("GET", Some("uploads"), ListMultipartUploads, LIST_UPLOADS),
    ("GET", Some("list-type"), ListObjectsV2, LIST_V2),
    ("GET", None, ListObjects, &["delimiter", "encoding-type", "marker", "max-keys", "prefix"]),
    ("HEAD", None, HeadBucket, &[]),
    ("PUT", Some("acl"), PutAcl, &[]),
    ("PUT", None, CreateBucket, &[]),
    ("POST", Some("delete"), DeleteObjects, &[]),
    ("DELETE", None, DeleteBucket, &[]),
];

const OBJECT: &[Route] = &[
    ("GET", Some("acl"), GetAcl, &[]),
    ("GET", Some("uploadId"), ListParts, &["encoding-type", "max-parts", "part-number-marker"]),
    ("GET", None, GetObject, READ),
    ("HEAD", None, HeadObject, READ),
    ("PUT", Some("acl"), PutAcl, &[]),
    ("PUT", Some("uploadId"), UploadPart, &["partNumber"]),
    ("PUT", None, PutObject, &[]),
    ("POST", Some("uploads"), CreateMultipartUpload, &[]),
    ("POST", Some("uploadId"), CompleteMultipartUpload, &[]),
    ("DELETE", Some("uploadId"), AbortMultipartUpload, &[]),
    ("DELETE", None, DeleteObject, &[]),
];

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
];

pub fn route(method: &Method, target: &Target<'_>, headers: &HeaderMap) -> Result<Operation> {
    let routes = match (target.bucket(), target.key()) {
        ("", _) => SERVICE,
        (_, "") => BUCKET,
        _ => OBJECT,
    };
    let query = &target.query;
    let route = routes.iter().find(|(wanted, selector, ..)| {
        method == wanted && selector.is_none_or(|selector| query.has(selector))
    });
    let (selector, parameters) = route.map_or((None, &[][..]), |route| (route.1, route.3));
    // Names that start with `x-` are the client's own notes, such as the SDKs' `x-id`.
    let is_known =
        |name| Some(name) == selector || parameters.contains(&name) || name.starts_with("x-");
    if let Some((name, _)) = query.iter().find(|(name, _)| !is_known(name)) {
        return Err(Error::not_built(format_args!("{method} with the parameter {name:?}")));
    }
    match route.map(|route| route.2) {
        Some(PutObject) if headers.contains_key("x-amz-copy-source") => Ok(CopyObject),
        Some(UploadPart) if headers.contains_key("x-amz-copy-source") => Ok(UploadPartCopy),
        Some(operation) => Ok(operation),
        None if method == Method::OPTIONS => Err(Error::not_built("CORS")),
        None if method == Method::POST && target.key().is_empty() => {
            Err(Error::not_built("POST of a form"))
        }
        None => Err(Code::MethodNotAllowed.because(format!("{method} is not allowed here"))),
    }
}
