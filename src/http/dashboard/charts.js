// Turns polled statistics into time series and draws them.

import { NONE, compact, duration, el, fill } from './dom.js';
import { total } from './queues.js';

/**
 * @typedef {import('./api.js').Stats} Stats
 * @typedef {'updates' | 'emitted' | 'processed' | 'queued' | 'lag'} Measure
 * @typedef {Record<Measure, number | null> & { time: number }} Sample `time` is in seconds, rates are per second,
 *   and null means that the value is not known
 * @typedef {{ measure: Measure, name: string, tone: string }} Series
 */

const SHORTEST_SPAN = 30;
const LONGEST_SPAN = 300;
/** A poll soon after another, such as one that follows a click, would give a noisy rate. */
const SHORTEST_STEP = 0.5;
/** A rate over a longer step, as when the tab was hidden, would spread traffic over time that nobody watched. */
const LONGEST_STEP = 5;
const WIDTH = 600;
const HEIGHT = 100;

/** @param {Stats} stats */
const updates = ({ documents }) => documents &&
  documents.emitted + documents.unchanged + documents.conflicts + documents.rejected + documents.blocked + documents.skipped;

export class Timeline {
  /** @type {Sample[]} */
  samples = [];
  /** @type {{ stats: Stats, time: number } | null} */
  #last = null;

  /** @param {Sample} sample */
  #add(sample) {
    this.samples = [...this.samples.filter(({ time }) => sample.time - time <= LONGEST_SPAN), sample];
  }

  /** Notes that nothing is known about this moment, which leaves a gap in the charts. */
  interrupt() {
    this.#last = null;
    this.#add({ time: performance.now() / 1000, updates: null, emitted: null, processed: null, queued: null, lag: null });
  }

  /** @param {Stats} stats */
  record(stats) {
    const time = performance.now() / 1000;
    if (this.#last) {
      const step = time - this.#last.time;
      if (step < SHORTEST_STEP) return;
      // Counters start again with the process.
      const restarted = stats.uptime_seconds < this.#last.stats.uptime_seconds;
      if (restarted || step > LONGEST_STEP) this.interrupt();
    }
    const last = this.#last;
    this.#last = { stats, time };
    if (!last) return;
    /** @param {(stats: Stats) => number | null} counter */
    const rate = (counter) => {
      const before = counter(last.stats);
      const after = counter(stats);
      return before === null || after === null ? null : Math.max(0, after - before) / (time - last.time);
    };
    this.#add({
      time,
      updates: rate(updates),
      emitted: rate(({ documents }) => documents && documents.emitted),
      processed: rate(({ queues }) => queues && total(queues, 'processed')),
      queued: stats.queues && total(stats.queues, 'queued'),
      // Without the group's lag, the brokers are out of reach, and this instance's is stale.
      lag: stats.kafka && stats.kafka.group_lag !== null ? stats.kafka.lag : null,
    });
  }
}

/**
 * Splits the samples into the stretches in which `measure` is known.
 * @param {Sample[]} samples
 * @param {Measure} measure
 */
function stretches(samples, measure) {
  /** @type {Sample[][]} */
  const found = [[]];
  for (const sample of samples) {
    if (sample[measure] === null) found.push([]);
    else found[found.length - 1].push(sample);
  }
  return found.filter((stretch) => stretch.length > 0);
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
    const peak = Math.max(0, ...samples.flatMap((sample) => series.map(({ measure }) => sample[measure] ?? 0)));
    const top = ceiling(Math.max(2, peak));
    /** @param {Sample} sample */
    const x = (sample) => WIDTH * (1 - (now - sample.time) / span);
    /** @param {Sample} sample */
    const distance = (sample) => Math.abs(x(sample) - (pointer ?? WIDTH));
    const shown = [...samples].sort((a, b) => distance(a) - distance(b)).at(0);
    /** @param {Series} line */
    const value = ({ measure }) => {
      const known = shown?.[measure] ?? null;
      return known === null ? NONE : compact(known);
    };

    const shapes = [svg('path', { class: 'grid', d: `M0 0H${WIDTH}M0 ${HEIGHT / 2}H${WIDTH}M0 ${HEIGHT}H${WIDTH}` })];
    for (const { measure, tone } of series) {
      for (const stretch of stretches(samples, measure)) {
        const d = `M${stretch.map((sample) => `${x(sample)} ${HEIGHT * (1 - (sample[measure] ?? 0) / top)}`).join('L')}`;
        shapes.push(svg('path', { class: `area ${tone}`, d: `${d}V${HEIGHT}H${x(stretch[0])}Z` }));
        shapes.push(svg('path', { class: `line ${tone}`, d }));
      }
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
