// One bucket's objects, folder by folder.

import { call, path } from "../api.js";
import { ask, field } from "../dialog.js";
import { h } from "../dom.js";
import { size, time } from "../format.js";
import { actions, address, button, heading, pager, table } from "../widgets.js";

/**
 * @param {string} bucket
 * @param {URLSearchParams} parameters
 */
export async function objects(bucket, parameters) {
  const prefix = parameters.get("prefix") ?? "";
  /** @type {ObjectPage} */
  const page = await call(
    "GET",
    path`buckets/${bucket}/objects?prefix=${prefix}&after=${parameters.get("after") ?? ""}`,
  );
  const parents = prefix.split("/").slice(0, -1);
  const folder = parents.map((name) => `${name}/`).join("");
  /** @type {(text: string, prefix: string) => Node} */
  const link = (text, prefix) => h("a", { className: "name", href: address("buckets", { bucket, prefix }) }, text);
  const trail = parents.flatMap((name, place) => [" / ", link(name, `${parents.slice(0, place + 1).join("/")}/`)]);
  const rows = [
    ...page.folders.map((name) => [link(name.slice(folder.length), name), "", "", ""]),
    ...page.objects.map(({ key, size_bytes, modified }) => [
      h("div", "name", key.slice(folder.length) || "(this folder's marker)"),
      size(size_bytes),
      time(modified),
      actions(
        button("Download", () => download(bucket, key)),
        button("Delete", () => remove(bucket, key), "danger"),
      ),
    ]),
  ];
  const start = field("Names that begin with", "start", {
    required: false,
    type: "search",
    defaultValue: prefix.slice(folder.length),
  });
  const filter = h("form", "filter", start);
  filter.onsubmit = (event) => {
    event.preventDefault();
    location.hash = address("buckets", { bucket, prefix: folder + new FormData(filter).get("start") });
  };
  return [
    heading(
      [h("a", { href: "#buckets" }, "Buckets"), " / ", link(bucket, ""), ...trail],
      "The latest version of each object",
      filter,
    ),
    table(["Name", ">Size", ">Modified", ">"], rows, "There is no object here."),
    pager("buckets", parameters, page.next),
  ];
}

/**
 * @param {string} bucket
 * @param {string} key
 */
async function download(bucket, key) {
  /** @type {Ticket} */
  const ticket = await call("POST", path`buckets/${bucket}/downloads`, { key });
  h("a", { href: ticket.path, download: "" }).click();
}

/**
 * @param {string} bucket
 * @param {string} key
 */
function remove(bucket, key) {
  ask({
    title: `Delete ${key}`,
    text: "Unless the bucket keeps versions, this cannot be undone.",
    verb: "Delete",
    look: "danger",
    submit: () => call("DELETE", path`buckets/${bucket}/objects?key=${key}`),
  });
}
