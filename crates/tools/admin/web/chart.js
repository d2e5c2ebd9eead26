// A line chart of reads and writes.

import { h, svg } from "./dom.js";

const [WIDTH, HEIGHT] = [600, 120];
const WINDOW_MS_MIN = 60_000;
/** A longer silence breaks the line. */
const GAP_MS = 15_000;

/** @type {[string, "reads" | "writes"][]} */
const SERIES = [
  ["Read", "reads"],
  ["Write", "writes"],
];

/**
 * A round number that is at least `most`.
 * @param {number} most
 * @param {number} base Of the unit's prefixes.
 */
function ceiling(most, base) {
  if (most <= 0) return 1;
  const unit = base ** Math.floor(Math.log(most) / Math.log(base));
  return unit * ([1, 2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600].find((step) => step * unit >= most) ?? base);
}

/**
 * @param {string} title
 * @param {Rates} rates
 * @param {keyof Rate} measure
 * @param {(value: number) => string} format
 */
export function chart(title, { now_ms: end, points }, measure, format) {
  const last = points.findLast((point) => end - point.time_ms <= GAP_MS);
  const minutes = Math.ceil(Math.max(WINDOW_MS_MIN, end - (points[0]?.time_ms ?? end)) / 60_000);
  const values = points.flatMap((point) => [point.reads[measure] ?? 0, point.writes[measure] ?? 0]);
  const top = ceiling(Math.max(0, ...values), measure === "bytes_per_s" ? 1024 : 1000);

  /** @param {"reads" | "writes"} series */
  const draw = (series) => {
    /** @type {number[][][]} */
    const runs = [];
    let before = -Infinity;
    for (const { time_ms, [series]: rate } of points) {
      const value = rate[measure];
      if (value === null) continue;
      if (time_ms - before > GAP_MS) runs.push([]);
      before = time_ms;
      runs.at(-1)?.push([WIDTH * (1 - (end - time_ms) / (minutes * 60_000)), HEIGHT * (1 - value / top)]);
    }
    const lines = runs.map((run) => `M${run.join("L")}h0`);
    const areas = runs.map((run, place) => `${lines[place]}V${HEIGHT}H${run[0][0]}Z`);
    return svg(
      "g",
      { class: series },
      svg("path", { class: "area", d: areas.join("") }),
      svg("path", { class: "line", d: lines.join("") }),
    );
  };
  const legend = SERIES.map(([label, series]) => {
    const value = last?.[series][measure] ?? null;
    return h("div", series, h("small", "muted", label), h("strong", "", value === null ? "–" : format(value)));
  });
  const grid = svg("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y}H${WIDTH}`).join("") });
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": title };
  return h(
    "section",
    "card chart",
    h("h2", "", title),
    h("div", "legend", legend),
    h("small", "muted", format(top)),
    svg("svg", frame, grid, draw("reads"), draw("writes")),
    h("small", "muted spread", h("span", "", `${minutes} min ago`), h("span", "", "now")),
  );
}
