// The users of S3 and Swift, with their keys and quotas.

import { call, path } from "../api.js";
import { ask, choice, field, sizeField, sizeIn, tell } from "../dialog.js";
import { h } from "../dom.js";
import { counted, size } from "../format.js";
import { actions, badge, button, heading, stacked, table } from "../widgets.js";

const OPTIONAL = { required: false };

export async function users() {
  /** @type {UserList} */
  const { users } = await call("GET", "users");
  return [
    heading("Users", "Of S3 and Swift", button("Create user", create, "primary")),
    table(["User", "State", "Access keys", "Quota", ">"], users.map(row), "There is no user yet."),
  ];
}

/** @param {User} user */
function row(user) {
  const { id, suspended, access_keys: keys } = user;
  const { bytes, objects, buckets } = user.quota;
  const limits = [
    bytes !== null && size(bytes),
    objects !== null && counted(objects, "object"),
    buckets !== null && counted(buckets, "bucket"),
  ];
  /** @type {(verb: string, question: Omit<Parameters<typeof ask>[0], "verb">) => Node} */
  const action = (verb, question) => button(verb, () => ask({ verb, ...question }), question.look);
  const suspension = suspended ? "Resume" : "Suspend";
  const revoke = () =>
    ask({
      title: `Revoke a key of ${id}`,
      fields: [choice("Access key", "key", keys)],
      verb: "Revoke",
      look: "danger",
      submit: ({ key }) => call("DELETE", path`users/${id}/keys?access_key=${key}`),
    });
  return [
    stacked(id, [user.display_name !== id && user.display_name, user.email].filter(Boolean).join(" · ")),
    suspended ? badge("warn", "suspended") : badge("ok", "active"),
    h("div", "stacked", ...keys.map((key) => h("code", "", key))),
    limits.filter(Boolean).join(", ") || "none",
    actions(
      action("Add key", {
        title: `Add a key for ${id}`,
        submit: async () => showKey(await call("POST", path`users/${id}/keys`)),
      }),
      keys.length > 0 && button("Revoke key", revoke),
      button("Quota", () => limit(user)),
      action(suspension, {
        title: `${suspension} ${id}`,
        text: "While a user is suspended its keys are refused, and its buckets are closed to everybody.",
        submit: () => call("PUT", path`users/${id}/suspended`, { on: !suspended }),
      }),
      action("Remove", {
        title: `Remove the user ${id}`,
        text: "It must own no bucket.",
        look: "danger",
        submit: () => call("DELETE", path`users/${id}`),
      }),
    ),
  ];
}

function create() {
  ask({
    title: "Create a user",
    fields: [field("Id", "id"), field("Display name", "display_name", OPTIONAL), field("Email", "email", OPTIONAL)],
    verb: "Create",
    submit: async (values) => showKey(await call("POST", "users", values)),
  });
}

/** @param {User} user */
function limit({ id, quota }) {
  /** @type {(label: string, name: "objects" | "buckets") => Node} */
  const most = (label, name) =>
    field(label, name, { ...OPTIONAL, type: "number", min: "0", value: `${quota[name] ?? ""}` });
  /** @param {string} text */
  const number = (text) => (text ? Number(text) : null);
  ask({
    title: `Set the quota of ${id}`,
    text: "For all its buckets together. An empty field is no limit.",
    fields: [sizeField("Size", quota.bytes, OPTIONAL), most("Objects", "objects"), most("Buckets", "buckets")],
    verb: "Set",
    submit: (values) =>
      call("PUT", path`users/${id}/quota`, {
        bytes: sizeIn(values),
        objects: number(values.objects),
        buckets: number(values.buckets),
      }),
  });
}

/** @param {Key} key */
function showKey({ access_key, secret_key }) {
  tell(
    "The new key",
    h("p", "muted", "Copy it now. The dashboard does not show the secret again."),
    field("Access key", "access", { value: access_key, readOnly: true }),
    field("Secret key", "secret", { value: secret_key, readOnly: true }),
  );
}
