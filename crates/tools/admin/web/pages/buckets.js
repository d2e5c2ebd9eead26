// All users' buckets.

import { call, path } from "../api.js";
import { ask, choice, field } from "../dialog.js";
import { h } from "../dom.js";
import { count, size, time } from "../format.js";
import { actions, address, badge, button, heading, inline, pager, stacked, table } from "../widgets.js";
import { objects } from "./objects.js";

/**
 * @param {Status} _status
 * @param {URLSearchParams} parameters
 */
export async function buckets(_status, parameters) {
  const bucket = parameters.get("bucket");
  if (bucket) return objects(bucket, parameters);
  /** @type {BucketPage} */
  const page = await call("GET", path`buckets?after=${parameters.get("after") ?? ""}`);
  return [
    heading("Buckets", "For S3 and Swift", button("Create bucket", create, "primary")),
    table(["Bucket", "Owner", "Settings", ">Objects", ">Size", ">"], page.buckets.map(row), "There is no bucket yet."),
    pager("buckets", parameters, page.next),
  ];
}

/** @param {Bucket} bucket */
function row(bucket) {
  const { name, usage, quota } = bucket;
  const removal = () =>
    ask({
      title: `Remove the bucket ${name}`,
      text: "It must be empty. Its settings and unfinished uploads go with it.",
      verb: "Remove",
      look: "danger",
      submit: () => call("DELETE", path`buckets/${name}`),
    });
  return [
    stacked(h("a", { href: address("buckets", { bucket: name }) }, name), time(bucket.created)),
    bucket.owner,
    inline(
      bucket.public ? badge("warn", "public") : badge("plain", "private"),
      bucket.versioning === "enabled" && badge("info", "versioned"),
      bucket.object_lock && badge("info", "object lock"),
      bucket.encrypted && badge("info", "encrypted"),
      bucket.lifecycle_rules > 0 && badge("info", "lifecycle"),
    ),
    count(usage.total_objects) + (quota.objects === null ? "" : ` of ${count(quota.objects)}`),
    size(usage.total_bytes) + (quota.bytes === null ? "" : ` of ${size(quota.bytes)}`),
    actions(button("Remove", removal, "danger")),
  ];
}

async function create() {
  /** @type {UserList} */
  const { users } = await call("GET", "users");
  if (users.length === 0) throw new Error("a bucket needs an owner: create a user first");
  const owners = users.map((user) => user.id);
  ask({
    title: "Create a bucket",
    fields: [field("Name", "name"), choice("Owner", "owner", owners)],
    verb: "Create",
    submit: (values) => call("POST", "buckets", values),
  });
}
