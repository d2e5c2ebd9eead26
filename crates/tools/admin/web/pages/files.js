// The shared file systems, and who has them mounted.

import { call, path } from "../api.js";
import { ask, choice, field, tell } from "../dialog.js";
import { h } from "../dom.js";
import { count, counted, size, span } from "../format.js";
import { actions, badge, button, heading, stacked, table } from "../widgets.js";

/** @param {Status} status */
export async function files({ pools }) {
  /** @type {FileSystemList} */
  const { file_systems } = await call("GET", "file-systems");
  const names = pools.map((pool) => pool.name);
  const create = () =>
    ask({
      title: "Create a file system",
      text: "Its top directory belongs to root.",
      fields: [field("Name", "name"), choice("Pool for contents", "pool", names, "data")],
      verb: "Create",
      submit: (values) => call("POST", "file-systems", values),
    });
  return [
    heading("File systems", "Shared, for FUSE and NFS", button("Create file system", create, "primary")),
    table(["File system", "Pool", "Last server", ">"], file_systems.map(row), "There is no file system yet."),
  ];
}

/** @param {FileSystemPlace} place */
function row({ name, pool, server, removing }) {
  return [
    stacked(name, `shoal fs mount ${name} DIR`),
    pool ?? "–",
    server ?? "–",
    removing ? badge("warn", "being removed") : actions(button("Details", () => details(name))),
  ];
}

/** @param {string} name */
async function details(name) {
  /** @type {FileSystemStatus} */
  const { bytes, inodes, snapshots, clients } = await call("GET", path`file-systems/${name}`);
  const rows = clients.map((it) => [
    h("div", "name", it.name),
    count(it.leases),
    span(Math.round(it.silent_ms / 1000)),
  ]);
  tell(
    name,
    h("p", "muted", `${size(bytes)} in ${counted(inodes, "inode")}, and ${counted(snapshots, "snapshot")}`),
    table(["Client", ">Leases", ">Silent for"], rows, "Nobody has it mounted."),
  );
}
