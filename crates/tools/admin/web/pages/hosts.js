// Racks, hosts and their OSDs, with what an operator does to them.

import { call, path } from "../api.js";
import { ask, tell } from "../dialog.js";
import { h } from "../dom.js";
import { count, counted, sentence, size } from "../format.js";
import {
  actions,
  badge,
  button,
  fullness,
  heading,
  inline,
  osdState,
  osdTone,
  prose,
  racks,
  stacked,
  table,
} from "../widgets.js";

const COLUMNS = ["Host", "OSD", "State", "Space", ">Groups", ">"];

/**
 * @param {Status} status
 * @param {URLSearchParams} parameters
 */
export function hosts({ osds, policy }, parameters) {
  const only = parameters.get("host");
  const shown = osds.filter((osd) => only === null || osd.host === only);
  const summary = `${counted(shown.length, "OSD")} on ${counted(new Set(shown.map((osd) => osd.host)).size, "host")}`;
  const tables = racks(shown).flatMap(({ rack, hosts }) => {
    const rows = hosts.flatMap(([name, own]) =>
      own.map((osd, place) => [place === 0 && host(name, policy), ...row(osd)]),
    );
    return [h("h2", "", `Rack ${rack}`), table(COLUMNS, rows, "")];
  });
  return [
    heading(
      "Hosts and disks",
      summary,
      only !== null && h("a", { href: "#hosts" }, "All hosts"),
      policy.noout && badge("warn", "noout"),
      button(policy.noout ? "Unset noout" : "Set noout", () => switchNoout(policy)),
    ),
    ...(tables.length > 0 ? tables : [table(COLUMNS, [], "There is no OSD here. `shoal osd add` adds a disk.")]),
  ];
}

/** @param {Policy} policy */
function switchNoout({ noout }) {
  const [verb, text] = noout
    ? ["Unset", "OSDs that stay down go out again."]
    : ["Set", "No OSD goes out for being down, so no lost copy is rebuilt."];
  ask({ title: `${verb} noout`, text, verb, submit: () => call("PUT", "noout", { on: !noout }) });
}

/**
 * @param {string} name
 * @param {Policy} policy
 */
function host(name, policy) {
  const on = !policy.maintenance.includes(name);
  const verb = on ? "Begin" : "End";
  const question = {
    title: `${verb} maintenance of ${name}`,
    text: "During maintenance the host's OSDs stay in, and its monitor in place, while it is down. This stops nothing.",
    verb,
    submit: () => call("PUT", path`hosts/${name}/maintenance`, { on }),
  };
  return inline(
    h("div", "name", name),
    !on && badge("warn", "maintenance"),
    button(on ? "Maintenance" : "End", () => ask(question)),
  );
}

/** @param {Osd} osd */
function row(osd) {
  /** @type {(verb: string, action: string, text: string) => Node} */
  const move = (verb, action, text) =>
    button(verb, () =>
      ask({ title: `${verb} osd.${osd.id}`, text, verb, submit: () => call("POST", path`osds/${osd.id}`, { action }) }),
    );
  return [
    stacked(`osd.${osd.id}`, osd.class),
    badge(osdTone(osd), osdState(osd)),
    stacked(fullness(osd.used_bytes, osd.total_bytes), `${size(osd.used_bytes)} of ${size(osd.total_bytes)}`),
    count(osd.pgs),
    actions(
      button("Details", () => details(osd)),
      osd.in && move("Drain", "drain", "All its data moves to the others. This is refused unless they can take it."),
      osd.in
        ? move("Mark out", "out", "Its data is put elsewhere, as far as there is a place.")
        : move("Mark in", "in", "It takes its share of the data again."),
    ),
  ];
}

/** @param {Osd} osd */
async function details(osd) {
  /** @type {Verdicts} */
  const verdicts = await call("GET", path`osds/${osd.id}/verdicts`);
  /** @type {(question: string, verdict: Verdict) => Node} */
  const answer = (question, { ok, reasons }) =>
    h(
      "div",
      "",
      h("div", "spread", h("strong", "", question), ok ? badge("ok", "yes") : badge("warn", "no")),
      ...reasons.map((reason) => h("p", "muted", prose(sentence(reason)))),
    );
  const media = Object.entries(osd.media).flatMap(([part, place]) => [h("dt", "muted", part), h("dd", "", place)]);
  tell(
    `osd.${osd.id} on ${osd.host}`,
    answer("OK to stop?", verdicts.ok_to_stop),
    answer("Safe to destroy?", verdicts.safe_to_destroy),
    h("dl", "", media),
  );
}
