// Draws a state machine from its table: the states in a row, steps forward above it and steps back below.

import { svg } from "./dom.js";
import { number } from "./format.js";
import { tone } from "./widgets.js";

const PITCH = 150;
const WIDTH = 116;
const HEIGHT = 58;
const LEVEL = 30;
const MARGIN = 24;

// `addressOf` gives the link of a state, if it has one.
export function diagram({ kind, states, transitions }, addressOf) {
  const place = new Map(states.map((state, index) => [state.name, index]));
  const events = Map.groupBy(transitions, (step) => step.event);
  const isCommon = (step) => events.get(step.event).length > states.length / 2;
  const arcs = transitions.filter((step) => !isCommon(step)).map((step) => arc(step, place));
  const entries = [...events.values()].filter(([step]) => isCommon(step)).map((steps) => entry(steps, place));
  const top = Math.min(-3 * LEVEL, ...arcs.map((each) => each.apex)) - MARGIN;
  const bottom = Math.max(HEIGHT / 2, ...arcs.map((each) => each.apex)) + MARGIN;
  const viewBox = `${-PITCH / 2} ${top} ${PITCH * states.length} ${bottom - top}`;
  return svg(
    "svg",
    { class: "diagram", viewBox, role: "group", "aria-label": `The ${kind} state machine` },
    arrowhead(),
    arcs.map((each) => each.line),
    arcs.map((each) => each.label),
    entries,
    states.map((state, index) => box(state, index * PITCH, addressOf(state.name))),
  );
}

function arrowhead() {
  const marker = { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 7, markerHeight: 7, orient: "auto" };
  return svg("marker", marker, svg("path", { d: "M0 0L8 4L0 8z" }));
}

// A longer arc rises higher and ends nearer the middle of its boxes, so that it goes around the shorter ones.
function arc(step, place) {
  const [from, to] = [place.get(step.from), place.get(step.to)];
  const [span, direction] = [Math.abs(to - from), to > from ? 1 : -1];
  const inset = (direction * WIDTH * 0.36) / Math.max(1, span);
  const [start, end, edge] = [from * PITCH + inset, to * PITCH - inset, (-direction * HEIGHT) / 2];
  const rise = -direction * LEVEL * Math.min(span, 1.2 + 0.6 * span);
  const pull = edge + (rise * 4) / 3;
  return {
    apex: edge + rise,
    line: svg("path", { class: "step", d: `M${start} ${edge}C${start} ${pull} ${end} ${pull} ${end} ${edge}` }),
    label: svg("text", { class: "event", x: (start + end) / 2, y: edge + rise - direction * 9 }, step.event),
  };
}

// An event that most states take is one arrow, as an arc from each would hide the rest.
function entry(steps, place) {
  const x = place.get(steps[0].to) * PITCH;
  const y = -HEIGHT / 2 - 1.5 * LEVEL;
  return svg(
    "g",
    {},
    svg("title", {}, `From ${steps.map((step) => step.from).join(", ")}`),
    svg("path", { class: "step common", d: `M${x} ${y}V${-HEIGHT / 2}` }),
    svg("text", { class: "event", x, y: y - 24 }, steps[0].event),
    svg("text", { class: "event", x, y: y - 10 }, `from ${steps.length} states`),
  );
}

function box(state, x, href) {
  const kind = state.stuck ? "bad" : state.count ? tone(state.name) : "vacant";
  const count = number(state.count) + (state.stuck ? ` (${number(state.stuck)} stuck)` : "");
  return svg(
    href ? "a" : "g",
    { class: `state ${kind}`, href, "data-key": state.name },
    svg("rect", { x: x - WIDTH / 2, y: -HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: state.final ? HEIGHT / 2 : 8 }),
    svg("text", { x, y: -11 }, state.name),
    svg("text", { class: "count", x, y: 11 }, count),
  );
}
