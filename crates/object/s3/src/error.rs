//! Refusals, with AWS's codes, statuses and XML.

use std::borrow::Cow;

use http::{HeaderName, HeaderValue, StatusCode};

use crate::response::{self, Response};
use crate::xml::Document;

pub const DELETE_MARKER: HeaderName = HeaderName::from_static("x-amz-delete-marker");
pub const VERSION_ID: HeaderName = HeaderName::from_static("x-amz-version-id");

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! codes {
    ($($status:ident: $($code:ident)+;)+) => {
        /// Spelled as on the wire.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code { $($($code,)+)+ }

        impl Code {
            pub fn name(self) -> &'static str {
                match self { $($(Self::$code => stringify!($code),)+)+ }
            }

            pub fn status(self) -> StatusCode {
                match self { $($(Self::$code)|+ => StatusCode::$status,)+ }
            }
        }
    };
}

codes! {
    BAD_REQUEST:
        AccessControlListNotSupported AmbiguousGrantByEmailAddress AuthorizationHeaderMalformed
        AuthorizationQueryParametersError BadDigest BadRequest EntityTooLarge EntityTooSmall
        IncompleteBody InvalidArgument InvalidBucketAclWithObjectOwnership InvalidBucketName
        InvalidDigest InvalidEncryptionAlgorithmError InvalidLocationConstraint InvalidPart
        InvalidPartOrder InvalidPolicyDocument InvalidRequest InvalidRetentionPeriod
        InvalidStorageClass InvalidTag InvalidURI KeyTooLongError MalformedACLError
        MalformedPOSTRequest MalformedPolicy MalformedTrailerError MalformedXML
        MaxMessageLengthExceeded MaxPostPreDataLengthExceededError MetadataTooLarge RequestTimeout
        TooManyBuckets UnresolvableGrantByEmailAddress XAmzContentSHA256Mismatch;
    FORBIDDEN:
        AccessDenied AccessForbidden AccountProblem AllAccessDisabled InvalidAccessKeyId
        QuotaExceeded RequestTimeTooSkewed SignatureDoesNotMatch;
    NOT_FOUND:
        NoSuchBucket NoSuchBucketPolicy NoSuchCORSConfiguration NoSuchKey
        NoSuchLifecycleConfiguration NoSuchObjectLockConfiguration
        NoSuchPublicAccessBlockConfiguration NoSuchTagSet NoSuchUpload NoSuchVersion
        NoSuchWebsiteConfiguration ObjectLockConfigurationNotFoundError
        OwnershipControlsNotFoundError ReplicationConfigurationNotFoundError
        ServerSideEncryptionConfigurationNotFoundError;
    METHOD_NOT_ALLOWED: MethodNotAllowed;
    CONFLICT:
        BucketAlreadyExists BucketAlreadyOwnedByYou BucketNotEmpty InvalidBucketState
        InvalidObjectState;
    LENGTH_REQUIRED: MissingContentLength;
    PRECONDITION_FAILED: PreconditionFailed;
    RANGE_NOT_SATISFIABLE: InvalidPartNumber InvalidRange;
    INTERNAL_SERVER_ERROR: InternalError;
    NOT_IMPLEMENTED: NotImplemented;
    SERVICE_UNAVAILABLE: ServiceUnavailable SlowDown;
    INSUFFICIENT_STORAGE: InsufficientStorage;
}

impl Code {
    pub fn because(self, message: impl Into<Cow<'static, str>>) -> Error {
        Error { code: self, message: message.into(), details: Vec::new(), headers: Vec::new() }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {message}", code.name())]
pub struct Error {
    pub code: Code,
    pub message: Cow<'static, str>,
    /// Further elements of the document.
    details: Vec<(&'static str, String)>,
    headers: Vec<(HeaderName, HeaderValue)>,
}

impl Error {
    pub fn not_built(what: impl std::fmt::Display) -> Self {
        Code::NotImplemented.because(format!("{what} is not implemented"))
    }

    pub fn denied() -> Self {
        Code::AccessDenied.because("Access Denied")
    }

    pub fn detail(mut self, name: &'static str, value: impl ToString) -> Self {
        self.details.push((name, value.to_string()));
        self
    }

    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    pub fn document(&self, resource: &str, request_id: &str) -> Document {
        let mut document = Document::without_namespace("Error");
        document.text("Code", self.code.name()).prose("Message", &self.message);
        for (name, value) in &self.details {
            document.prose(name, value);
        }
        document.prose("Resource", resource).text("RequestId", request_id);
        document
    }

    pub fn response(self, resource: &str, request_id: &str) -> Response {
        let mut response = response::xml(self.document(resource, request_id));
        *response.status_mut() = self.code.status();
        response.headers_mut().extend(self.headers);
        response
    }

    /// The operator hears of the cluster's own faults; the client's are only for debugging.
    pub fn log(&self, resource: &str, request: &str) {
        let (code, why) = (self.code.name(), &self.message);
        if self.code.status().is_server_error() && self.code != Code::NotImplemented {
            tracing::warn!(request, ?resource, code, ?why, "an S3 request failed");
        } else {
            tracing::debug!(request, ?resource, code, ?why, "an S3 request was refused");
        }
    }
}

impl From<shoal_buckets::Error> for Error {
    fn from(error: shoal_buckets::Error) -> Self {
        use shoal_buckets::Error as Buckets;
        let code = match &error {
            Buckets::NoSuchUser | Buckets::Locked(_) => Code::AccessDenied,
            Buckets::NoSuchVersion => Code::NoSuchVersion,
            Buckets::DeleteMarker(version, _) => {
                return Code::NoSuchKey
                    .because(error.to_string())
                    .header(DELETE_MARKER, HeaderValue::from_static("true"))
                    .header(VERSION_ID, response::ascii(version.to_string()));
            }
            Buckets::NoObjectLock | Buckets::KeyMissing | Buckets::KeyNotNeeded => {
                Code::InvalidRequest
            }
            Buckets::WrongKey => Code::InvalidRequest,
            Buckets::BucketState(_) => Code::InvalidBucketState,
            Buckets::NoSuchClass => Code::InvalidStorageClass,
            Buckets::QuotaExceeded(_) => Code::QuotaExceeded,
            Buckets::BrokenSegment(_) => Code::InvalidObjectState,
            Buckets::NoSuchBucket => Code::NoSuchBucket,
            Buckets::BucketExists => Code::BucketAlreadyExists,
            Buckets::BucketAlreadyYours => Code::BucketAlreadyOwnedByYou,
            Buckets::BucketNotEmpty => Code::BucketNotEmpty,
            Buckets::NoSuchKey => Code::NoSuchKey,
            Buckets::NoSuchUpload => Code::NoSuchUpload,
            Buckets::PreconditionFailed => Code::PreconditionFailed,
            Buckets::KeyTooLong => Code::KeyTooLongError,
            Buckets::MetadataTooLarge => Code::MetadataTooLarge,
            Buckets::ObjectTooLarge => Code::EntityTooLarge,
            Buckets::Invalid(_) => Code::InvalidArgument,
            Buckets::Full(why) => {
                return Code::InsufficientStorage
                    .because(format!("the cluster is full; delete objects or add disks ({why})"));
            }
            Buckets::Unavailable(_) => Code::ServiceUnavailable,
            Buckets::Damaged(_)
            | Buckets::Unsupported(_)
            | Buckets::UserExists
            | Buckets::AccessKeyInUse
            | Buckets::UserOwnsBuckets => Code::InternalError,
        };
        code.because(error.to_string())
    }
}

impl From<shoal_http::Error> for Error {
    fn from(error: shoal_http::Error) -> Self {
        let code = match error {
            shoal_http::Error::Stalled => Code::RequestTimeout,
            shoal_http::Error::CutShort(_) => Code::IncompleteBody,
            shoal_http::Error::Busy => Code::SlowDown,
        };
        code.because(error.to_string())
    }
}
