// This table shows one page of the jobs that the address selects.

import * as api from './api.js';
import { NONE, clip, count, el, empty, fill, message, moment, newestOnly, notice, pill, row, table } from './dom.js';
import { runTime } from './job-panel.js';
import { DEFAULT_QUEUE, isFinished } from './queues.js';

/**
 * @typedef {import('./jobs.js').Link} Link
 * @typedef {api.JobList} Page
 */

const PAGE_SIZE = 25;
const LABELS_IN_A_ROW = 3;

/** @type {(job: api.Job, page: Page) => string | null} what has been done about a job that did not succeed */
function handling(job, { superseded }) {
  if (job.status !== 'failed' && job.status !== 'cancelled') return null;
  if (job.purged) return 'purged';
  if (job.retried_as) return 'retried';
  return superseded.includes(job.id) ? 'superseded' : null;
}

/**
 * @param {api.Job} job
 * @param {string | null} handled
 * @param {Link} link
 * @param {boolean} selected
 */
function jobRow(job, handled, link, selected) {
  const labels = Object.entries(job.labels);
  const chips = labels.slice(0, LABELS_IN_A_ROW).map(([name, value]) => el('span', { class: 'chip' }, clip(`${name}=${value}`, 32)));
  if (labels.length > chips.length) chips.push(el('span', { class: 'chip' }, `+${labels.length - chips.length}`));
  // Ids that are ordered by time share their start, so the end tells them apart.
  const open = el('a', { class: 'open', href: link({ job: [job.id] }), title: job.id, 'data-focus': job.id, 'aria-current': selected && 'true' },
    el('code', {}, job.id.slice(-8)));
  const subject = job.key === null && chips.length === 0
    ? NONE
    : el('div', { class: 'chips' }, job.key !== null && el('span', { class: 'wrap' }, clip(job.key, 64)), ...chips);
  const status = el('div', { class: 'chips' }, pill(job.status), handled && el('span', { class: 'chip' }, handled));
  return row(open, status, subject, String(job.priority), count(job.attempts), moment(job.created_at), runTime(job) ?? NONE);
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
 * Returns the current state of each job in `shown`, which is read singly if the job has left the page.
 * @type {(shown: api.Job[], page: Page) => Promise<api.Job[]>}
 */
const refreshed = (shown, page) => Promise.all(shown.map((job) => {
  const listed = page.jobs.find(({ id }) => id === job.id);
  if (listed) return listed;
  return isFinished(job) ? job : api.job(job.id).catch(() => job);
}));

/**
 * While a mouse is over the rows, they keep their places and only their contents change.
 * @param {Link} link
 * @param {(configured: boolean) => void} answered hears whether the server runs jobs at all
 */
export function jobList(link, answered) {
  const rows = el('tbody', { pointermove: notePointer, pointerleave: release });
  const frame = el('div', { class: 'jobs', hidden: true },
    table(['Job', 'Status', 'Key and labels', 'Priority', 'Attempts', 'Created', 'Run time'], rows));
  const footer = el('div');
  const newest = newestOnly();
  let params = new URLSearchParams();
  let query = new URLSearchParams();
  let isMouse = false;
  /** @type {Page | null} This is null until the current query has an answer. */
  let latest = null;
  /** @type {Page | null} This differs from `latest` only while the rows are held in place. */
  let shown = null;

  const isHeld = () => isMouse && rows.matches(':hover');

  /** @param {Event} event */
  function notePointer(event) {
    // A touch leaves `:hover` on until the next touch, which would hold the rows for good.
    isMouse = event instanceof PointerEvent && event.pointerType === 'mouse';
  }

  /** @returns {void} */
  function release() {
    isMouse = false;
    shown = latest;
    draw();
  }

  function draw() {
    if (!shown || !latest) return;
    const behind = shown.jobs.map(({ id }) => id).join() !== latest.jobs.map(({ id }) => id).join();
    frame.hidden = shown.jobs.length === 0;
    frame.ariaBusy = 'false';
    const page = latest;
    fill(rows, ...shown.jobs.map((job) => jobRow(job, handling(job, page), link, job.id === params.get('job'))));
    fill(footer, frame.hidden && nothingListed(query), pager(params.getAll('cursor'), shown.next, link),
      behind && el('p', { class: 'muted' }, 'The list has changed. It catches up when the pointer leaves it.'));
  }

  async function fetchPage() {
    const page = await api.jobs(query);
    const held = shown && isHeld() ? { ...shown, jobs: await refreshed(shown.jobs, page) } : null;
    return { page, held };
  }

  /** @param {URLSearchParams} wanted */
  function load(wanted) {
    const previous = String(query);
    params = wanted;
    query = new URLSearchParams([...params].filter(([name]) => ['queue', 'status', 'where'].includes(name)));
    const cursor = params.getAll('cursor').at(-1);
    if (cursor) query.set('cursor', cursor);
    query.set('limit', String(PAGE_SIZE));
    if (String(query) !== previous) {
      shown = latest = null;
      frame.ariaBusy = 'true';
    }
    return newest(fetchPage(), ({ page, held }) => {
      answered(true);
      latest = page;
      shown = held && isHeld() ? held : page;
      draw();
    }, (error) => {
      const unconfigured = api.hasStatus(error, 501);
      answered(!unconfigured);
      shown = latest = null;
      frame.hidden = true;
      fill(footer, unconfigured ? empty('This server runs no jobs', message(error)) : notice(error));
    });
  }

  /**
   * Brings one job's row up to date without reloading the list.
   * @param {api.Job} job
   */
  function update(job) {
    for (const page of [shown, latest]) {
      if (page) page.jobs = page.jobs.map((each) => (each.id === job.id ? job : each));
    }
    draw();
  }

  /** @param {string} end */
  const idEndingIn = (end) => shown?.jobs.find(({ id }) => id.endsWith(end))?.id;

  /** Dims the rows until the next answer. */
  function markStale() {
    frame.ariaBusy = 'true';
    shown = latest = null;
  }

  return { parts: [frame, footer], load, update, markStale, idEndingIn, selectedLink: () => rows.querySelector('[aria-current]') };
}
