// Shortens names to fit in a drawing, and keeps those that differ apart.

import { exact } from "./format.js";

/** As in drawings.css */
export const BOX_FONT = "550 13px Inter, system-ui, sans-serif";
export const KEY_FONT = '11px ui-monospace, "SF Mono", "Cascadia Mono", "DejaVu Sans Mono", monospace';
/** Names that look alike are shown from so many letters before their first difference */
const LEAD = 4;

const ruler = new OffscreenCanvas(0, 0).getContext("2d");

export function measure(text, font) {
  ruler.font = font;
  return ruler.measureText(text).width;
}

/** In the middle, since generated names differ at their ends */
function cut(letters, width, font) {
  let text = letters.join("");
  for (let kept = Math.min(letters.length - 1, width); kept > 0 && measure(text, font) > width; kept--) {
    const tail = Math.floor(kept / 3);
    text = [...letters.slice(0, kept - tail), "…", ...letters.slice(letters.length - tail)].join("");
  }
  return text;
}

/** Returns a map from each name to a label of at most `width` pixels, no two of them the same */
export function labelsOf(names, width, font = BOX_FONT) {
  const labels = new Map();
  const assign = (group, start) => {
    const lead = start > 0 ? ["…"] : [];
    group.forEach((it) => labels.set(it.name, cut([...lead, ...it.letters.slice(start)], width, font)));
    for (const alike of Map.groupBy(group, (it) => labels.get(it.name)).values()) {
      const differs = (letter, at) => alike.some((it) => it.letters[at] !== letter);
      const next = [...alike[0].letters, null].findIndex(differs) - LEAD;
      if (alike.length > 1 && next > start) assign(alike, next);
    }
  };
  assign(
    Array.from(new Set(names), (name) => ({ name, letters: [...exact(name)] })),
    0,
  );
  return labels;
}
