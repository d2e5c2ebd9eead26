//! `/info`, from which clients learn what they may use.

use serde_json::json;
use shoal_buckets::STANDARD_CLASS;
use shoal_buckets::limits::{KEY_BYTES_MAX, NAME_BYTES_MAX};
use shoal_http::Response;

use crate::address::ACCOUNT_PREFIX;
use crate::limits::*;
use crate::{response, temporary};

pub fn answer() -> Response {
    let info = json!({
        "swift": {
            "version": concat!("shoal-", env!("CARGO_PKG_VERSION")),
            "max_file_size": OBJECT_BYTES_MAX,
            "max_account_name_length": ACCOUNT_PREFIX.len() + NAME_BYTES_MAX,
            "max_container_name_length": NAME_BYTES_MAX,
            "max_object_name_length": KEY_BYTES_MAX,
            "max_meta_name_length": META_NAME_BYTES_MAX,
            "max_meta_value_length": META_VALUE_BYTES_MAX,
            "max_meta_count": META_ITEMS_MAX,
            "max_meta_overall_size": META_BYTES_MAX,
            "max_header_size": HEADER_BYTES_MAX,
            "account_listing_limit": LISTED_MAX,
            "container_listing_limit": LISTED_MAX,
            "allow_account_management": false,
            "strict_cors_mode": true,
            "policies": [{ "name": STANDARD_CLASS, "aliases": STANDARD_CLASS, "default": true }],
        },
        "tempauth": { "account_acls": false },
        "slo": {
            "max_manifest_segments": MANIFEST_SEGMENTS_MAX,
            "max_manifest_size": MANIFEST_BYTES_MAX,
            "min_segment_size": 1,
        },
        "tempurl": {
            "methods": temporary::METHODS,
            "allowed_digests": temporary::DIGESTS.map(|(name, _)| name),
            "outgoing_remove_headers": ["x-object-meta-*"],
            "outgoing_allow_headers": ["x-object-meta-public-*"],
        },
        "bulk_delete": { "max_deletes_per_request": DELETIONS_MAX, "max_failed_deletes": DELETIONS_MAX },
        "versioned_writes": { "allowed_flags": ["x-versions-location", "x-history-location"] },
    });
    response::document(response::JSON, info.to_string())
}
