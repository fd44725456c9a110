// This panel shows one job's facts, payload and result, with its actions.

import * as api from './api.js';
import { count, duration, el, empty, facts, fill, moment, newestOnly, notice, part, pill } from './dom.js';
import { jobActions } from './job-actions.js';
import { jobContents } from './job-contents.js';

/** @typedef {import('./jobs.js').Link} Link */

const ELSEWHERE = 'It may have expired or been deleted. Instances that share no database each have their own jobs.';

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
 * @param {(job: api.Job) => void} seen hears of each state of the job that the panel shows
 * @param {() => void} changed
 * @param {(queue: string) => string | null} reasonToWait
 */
export function jobPanel(id, link, seen, changed, reasonToWait) {
  const status = el('span');
  const body = el('div', { class: 'stack' });
  const payload = jobContents(id, 'payload', 'Payload');
  const result = jobContents(id, 'result', 'Result');
  const purged = empty('No contents', 'The page of this job has been purged.');
  const contents = el('div', { class: 'stack' });
  const close = () => location.assign(link({ job: [] }));
  const newest = newestOnly();
  const actions = jobActions(async (next) => {
    if (next === id) await load();
    else if (element.isConnected) location.assign(link({ job: [next] }));
    changed();
  });

  /** @param {api.Job} job */
  function showJob(job) {
    actions.show(job);
    fill(status, pill(job.status));
    const hint = job.status === 'queued' && reasonToWait(job.queue);
    fill(body, hint && el('p', { class: 'hint' }, hint), ...jobFacts(job, link));
    seen(job);
    if (job.purged) {
      fill(contents, purged);
      return;
    }
    const parts = job.status === 'succeeded' ? [payload, result] : [payload];
    fill(contents, ...parts.map((each) => each.element));
    for (const each of parts) each.load();
  }

  /** @param {unknown} error */
  function showFailure(error) {
    actions.show(null);
    fill(status);
    fill(contents);
    fill(body, api.hasStatus(error, 404) ? empty('No such job', ELSEWHERE) : notice(error));
  }

  /** @returns {Promise<void>} */
  const load = () => newest(api.job(id), showJob, showFailure);

  const element = el('aside', { class: 'card stack panel', 'aria-label': 'Job details', tabindex: '-1' },
    el('div', { class: 'bar' }, el('h2', {}, 'Job'), status, el('span', { class: 'grow' }),
      el('button', { type: 'button', 'aria-label': 'Close details', click: close }, '×')),
    ...actions.parts, body, contents);
  element.addEventListener('keydown', (event) => event.key === 'Escape' && close());
  return { id, element, load };
}
