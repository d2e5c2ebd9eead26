// Asking before an action, and telling what came of it.

import { h } from "./dom.js";
import { reason, UNITS } from "./format.js";
import { actions, button, prose } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @typedef {Record<string, string>} Values */

const NOTICE_MS = 6000;

/**
 * @param {string} text
 * @param {"ok" | "error"} tone
 */
export function notice(text, tone) {
  const node = h("div", { className: `notice ${tone}`, role: "status" }, prose(text));
  document.querySelector(".notice")?.remove();
  document.body.append(node);
  setTimeout(() => node.remove(), NOTICE_MS);
}

/** @param {...Child} contents */
function open(...contents) {
  const dialog = h("dialog", { onclose: () => dialog.remove() }, contents);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * @param {string} title
 * @param {...Child} contents
 */
export function tell(title, ...contents) {
  const close = button("Close", () => dialog.close(), "primary");
  const dialog = open(h("div", "form", h("h2", "", title), contents, actions(close)));
}

/**
 * A form that stays, with the reason, if `submit` fails.
 * @param {HTMLButtonElement} go
 * @param {(values: Values) => Promise<unknown>} submit
 * @param {Child[]} contents
 * @param {Child} [cancel]
 */
export function form(go, submit, contents, cancel) {
  const problem = h("p", { className: "problem", role: "alert" });
  const node = h("form", "form", contents, problem, actions(cancel, go));
  node.onsubmit = async (event) => {
    event.preventDefault();
    go.disabled = true;
    try {
      await submit(Object.fromEntries([...new FormData(node)].map(([name, value]) => [name, String(value)])));
    } catch (error) {
      problem.replaceChildren(...prose(reason(error)));
      if (!node.isConnected) notice(reason(error), "error");
    }
    go.disabled = false;
  };
  return node;
}

/**
 * @param {object} question
 * @param {string} question.title
 * @param {string} [question.text]
 * @param {Child[]} [question.fields]
 * @param {string} question.verb
 * @param {"primary" | "danger"} [question.look]
 * @param {(values: Values) => Promise<unknown>} question.submit
 */
export function ask({ title, text, fields = [], verb, look = "primary", submit }) {
  /** @param {Values} values */
  const finish = async (values) => {
    await submit(values);
    dialog.close();
    notice(`${title}: done`, "ok");
    dispatchEvent(new Event("changed"));
  };
  const contents = [h("h2", "", title), text && h("p", "muted", prose(text)), ...fields];
  const cancel = button("Cancel", () => dialog.close());
  const dialog = open(form(h("button", look, verb), finish, contents, cancel));
}

/**
 * @param {string} label
 * @param {string} name
 * @param {Partial<HTMLInputElement>} [properties]
 */
export function field(label, name, properties) {
  return h(
    "label",
    "",
    label,
    h("input", { name, required: true, autocomplete: "off", spellcheck: false, ...properties }),
  );
}

/**
 * @param {string} name
 * @param {(string | [string, string])[]} options Each is a value, or a value and its text.
 * @param {string} [chosen]
 */
function select(name, options, chosen) {
  const pairs = options.map((option) => (typeof option === "string" ? [option, option] : option));
  return h(
    "select",
    { name },
    ...pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

/**
 * @param {string} label
 * @param {Parameters<typeof select>} rest
 */
export const choice = (label, ...rest) => h("label", "", label, select(...rest));

/**
 * An amount with its unit, which `sizeIn` reads. It shows `bytes` exactly.
 * @param {string} label
 * @param {number | null} bytes
 * @param {Partial<HTMLInputElement>} [properties]
 */
export function sizeField(label, bytes, properties) {
  const units = UNITS.slice(0, 5);
  const power = bytes ? units.findLastIndex((_, power) => bytes % 1024 ** power === 0) : 3;
  const value = bytes === null ? "" : String(bytes / 1024 ** power);
  const amount = field(label, "amount", { type: "number", min: "0", step: "any", value, ...properties });
  return h("div", "pair", amount, choice("Unit", "unit", units, units[power]));
}

/** @param {Values} values */
export const sizeIn = ({ amount, unit }) => (amount ? Math.round(Number(amount) * 1024 ** UNITS.indexOf(unit)) : null);
