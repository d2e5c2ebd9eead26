//! Refusals and failures, and the status that Swift gives each.

use http::StatusCode;
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use shoal_buckets::Error as Store;
use shoal_http::Response;

use crate::response::{self, set};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{1}")]
    Refused(StatusCode, String),
    #[error(transparent)]
    Store(#[from] Store),
    #[error(transparent)]
    Transfer(#[from] shoal_http::Error),
}

impl Error {
    pub fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self::Refused(status, why.into())
    }

    pub fn bad(why: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub fn unauthorized(why: &str) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, why)
    }

    pub fn forbidden(why: &str) -> Self {
        Self::new(StatusCode::FORBIDDEN, why)
    }

    /// Swift also says so of some malformed requests.
    pub fn precondition(why: impl Into<String>) -> Self {
        Self::new(StatusCode::PRECONDITION_FAILED, why)
    }

    pub fn too_large(what: &str, bytes_max: u64) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, format!("{what} has at most {bytes_max} bytes"))
    }

    pub fn contended() -> Self {
        let why = "another request changed the object meanwhile; try again";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, why)
    }

    pub fn is_absence(&self) -> bool {
        self.status() == StatusCode::NOT_FOUND
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::Refused(status, _) => *status,
            Self::Store(error) => status_of(error),
            Self::Transfer(shoal_http::Error::Stalled) => StatusCode::REQUEST_TIMEOUT,
            Self::Transfer(shoal_http::Error::CutShort(_)) => StatusCode::BAD_REQUEST,
            Self::Transfer(shoal_http::Error::Busy) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    pub fn log(&self, path: &str, id: &str) {
        let error = self.to_string();
        match self.status() {
            StatusCode::INTERNAL_SERVER_ERROR | StatusCode::SERVICE_UNAVAILABLE => {
                tracing::warn!(id, path, error, "a Swift request failed");
            }
            _ => tracing::debug!(id, path, error, "a Swift request was refused"),
        }
    }

    pub fn response(&self) -> Response {
        let mut response = response::document("text/plain; charset=utf-8", format!("{self}\n"));
        *response.status_mut() = self.status();
        match self.status() {
            StatusCode::UNAUTHORIZED => {
                set(&mut response, WWW_AUTHENTICATE, "Swift realm=\"Shoal\"")
            }
            StatusCode::SERVICE_UNAVAILABLE => set(&mut response, RETRY_AFTER, "1"),
            _ => {}
        }
        response
    }
}

fn status_of(error: &Store) -> StatusCode {
    use Store::*;
    match error {
        NoSuchUser | NoSuchBucket | NoSuchKey | NoSuchVersion | NoSuchUpload | DeleteMarker(..) => {
            StatusCode::NOT_FOUND
        }
        UserExists | AccessKeyInUse | UserOwnsBuckets | BucketExists | BucketAlreadyYours
        | BucketNotEmpty | BucketState(_) | BrokenSegment(_) => StatusCode::CONFLICT,
        Locked(_) | KeyMissing | WrongKey => StatusCode::FORBIDDEN,
        NoObjectLock | KeyNotNeeded | NoSuchClass | KeyTooLong | MetadataTooLarge | Invalid(_) => {
            StatusCode::BAD_REQUEST
        }
        PreconditionFailed => StatusCode::PRECONDITION_FAILED,
        QuotaExceeded(_) | ObjectTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Full(_) => StatusCode::INSUFFICIENT_STORAGE,
        Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        Damaged(_) | Unsupported(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
