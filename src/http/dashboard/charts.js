// Turns polled statistics into time series and draws them.

import { NONE, compact, duration, el, fill } from './dom.js';
import { total } from './queues.js';

/**
 * @typedef {import('./api.js').Stats} Stats
 * @typedef {'updates' | 'emitted' | 'processed' | 'queued' | 'lag'} Measure
 * @typedef {Record<Measure | 'time', number>} Sample `time` is in seconds, and rates are per second
 * @typedef {{ measure: Measure, name: string, tone: string }} Series
 */

const SHORTEST_SPAN = 30;
const LONGEST_SPAN = 300;
/** A poll soon after another, such as one that follows a click, would give a noisy rate. */
const SHORTEST_STEP = 0.5;
const WIDTH = 600;
const HEIGHT = 100;

/** @param {Stats} stats */
const updates = ({ documents }) =>
  documents ? documents.emitted + documents.unchanged + documents.conflicts + documents.rejected + documents.blocked : 0;

export class Timeline {
  /** @type {Sample[]} */
  samples = [];
  /** @type {{ stats: Stats, time: number } | null} */
  #last = null;

  /** @param {Stats} stats */
  record(stats) {
    const time = performance.now() / 1000;
    const last = this.#last;
    if (last && time - last.time < SHORTEST_STEP) return;
    this.#last = { stats, time };
    // Counters start again with the process.
    if (!last || stats.uptime_seconds < last.stats.uptime_seconds) return;
    /** @param {(stats: Stats) => number} counter */
    const rate = (counter) => Math.max(0, counter(stats) - counter(last.stats)) / (time - last.time);
    this.samples = this.samples.filter((sample) => time - sample.time <= LONGEST_SPAN);
    this.samples.push({
      time,
      updates: rate(updates),
      emitted: rate(({ documents }) => documents?.emitted ?? 0),
      processed: rate(({ queues }) => total(queues, 'processed')),
      queued: total(stats.queues, 'queued'),
      lag: stats.kafka?.lag ?? 0,
    });
  }
}

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function svg(tag, attributes) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/**
 * The lowest round number that is at least `peak` and has a round half.
 * @param {number} peak
 */
function ceiling(peak) {
  const magnitude = 10 ** Math.floor(Math.log10(peak));
  return magnitude * ([1, 2, 3, 4, 6, 8].find((step) => step * magnitude >= peak) ?? 10);
}

/**
 * An area chart whose headline is the first series, now or at the moment under the pointer.
 * @param {string} title
 * @param {string} unit
 * @param {Series[]} series
 */
export function chart(title, unit, series) {
  const headline = el('div', { class: 'spread' });
  const scale = el('div', { class: 'scale', 'aria-hidden': 'true' });
  const axis = el('div', { class: 'axis spread', 'aria-hidden': 'true' });
  const plot = svg('svg', { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: 'none', role: 'img' });
  /** @type {Sample[]} */
  let samples = [];
  /** @type {number | null} */
  let pointer = null;

  function draw() {
    const now = samples.at(-1)?.time ?? 0;
    const span = Math.max(SHORTEST_SPAN, now - (samples[0]?.time ?? 0));
    const peak = Math.max(0, ...samples.flatMap((sample) => series.map(({ measure }) => sample[measure])));
    const top = ceiling(Math.max(2, peak));
    /** @param {Sample} sample */
    const x = (sample) => WIDTH * (1 - (now - sample.time) / span);
    /** @param {Sample} sample */
    const distance = (sample) => Math.abs(x(sample) - (pointer ?? WIDTH));
    const shown = [...samples].sort((a, b) => distance(a) - distance(b)).at(0);
    /** @param {Series} line */
    const value = ({ measure }) => (shown ? compact(shown[measure]) : NONE);

    const shapes = [svg('path', { class: 'grid', d: `M0 0H${WIDTH}M0 ${HEIGHT / 2}H${WIDTH}M0 ${HEIGHT}H${WIDTH}` })];
    for (const { measure, tone } of shown ? series : []) {
      const d = `M${samples.map((sample) => `${x(sample)} ${HEIGHT * (1 - sample[measure] / top)}`).join('L')}`;
      shapes.push(svg('path', { class: `area ${tone}`, d: `${d}V${HEIGHT}H${x(samples[0])}Z` }));
      shapes.push(svg('path', { class: `line ${tone}`, d }));
    }
    if (shown && pointer !== null) shapes.push(svg('path', { class: 'cursor', d: `M${x(shown)} 0V${HEIGHT}` }));
    fill(plot, ...shapes);
    plot.setAttribute('aria-label', `${title} over the last ${duration(span)}; the peak is ${compact(peak)} ${unit}`);

    const age = shown && shown.time < now ? `, ${duration(now - shown.time)} ago` : '';
    const legend = series.slice(1).map((line) => el('span', { class: `legend ${line.tone}` }, `${value(line)} ${line.name}`));
    fill(headline, el('p', { class: 'figure' }, value(series[0]), el('small', {}, ` ${unit}${age}`)), ...legend);
    fill(scale, ...[top, top / 2, 0].map((mark) => el('span', {}, compact(mark))));
    fill(axis, el('span', {}, `${duration(span)} ago`), el('span', {}, 'now'));
  }

  plot.addEventListener('pointermove', (event) => {
    const { left, width } = plot.getBoundingClientRect();
    pointer = (WIDTH * (event.clientX - left)) / width;
    draw();
  });
  plot.addEventListener('pointerleave', () => {
    pointer = null;
    draw();
  });

  return {
    element: el('section', { class: 'card', 'aria-label': title }, el('h2', {}, title), headline,
      el('div', { class: 'chart' }, scale, plot, axis)),
    /** @param {Sample[]} latest */
    update(latest) {
      samples = latest;
      draw();
    },
  };
}

/**
 * A bar, drawn in `steps` separate blocks when that is few enough to count.
 * @param {string} label
 * @param {number} share from 0 to 1
 * @param {string} tone
 * @param {number} [steps]
 */
export function meter(label, share, tone, steps = 1) {
  const blocks = steps <= 32 ? steps : 1;
  const attributes = { role: 'meter', 'aria-label': label, 'aria-valuenow': String(Math.round(share * 100)) };
  return el('div', { class: `meter ${tone}`, ...attributes }, ...Array.from({ length: blocks }, (_, index) => {
    const block = svg('svg', {});
    block.append(svg('rect', { height: '100%', width: `${100 * Math.min(1, Math.max(0, share * blocks - index))}%` }));
    return block;
  }));
}
