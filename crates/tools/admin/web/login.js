// The page before all others.

import { logIn } from "./api.js";
import { field, form } from "./dialog.js";
import { h } from "./dom.js";
import { prose } from "./widgets.js";

export const brand = () => h("div", "brand", h("img", { src: "logo.svg", alt: "" }), "Shoal");

export function loginPage() {
  const fields = [
    field("Name", "name", { autocomplete: "username", autofocus: true }),
    field("Password", "password", { type: "password", autocomplete: "current-password" }),
  ];
  const login = form(h("button", "primary", "Log in"), ({ name, password }) => logIn(name, password), [
    brand(),
    ...fields,
  ]);
  const hint = h("p", "", prose("`shoal dashboard passwd NAME` makes an account on this host."));
  return h("main", "login", h("div", "card", login), hint);
}
