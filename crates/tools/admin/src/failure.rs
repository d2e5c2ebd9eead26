//! Why a request failed, as a status and a sentence.

use std::time::Duration;

use http::StatusCode;
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use serde_json::json;
use shoal_client::Refusal;
use shoal_http::Response;

use crate::call::json_response;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unauthorized(&'static str),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("too many tries: wait {} s", seconds(*.0))]
    Throttled(Duration),
    #[error("{0}")]
    Broken(String),
    /// A change that ends so may or may not have been made.
    #[error("{0}")]
    Unavailable(String),
}

use Failure::*;

fn seconds(wait: Duration) -> u64 {
    wait.as_millis().div_ceil(1000) as u64
}

impl Failure {
    pub fn response(&self) -> Response {
        let mut response = json_response(&json!({ "error": self.to_string() }));
        *response.status_mut() = match self {
            Invalid(_) => StatusCode::BAD_REQUEST,
            Unauthorized(_) => {
                response.headers_mut().insert(WWW_AUTHENTICATE, "Bearer".parse().expect("ASCII"));
                StatusCode::UNAUTHORIZED
            }
            Forbidden(_) => StatusCode::FORBIDDEN,
            NotFound(_) => StatusCode::NOT_FOUND,
            Conflict(_) => StatusCode::CONFLICT,
            Throttled(wait) => {
                response.headers_mut().insert(RETRY_AFTER, seconds(*wait).into());
                StatusCode::TOO_MANY_REQUESTS
            }
            Broken(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        response
    }
}

impl From<shoal_monitor::Error> for Failure {
    fn from(error: shoal_monitor::Error) -> Self {
        use shoal_monitor::Error;
        let text = error.to_string();
        match error {
            Error::Denied(_) => Forbidden(format!(
                "{text}; to make changes from here, copy the admin's client.toml into this \
                 node's directory, and restart the node"
            )),
            Error::Invalid(_) => Invalid(text),
            Error::NotFound(_) => NotFound(text),
            Error::Conflict(_) => Conflict(text),
            _ => Unavailable(text),
        }
    }
}

impl From<shoal_client::Error> for Failure {
    fn from(error: shoal_client::Error) -> Self {
        use shoal_client::Error;
        let text = error.to_string();
        match error {
            Error::NoSuchPool(_) => NotFound(text),
            Error::Refused(Refusal::Invalid(_)) => Invalid(text),
            Error::Refused(Refusal::Damaged(_)) => Broken(text),
            Error::Refused(_) => Conflict(text),
            _ => Unavailable(text),
        }
    }
}

impl From<shoal_buckets::Error> for Failure {
    fn from(error: shoal_buckets::Error) -> Self {
        use shoal_buckets::Error;
        let text = error.to_string();
        match error {
            Error::NoSuchUser
            | Error::NoSuchBucket
            | Error::NoSuchKey
            | Error::DeleteMarker(..) => NotFound(text),
            Error::BucketExists | Error::BucketAlreadyYours => {
                Conflict("a bucket of this name exists already".into())
            }
            Error::Invalid(_) | Error::KeyTooLong => Invalid(text),
            Error::Unavailable(_) => Unavailable(text),
            Error::Damaged(_) | Error::Unsupported(_) => Broken(text),
            _ => Conflict(text),
        }
    }
}

impl From<shoal_image::Error> for Failure {
    fn from(error: shoal_image::Error) -> Self {
        use shoal_image::Error;
        let text = error.to_string();
        match error {
            Error::Cluster(error) => error.into(),
            Error::NotFound(_) => NotFound(text),
            Error::Invalid(_) => Invalid(text),
            Error::Damaged(_) | Error::NewerFormat(_) => Broken(text),
            _ => Conflict(text),
        }
    }
}

impl From<shoal_mds::Error> for Failure {
    fn from(error: shoal_mds::Error) -> Self {
        use shoal_mds::Error;
        let text = error.to_string();
        match error {
            Error::Cluster(error) => error.into(),
            Error::NoSuchFileSystem(_) => NotFound(text),
            Error::Exists(_) => Conflict(text),
            Error::Invalid(_) => Invalid(text),
            Error::Damaged(_) | Error::NewerFormat(_) => Broken(text),
            _ => Unavailable(text),
        }
    }
}
