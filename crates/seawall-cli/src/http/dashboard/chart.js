// One chart of figures over time, drawn as SVG. Its legend reads out the moment under the pointer.

import { make } from "./dom.js";

/** @import { Format } from "./format.js" */
/** @import { Moment } from "./rates.js" */
/**
 * @typedef {{time: number, total: Moment["total"] | null}} Point A null total is a gap.
 *
 * @typedef {object} Series
 * @property {string} name
 * @property {string} colour
 * @property {(total: Moment["total"]) => number} value
 * @property {boolean} [stacked] An area on top of the stacked series before it, and not a line.
 * @property {boolean} [optional] Left out while it has been zero throughout.
 *
 * @typedef {object} Plan
 * @property {string} title
 * @property {string} note
 * @property {Series[]} series
 * @property {Format} format
 * @property {Format} [axis] If `format` is too wide for it.
 * @property {number} least The lowest top of the axis, so that a trickle is not drawn as a flood.
 */

const MARGIN = { left: 46, top: 6, bottom: 18 };
const LEAST_SECONDS = 60;

/** @type {(tag: string, attributes: Record<string, string | number>, text?: string) => SVGElement} */
function shape(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  element.textContent = text;
  return element;
}

/**
 * The next number up that is round, and whose half is too.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/**
 * The indexes of each run of values that has no gap.
 * @param {number[]} values
 */
function runs(values) {
  /** @type {number[][]} */
  const found = [[]];
  values.forEach((value, i) => (Number.isFinite(value) ? found.at(-1)?.push(i) : found.push([])));
  return found.filter((run) => run.length > 0);
}

export class Chart {
  /** @type {number | null} */
  #pointer = null;
  #legend = make("div", "legend");
  #svg = shape("svg", { "aria-hidden": "true" });

  /**
   * @param {Plan} plan
   * @param {Point[]} points Oldest first. The caller keeps it up to date.
   */
  constructor(plan, points) {
    this.plan = plan;
    this.points = points;
    const title = make("h2", "", `${plan.title} `, make("small", "", plan.note));
    this.element = make("section", "card chart", title, this.#legend, this.#svg);
    /** @type {(x: number | null) => void} */
    const point = (x) => {
      this.#pointer = x === null ? null : x - this.#svg.getBoundingClientRect().left;
      this.draw();
    };
    this.#svg.addEventListener("pointermove", (event) => point(event.clientX));
    this.#svg.addEventListener("pointerleave", () => point(null));
    window.addEventListener("resize", () => this.draw());
  }

  /** Each series that is shown, with its values and the edges between which they are drawn. */
  #layers() {
    const zero = this.points.map(() => 0);
    let stack = zero;
    return this.plan.series.flatMap((series) => {
      const values = this.points.map(({ total }) => (total ? series.value(total) : NaN));
      if (series.optional && !values.some((value) => value > 0)) return [];
      const low = series.stacked ? stack : zero;
      const high = values.map((value, i) => low[i] + value);
      if (series.stacked) stack = high;
      return [{ ...series, values, low, high }];
    });
  }

  draw() {
    const { points, plan } = this;
    const { width, height } = this.#svg.getBoundingClientRect();
    if (width === 0 || points.length === 0) return;
    const layers = this.#layers();
    const highs = layers.flatMap(({ high }) => high.filter(Number.isFinite));
    const top = roundUp(Math.max(plan.least, ...highs));
    const end = points[points.length - 1].time;
    const span = Math.max(end - points[0].time, LEAST_SECONDS);
    /** @type {(time: number) => number} */
    const x = (time) => width - ((end - time) / span) * (width - MARGIN.left);
    /** @type {(value: number) => number} */
    const y = (value) => MARGIN.top + (1 - value / top) * (height - MARGIN.top - MARGIN.bottom);

    const shapes = [0, top / 2, top].flatMap((value) => [
      shape("path", { class: "grid", d: `M${MARGIN.left},${y(value)}H${width}` }),
      shape("text", { x: MARGIN.left - 6, y: y(value) + 4, "text-anchor": "end" }, (plan.axis ?? plan.format)(value)),
    ]);
    shapes.push(
      shape("text", { x: MARGIN.left, y: height - 2 }, `${Math.round(span)} s ago`),
      shape("text", { x: width, y: height - 2, "text-anchor": "end" }, "now"),
    );
    for (const { colour, stacked, low, high } of layers) {
      for (const run of runs(high)) {
        /** @type {(edge: number[]) => string[]} */
        const along = (edge) => run.map((i) => `${x(points[i].time)},${y(edge[i])}`);
        const outline = [...along(high), ...along(low).toReversed()].join(" ");
        shapes.push(shape("polygon", { class: `area ${colour} ${stacked ? "stacked" : ""}`, points: outline }));
        if (!stacked) shapes.push(shape("polyline", { class: `line ${colour}`, points: along(high).join(" ") }));
      }
    }

    const pointer = this.#pointer ?? width;
    const distances = points.map(({ time }) => Math.abs(x(time) - pointer));
    const chosen = distances.indexOf(Math.min(...distances));
    if (this.#pointer !== null) {
      shapes.push(shape("path", { class: "cursor", d: `M${x(points[chosen].time)},${y(0)}V${y(top)}` }));
    }
    this.#svg.replaceChildren(...shapes);
    const readings = layers.map(({ name, colour, values }) =>
      make("span", colour, `${name} `, make("b", "", plan.format(values[chosen]))),
    );
    this.#legend.replaceChildren(...readings);
  }
}
