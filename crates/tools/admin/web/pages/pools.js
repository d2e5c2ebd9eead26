// The pools: how each is protected, and what it holds.

import { call } from "../api.js";
import { ask, choice, field, tell } from "../dialog.js";
import { h } from "../dom.js";
import { count, counted, percent, size } from "../format.js";
import { badge, button, fullness, heading, inline, stacked, table } from "../widgets.js";

/** @param {Status} status */
export function pools({ pools }) {
  return [
    heading("Pools", counted(pools.length, "pool"), button("Create pool", create, "primary")),
    table(
      ["Pool", "Layout", "State", "Stored", ">Objects", ">Raw", ">Groups"],
      pools.map(row),
      "There is no pool yet. Buckets, images and file systems need `meta` and `data`.",
    ),
  ];
}

/** @param {Pool} pool */
function row(pool) {
  const place = [pool.class ?? "any device", pool.under, pool.compression !== "none" && pool.compression];
  return [
    stacked(pool.name, place.filter(Boolean).join(" · ")),
    stacked(pool.layout, `by ${pool.failure_domain}, min_size ${pool.min_size}`),
    stacked(state(pool), pool.spare_shards === null ? "" : `can lose ${counted(pool.spare_shards, "OSD")}`),
    stacked(
      fullness(pool.stored_bytes, pool.stored_bytes + pool.available_bytes),
      `${size(pool.stored_bytes)}, room for ${size(pool.available_bytes)}`,
    ),
    count(pool.objects),
    size(pool.raw_bytes),
    count(pool.pgs.total),
  ];
}

/** @param {Pool} pool */
function state({ pgs, conversion }) {
  const inactive = pgs.total - pgs.active;
  return inline(
    pgs.clean === pgs.total && badge("ok", "clean"),
    pgs.unreadable > 0 && badge("error", `${pgs.unreadable} unreadable`),
    inactive > 0 && badge("error", `${inactive} inactive`),
    pgs.degraded > 0 && badge("warn", `${pgs.degraded} degraded`),
    pgs.misplaced > 0 && badge("info", `${pgs.misplaced} moving`),
    pgs.clean < pgs.total &&
      inactive + pgs.degraded + pgs.misplaced === 0 &&
      badge("warn", `${pgs.total - pgs.clean} not clean`),
    conversion && badge("info", `converting, ${percent(conversion.progress_permille, 1000)}`),
  );
}

function create() {
  ask({
    title: "Create a pool",
    text: "A layout is copies, such as `3x`, or an erasure code, such as `4+2`.",
    fields: [
      field("Name", "name"),
      field("Layout", "layout", { value: "3x" }),
      choice("Failure domain", "domain", [["", "the cluster's"], "osd", "host", "rack"]),
      choice("Devices", "devices", [["", "any"], "hdd", "ssd", "nvme"]),
      choice("Compression", "compression", ["none", "zstd"]),
    ],
    verb: "Create",
    async submit({ name, layout, domain, devices, compression }) {
      /** @type {CreatedPool} */
      const { risk } = await call("POST", "pools", {
        name,
        layout,
        compression,
        failure_domain: domain || null,
        class: devices || null,
      });
      if (risk) tell("What this layout gives up", h("p", "", `The pool ${name} ${risk}.`));
    },
  });
}
