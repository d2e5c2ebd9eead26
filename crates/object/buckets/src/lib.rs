//! Users, buckets and their objects, for any gateway.
