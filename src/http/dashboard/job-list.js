// This table shows one page of the jobs that the address selects.

import * as api from './api.js';
import { NONE, clip, count, el, empty, fill, message, moment, newestOnly, notice, pill, row, table } from './dom.js';
import { runTime } from './job-panel.js';
import { DEFAULT_QUEUE } from './queues.js';

/** @typedef {import('./jobs.js').Link} Link */

const PAGE_SIZE = 25;
const LABELS_IN_A_ROW = 3;

/**
 * @param {api.Job} job
 * @param {Link} link
 * @param {boolean} selected
 */
function jobRow(job, link, selected) {
  const labels = Object.entries(job.labels);
  const chips = labels.slice(0, LABELS_IN_A_ROW).map(([name, value]) => el('span', { class: 'chip' }, clip(`${name}=${value}`, 32)));
  if (labels.length > chips.length) chips.push(el('span', { class: 'chip' }, `+${labels.length - chips.length}`));
  // Ids that are ordered by time share their start, so the end tells them apart.
  const open = el('a', { class: 'open', href: link({ job: [job.id] }), title: job.id, 'data-focus': job.id, 'aria-current': selected && 'true' },
    el('code', {}, job.id.slice(-8)));
  const subject = job.key === null && chips.length === 0
    ? NONE
    : el('div', { class: 'chips' }, job.key !== null && el('span', { class: 'wrap' }, clip(job.key, 64)), ...chips);
  return row(open, pill(job.status), subject, String(job.priority), count(job.attempts), moment(job.created_at), runTime(job) ?? NONE);
}

/**
 * The API pages one way only, so the address keeps every cursor that led here.
 * @param {string[]} cursors
 * @param {string | null} next
 * @param {Link} link
 */
function pager(cursors, next, link) {
  /** @type {(name: string, cursor: string[]) => HTMLElement} */
  const step = (name, cursor) => el('a', { class: 'button', href: link({ cursor }), 'data-focus': name }, name);
  return (cursors.length > 0 || next !== null) && el('nav', { class: 'bar pager', 'aria-label': 'Pages' },
    el('span', { class: 'muted grow' }, `Page ${cursors.length + 1}`),
    cursors.length > 0 && step('Newer', cursors.slice(0, -1)),
    next !== null && step('Older', [...cursors, next]));
}

/** @param {URLSearchParams} query */
function nothingListed(query) {
  if (['status', 'where', 'cursor'].some((name) => query.has(name))) {
    return empty('No jobs match', 'Choose another status or remove a filter.');
  }
  const queue = query.get('queue') ?? DEFAULT_QUEUE;
  const named = queue !== DEFAULT_QUEUE;
  return empty('No jobs yet', 'Submit one with ', el('code', {}, 'docfold job submit', named && ` --queue ${queue}`),
    ' or ', el('code', {}, 'POST /v1/jobs', named && `?queue=${queue}`), '.');
}

/**
 * @param {Link} link
 * @param {(configured: boolean) => void} answered hears whether the server runs jobs at all
 */
export function jobList(link, answered) {
  const rows = el('tbody');
  const frame = el('div', { class: 'jobs', hidden: true },
    table(['Job', 'Status', 'Key and labels', 'Priority', 'Attempts', 'Created', 'Run time'], rows));
  const footer = el('div');
  const newest = newestOnly();

  /** @param {URLSearchParams} params */
  function load(params) {
    const query = new URLSearchParams([...params].filter(([name]) => ['queue', 'status', 'where'].includes(name)));
    const cursors = params.getAll('cursor');
    const cursor = cursors.at(-1);
    if (cursor) query.set('cursor', cursor);
    query.set('limit', String(PAGE_SIZE));
    return newest(api.jobs(query), ({ jobs, next }) => {
      answered(true);
      frame.hidden = jobs.length === 0;
      fill(rows, ...jobs.map((job) => jobRow(job, link, job.id === params.get('job'))));
      fill(footer, frame.hidden && nothingListed(query), pager(cursors, next, link));
    }, (error) => {
      const unconfigured = api.hasStatus(error, 501);
      answered(!unconfigured);
      frame.hidden = true;
      fill(footer, unconfigured ? empty('This server runs no jobs', message(error)) : notice(error));
    });
  }

  return { parts: [frame, footer], load, selectedLink: () => rows.querySelector('[aria-current]') };
}
