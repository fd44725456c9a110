// This panel shows one job's facts, payload and result, and cancels or retries it.

import * as api from './api.js';
import { count, duration, el, empty, facts, fill, message, moment, newestOnly, notice, pill, size } from './dom.js';

/** @typedef {import('./jobs.js').Link} Link */

const HEX_BYTES = 256;

/** @param {api.Job} job */
const isFinished = ({ status }) => status !== 'queued' && status !== 'running';

/** @param {api.Job} job */
export const runTime = ({ started_at: start, finished_at: end }) =>
  start !== null && end !== null ? duration((end - start) / 1000) : null;

/** @param {api.Job} job */
export const jobTimes = (job) => ({
  Created: moment(job.created_at),
  Due: job.run_at !== null && job.run_at > job.created_at && moment(job.run_at),
  Started: job.started_at !== null && moment(job.started_at),
  Finished: job.finished_at !== null && moment(job.finished_at),
  'Run time': runTime(job),
});

/** @param {api.Preview} preview */
function bytesBlock({ bytes, truncated }) {
  if (bytes.length === 0) return [el('p', { class: 'muted' }, 'Empty')];
  try {
    // Streaming forgives a character that the cut has split.
    const text = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes, { stream: truncated });
    return [el('pre', { tabindex: '0' }, text), truncated && el('p', { class: 'muted' }, `The first ${size(bytes.length)}`)];
  } catch {
    const hex = Array.from(bytes.subarray(0, HEX_BYTES), (byte) => byte.toString(16).padStart(2, '0'));
    const extent = `${bytes.length > HEX_BYTES ? 'the first ' : ''}${size(hex.length)}`;
    return [el('pre', { tabindex: '0' }, hex.join(' ')), el('p', { class: 'muted' }, `Binary, ${extent}`)];
  }
}

/** @type {(title: string, ...children: import('./dom.js').Child[]) => HTMLElement} */
const part = (title, ...children) => el('section', { class: 'part', 'aria-label': title }, el('h3', {}, title), ...children);

/**
 * @param {api.Job} job
 * @param {Link} link
 */
function jobFacts(job, link) {
  /** @param {string | null} id */
  const related = (id) => id && el('a', { href: link({ job: [id] }), 'data-focus': id }, el('code', {}, id));
  const queueLink = el('a', { href: link({ queue: [job.queue], cursor: [] }), 'data-focus': 'queue' }, job.queue);
  const labels = Object.entries(job.labels).map(([name, value]) =>
    el('a', { class: 'chip', href: link({ queue: [job.queue], where: [`label.${name} = ${value}`], cursor: [] }), title: 'List jobs with this label' },
      `${name}=${value}`));
  return [
    el('code', { class: 'wrap' }, job.id),
    facts({
      Queue: queueLink,
      Attempts: count(job.attempts),
      Priority: String(job.priority),
      ...jobTimes(job),
      Timeout: job.timeout_ms ? duration(Number(job.timeout_ms) / 1000) : null,
      Key: job.key,
      Version: job.version !== null && String(job.version),
      'Idempotency key': job.idempotency_key,
      Successor: related(job.successor),
      'Retry of': related(job.retry_of),
      'Retried as': related(job.retried_as),
      Traceparent: job.traceparent && el('code', {}, job.traceparent),
    }),
    labels.length > 0 && part('Labels', el('div', { class: 'chips' }, ...labels)),
    job.error !== null && part('Error', el('pre', { class: 'error', tabindex: '0' }, job.error)),
  ];
}

/**
 * The panel of one job. A different job gets a new panel, so late answers land in a detached one.
 * @param {string} id
 * @param {Link} link
 * @param {() => void} changed
 */
export function jobPanel(id, link, changed) {
  const status = el('span');
  const body = el('div', { class: 'stack' });
  const refusal = el('p', { class: 'notice', role: 'alert' });
  const previews = { payload: el('div'), result: el('div') };
  const action = el('button', { type: 'button', hidden: true, click: act });
  const close = () => location.assign(link({ job: [] }));
  const newest = newestOnly();
  const requested = new Set();
  let finished = false;
  let acting = false;

  /** @param {Event} event */
  async function act(event) {
    // The second half of a double click would retry the job that the first half cancelled.
    if (acting || (event instanceof MouseEvent && event.detail > 1)) return;
    acting = true;
    fill(refusal);
    try {
      if (finished) location.assign(link({ job: [(await api.retry(id)).id] }));
      else await api.cancel(id);
      await load();
      changed();
    } catch (error) {
      fill(refusal, message(error));
    }
    acting = false;
  }

  /** @type {(name: 'payload' | 'result', title: string) => Promise<void>} */
  async function loadPreview(name, title) {
    if (requested.has(name)) return;
    requested.add(name);
    try {
      fill(previews[name], part(title, ...bytesBlock(await api.preview(id, name))));
    } catch (error) {
      if (api.hasStatus(error, 0) || api.hasStatus(error, 401)) requested.delete(name);
      fill(previews[name], part(title, notice(error)));
    }
  }

  const load = () => newest(api.job(id), (job) => {
    finished = isFinished(job);
    action.hidden = job.purged;
    action.className = finished ? 'primary' : 'danger';
    fill(action, finished ? 'Retry' : 'Cancel job');
    fill(status, pill(job.status));
    fill(body, ...jobFacts(job, link));
    if (job.purged) {
      fill(previews.payload, empty('No contents', 'The page of this job has been purged.'));
      fill(previews.result);
      return;
    }
    loadPreview('payload', 'Payload');
    if (job.status === 'succeeded') loadPreview('result', 'Result');
  }, (error) => {
    action.hidden = true;
    fill(body, api.hasStatus(error, 404) ? empty('No such job', message(error)) : notice(error));
  });

  const element = el('aside', { class: 'card stack panel', 'aria-label': 'Job details', tabindex: '-1' },
    el('div', { class: 'bar' }, el('h2', {}, 'Job'), status, el('span', { class: 'grow' }), action,
      el('button', { type: 'button', 'aria-label': 'Close details', click: close }, '×')),
    refusal, body, previews.payload, previews.result);
  element.addEventListener('keydown', (event) => event.key === 'Escape' && close());
  return { id, element, load };
}
