// The cluster on one screen: health with remedies, capacity, rates, recovery and every disk.

import { call } from "../api.js";
import { chart } from "../chart.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { count, counted, milliseconds, percent, perSecond, sentence, size, span } from "../format.js";
import {
  address,
  badge,
  bar,
  button,
  card,
  fullness,
  heading,
  osdState,
  osdTone,
  prose,
  racks,
  table,
} from "../widgets.js";

export const HEALTH_WORDS = { ok: "Healthy", warn: "Needs attention", error: "In trouble" };

/** @param {Status} status */
export async function overview(status) {
  /** @type {Rates} */
  const rates = await call("GET", "rates");
  const casualties = [...status.lost, ...status.damaged];
  return [
    heading("Overview", `Cluster ${status.cluster} · epoch ${status.epoch}`, button("Scrub now", scrub)),
    health(status),
    h("div", "tiles", tiles(status)),
    work(status),
    h(
      "div",
      "charts",
      chart("Throughput", rates, "bytes_per_s", (value) => `${size(value)}/s`),
      chart("Requests", rates, "requests_per_s", perSecond),
      chart("Mean latency", rates, "latency_ms", milliseconds),
    ),
    h(
      "div",
      "split",
      card("Disks", h("div", "racks", racks(status.osds).map(rack))),
      card("Monitors", status.monitors.map(monitor)),
    ),
    casualties.length > 0 && table(["Object", "Pool", "Group", "Harm"], casualties.map(casualty), ""),
  ];
}

function scrub() {
  const text = "Every copy of everything is read and verified, and what is damaged is repaired.";
  ask({ title: "Start a scrub", text, verb: "Start", submit: () => call("POST", "scrub") });
}

/** @param {Status} status */
function health({ health, messages }) {
  const items = messages.map(({ severity, summary, remedy }) =>
    h(
      "li",
      severity === "ok" ? "plain" : severity,
      h("strong", "", sentence(summary)),
      h("p", "", prose(sentence(remedy))),
    ),
  );
  return h(
    "section",
    `banner ${health}`,
    h("h2", "", HEALTH_WORDS[health], health === "ok" && h("span", "", "Every object has its full redundancy.")),
    items.length > 0 && h("ul", "", items),
  );
}

/** @param {Status} status */
function tiles({ raw_used_bytes: used, raw_total_bytes: total, pools, osds, pgs, recovery }) {
  /** @type {(title: string, figure: string, meter: Node, note: string) => Node} */
  const tile = (title, figure, meter, note) =>
    card(title, h("div", "figure", figure), meter, h("small", "muted", note));
  /** @type {(part: number, whole: number) => Node} */
  const share = (part, whole) => bar(part, whole, part < whole ? "warn" : "ok");
  const objects = pools.reduce((sum, pool) => sum + pool.objects, 0);
  const stored = pools.reduce((sum, pool) => sum + pool.stored_bytes, 0);
  const degraded = recovery.degraded_objects;
  const up = osds.filter((osd) => osd.liveness === "up").length;
  return [
    tile("Raw space used", size(used), fullness(used, total), `${percent(used, total)} of ${size(total)}`),
    tile(
      "Data stored",
      size(stored),
      share(objects - degraded, objects),
      counted(objects, "object") + (degraded ? `, ${count(degraded)} degraded` : ", none degraded"),
    ),
    tile("OSDs up", `${up} of ${osds.length}`, share(up, osds.length), `${osds.filter((osd) => osd.in).length} in`),
    tile(
      "Groups clean",
      `${count(pgs.clean)} of ${count(pgs.total)}`,
      share(pgs.clean, pgs.total),
      `${count(pgs.active)} active`,
    ),
  ];
}

/** @param {Status} status */
function work({ recovery, pools, scrub, pgs }) {
  /** @type {(title: string, permille: number, note: string) => Node} */
  const job = (title, permille, note) =>
    h(
      "div",
      "job",
      h("div", "spread", h("strong", "", `${title} · ${percent(permille, 1000)}`), h("span", "muted", note)),
      bar(permille, 1000, "info"),
    );
  const jobs = pools.flatMap(({ name, layout, conversion: it }) =>
    it
      ? [
          job(
            `Converting ${name} to ${layout}`,
            it.progress_permille,
            it.obstacle ?? `${size(it.remaining_bytes)} to go`,
          ),
        ]
      : [],
  );
  if (recovery.progress_permille !== null) {
    const left = recovery.remaining_s === null ? "" : `, about ${span(recovery.remaining_s)} left`;
    const note = `At most ${size(recovery.remaining_bytes)} to copy at ${size(recovery.bytes_per_s)}/s${left}`;
    jobs.unshift(job("Recovery", recovery.progress_permille, note));
  }
  if (scrub.pending_pgs > 0) {
    jobs.push(job("Scrub", 1000 * (1 - scrub.pending_pgs / pgs.total), `${counted(scrub.pending_pgs, "group")} to go`));
  }
  return h("div", "work", jobs.length > 0 && card("Under way", jobs));
}

/** @param {ReturnType<typeof racks>[0]} rack */
function rack({ rack, hosts }) {
  /** @param {Osd} osd */
  const disk = (osd) => {
    const title = `osd.${osd.id}: ${osdState(osd)}, ${percent(osd.used_bytes, osd.total_bytes)} full`;
    return h(
      "a",
      { className: `disk ${osdTone(osd)}`, title, ariaLabel: title, href: address("hosts", { host: osd.host }) },
      `${osd.id}`,
    );
  };
  const boxes = hosts.map(([host, osds]) => h("div", "host", h("small", "", host), h("div", "disks", osds.map(disk))));
  return h("div", "rack", h("small", "muted", `Rack ${rack}`), h("div", "hosts", boxes));
}

/** @param {Monitor} monitor */
function monitor({ name, role, in_quorum }) {
  const state = role === "learner" ? badge("plain", role) : in_quorum ? badge("ok", role) : badge("error", "down");
  return h("div", "spread", name, state);
}

/** @param {Casualty} casualty */
function casualty({ object, pool, pg, osd }) {
  return [
    h("div", "name", object),
    pool,
    pg,
    osd === null ? badge("error", "lost") : badge("warn", `bad copy on osd.${osd}`),
  ];
}
