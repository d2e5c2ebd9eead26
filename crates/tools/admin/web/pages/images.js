// A pool's images, with their snapshots.

import { call, path } from "../api.js";
import { ask, field, sizeField, sizeIn } from "../dialog.js";
import { h } from "../dom.js";
import { size, time } from "../format.js";
import { actions, address, badge, button, heading, pager, stacked, table } from "../widgets.js";

/**
 * @param {Status} status
 * @param {URLSearchParams} parameters
 */
export async function images({ pools }, parameters) {
  const pool = parameters.get("pool") ?? (pools.find(({ name }) => name === "data") ?? pools[0])?.name ?? "data";
  const route = path`pools/${pool}/images`;
  /** @type {ImagePage} */
  const page = await call("GET", route + path`?after=${parameters.get("after") ?? ""}`);
  const tabs = pools.map(({ name }) =>
    h("a", { href: address("images", { pool: name }), ariaCurrent: name === pool ? "page" : null }, name),
  );
  const create = () =>
    ask({
      title: `Create an image in ${pool}`,
      text: "It takes space only as it is written.",
      fields: [field("Name", "name"), sizeField("Size", 10 * 1024 ** 3)],
      verb: "Create",
      submit: (values) => call("POST", route, { name: values.name, size_bytes: sizeIn(values) }),
    });
  const all = page.images.flatMap((image) => rows(pool, image));
  return [
    heading("Images", "Block devices for NBD, iSCSI and QEMU", button("Create image", create, "primary")),
    h("nav", "tabs", tabs),
    table(["Image", "State", ">Size", ">Created", ">"], all, "This pool has no image."),
    pager("images", parameters, page.next),
  ];
}

/**
 * @param {string} pool
 * @param {BlockImage} image
 */
function rows(pool, { name, size_bytes, created, parent, locked, snapshots }) {
  const route = (rest = "") => path`pools/${pool}/images/${name}` + rest;
  /** @type {(title: string, text: string, route: () => string) => Node} */
  const removal = (title, text, route) =>
    button(
      "Remove",
      () => ask({ title, text, verb: "Remove", look: "danger", submit: () => call("DELETE", route()) }),
      "danger",
    );
  const snap = () =>
    ask({
      title: `Take a snapshot of ${name}`,
      fields: [field("Name", "name")],
      verb: "Take",
      submit: (values) => call("POST", route("/snapshots"), values),
    });
  const grow = () =>
    ask({
      title: `Grow ${name}`,
      fields: [sizeField("Size", size_bytes)],
      verb: "Grow",
      submit: (values) => call("PUT", route("/size"), { size_bytes: sizeIn(values) }),
    });
  return [
    [
      stacked(name, parent ? `clone of ${parent}` : ""),
      locked ? badge("info", "locked by a writer") : badge("plain", "unlocked"),
      size(size_bytes),
      time(created),
      actions(
        button("Snapshot", snap),
        button("Grow", grow),
        removal(`Remove the image ${name}`, "All its data is destroyed.", route),
      ),
    ],
    ...snapshots.map((it) => [
      h("div", "name child", `@${it.name}`),
      badge("plain", "snapshot"),
      size(it.size_bytes),
      time(it.created),
      actions(
        removal(`Remove the snapshot ${name}@${it.name}`, "This cannot be undone.", () =>
          route(path`/snapshots/${it.name}`),
        ),
      ),
    ]),
  ];
}
