// The volume service that runs in this process: its pools, its nodes, and what they are doing.

import { get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { badge, bar, card, heading, muted, row, table, tiles } from "../widgets.js";

const GIB = 2 ** 30;

const size = (gib) => format.bytes(gib * GIB);
const sum = (numbers) => numbers.reduce((total, it) => total + it, 0);
const ago = (time) => `${format.duration(Date.now() - time)} ago`;
const name = (label, key) => ({ label, cell: (it) => h("span.name", {}, it[key]) });
const liveness = (it) => (it.is_up ? badge("up", "good") : badge("down", "bad"));

export const volumes = {
  path: "volumes",
  label: "Volumes",
  icon: "M4 6c0-1.7 3.6-3 8-3s8 1.3 8 3-3.6 3-8 3-8-1.3-8-3zm0 0v12c0 1.7 3.6 3 8 3s8-1.3 8-3V6M4 12c0 1.7 3.6 3 8 3s8-1.3 8-3",
  tag: "monitoring",
  isPresent: (overview) => overview.has_volume_service,

  load: () => get("volumes"),

  view: (it) => [
    heading("Volumes", "The block storage service"),
    figures(it),
    card("Pools", null, pools(it.pools)),
    card(
      "Operations under way",
      it.operation_count > it.operations.length &&
        muted(`The oldest ${it.operations.length} of ${format.count(it.operation_count)}`),
      operations(it.operations),
    ),
    card("Nodes", null, services(it.services)),
  ],
};

function figures({ volumes, pools, operation_count }) {
  const statuses = Object.entries(volumes).map(([status, count]) => `${format.count(count)} ${status}`);
  return tiles(
    ["Volumes", format.count(sum(Object.values(volumes))), statuses.join(", ")],
    ["Allocated", size(sum(pools.map((it) => it.allocated_gib))), `in ${format.plural(pools.length, "pool")}`],
    ["Operations", format.count(operation_count), "under way"],
  );
}

function pools(all) {
  const gib = (label, key) => ({ label, isNumber: true, cell: (it) => size(it[key]) });
  const fullness = ({ total_gib, free_gib }) => {
    const share = 1 - free_gib / Math.max(total_gib, 1);
    return bar(share, share >= 0.95 ? "bad" : share >= 0.8 && "warn");
  };
  const traits = (it) => row(liveness(it), badge(it.protocol), it.thin_ratio && badge(`thin, ${it.thin_ratio}×`));
  return table(
    all,
    [
      name("Pool", "name"),
      { label: "State", cell: traits },
      gib("Allocated", "allocated_gib"),
      gib("Free", "free_gib"),
      gib("Total", "total_gib"),
      { label: "", cell: fullness },
    ],
    "No backend has reported yet.",
  );
}

function operations(all) {
  const progress = ({ percent, failing_since }) =>
    row(
      percent != null && `${percent}%`,
      failing_since && badge(`failing since ${format.clock(failing_since)}`, "bad"),
    );
  return table(
    all,
    [
      { label: "Operation", cell: (it) => it.task.replaceAll("_", " ") },
      name("Volume or snapshot", "resource_id"),
      { label: "Backend", cell: (it) => it.backend ?? muted("with the scheduler") },
      { label: "Begun", cell: (it) => muted(ago(it.begun_at)) },
      { label: "Progress", cell: progress },
    ],
    "Nothing is under way.",
  );
}

function services(all) {
  const state = (it) =>
    row(liveness(it), it.is_disabled && badge("disabled", "warn"), it.is_frozen && badge("frozen", "warn"));
  return table(
    all,
    [
      name("Host", "host"),
      { label: "Service", cell: (it) => it.binary },
      { label: "Zone", cell: (it) => it.zone },
      { label: "State", cell: state },
      { label: "Last heard", cell: (it) => muted(ago(it.seen_at)) },
    ],
    "None has started.",
  );
}
