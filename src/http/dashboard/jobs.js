// The Jobs view: a filtered, paged list and one job's details. Its whole state is in the address.

import * as api from './api.js';
import { NONE, clip, compact, count, duration, el, empty, facts, fill, message, moment, newestOnly, notice, pill, route, row, size, table } from './dom.js';

/** @typedef {(changes: Record<string, string[]>) => string} Link the current address, with some parameters replaced */

/** @type {api.Status[]} */
const STATUSES = ['queued', 'running', 'succeeded', 'failed', 'cancelled'];
const PAGE_SIZE = 25;
const LABELS_IN_A_ROW = 3;
const HEX_BYTES = 256;

/** @param {api.Job} job */
const isFinished = ({ status }) => status !== 'queued' && status !== 'running';

/** @param {api.Job} job */
const runTime = ({ started_at: start, finished_at: end }) =>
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
  const labels = Object.entries(job.labels).map(([name, value]) =>
    el('a', { class: 'chip', href: link({ where: [`label.${name} = ${value}`], cursor: [] }), title: 'List jobs with this label' },
      `${name}=${value}`));
  return [
    el('code', { class: 'wrap' }, job.id),
    facts({
      Attempts: count(job.attempts),
      Priority: String(job.priority),
      ...jobTimes(job),
      Timeout: job.timeout_ms ? duration(Number(job.timeout_ms) / 1000) : null,
      Key: job.key,
      Version: job.version !== null && String(job.version),
      'Idempotency key': job.idempotency_key,
      Successor: job.successor && el('a', { href: link({ job: [job.successor] }) }, el('code', {}, job.successor)),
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
function jobPanel(id, link, changed) {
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
 * @param {() => void} changed asks for fresh statistics
 * @returns {import('./app.js').View}
 */
export function jobsView(changed) {
  let params = new URLSearchParams();
  /** @type {api.JobStats | null} */
  let counts = null;
  /** @type {ReturnType<typeof jobPanel> | null} */
  let panel = null;
  const newest = newestOnly();

  /** @type {Link} */
  function link(changes) {
    const next = new URLSearchParams(params);
    for (const [name, values] of Object.entries(changes)) {
      next.delete(name);
      for (const value of values) next.append(name, value);
    }
    return route('jobs', next);
  }

  const tabs = el('nav', { class: 'tabs', 'aria-label': 'Job status' });
  const criteria = el('div', { class: 'chips' });
  const refusal = el('p', { class: 'notice', role: 'alert' });
  const rows = el('tbody');
  const list = el('div', { class: 'jobs', hidden: true },
    table(['Job', 'Status', 'Key and labels', 'Priority', 'Attempts', 'Created', 'Run time'], rows));
  const footer = el('div');
  const live = el('input', { type: 'checkbox', checked: true });
  const pause = el('button', { type: 'button', hidden: true, click: togglePause });
  const filter = el('input', {
    type: 'text', class: 'grow', 'aria-label': 'Filter', autocomplete: 'off', spellcheck: 'false',
    placeholder: 'KEY OP VALUE, such as label.site = news',
    title: 'Keys: status, priority, attempts, created_at, finished_at, key, label.NAME. Operators: = != < <= > >=',
  });
  const form = el('form', { class: 'bar', role: 'search', submit: addCriterion }, filter, el('button', {}, 'Add filter'));
  const side = el('div', { class: 'side' });

  async function togglePause() {
    fill(refusal);
    await api.setPaused(!counts?.paused).then(changed, (error) => fill(refusal, message(error)));
  }

  /** @param {Event} event */
  async function addCriterion(event) {
    event.preventDefault();
    const where = filter.value.trim();
    if (!where) return;
    try {
      // The server owns the grammar. A criterion that it refuses stays in the box to be corrected.
      await api.jobs(new URLSearchParams({ where, limit: '1' }));
      filter.value = '';
      fill(refusal);
      location.assign(link({ where: [...new Set([...params.getAll('where'), where])], cursor: [] }));
    } catch (error) {
      fill(refusal, message(error));
    }
  }

  function drawControls() {
    const known = counts;
    fill(tabs, ...[null, ...STATUSES].map((status) => {
      const current = params.get('status') === status;
      const href = link({ status: status ? [status] : [], cursor: [] });
      const total = known && (status ? [status] : STATUSES).reduce((sum, each) => sum + known[each], 0);
      return el('a', { href, 'data-focus': status ?? 'all', 'aria-current': current && 'true' }, status ?? 'all',
        total !== null && el('span', { class: `chip ${status ?? ''}`, title: count(total) }, compact(total)));
    }));
    const all = params.getAll('where');
    fill(criteria, ...all.map((where) => {
      const href = link({ where: all.filter((other) => other !== where), cursor: [] });
      return el('a', { class: 'chip accent', href, title: 'Remove this filter' }, `${where} ×`);
    }));
    pause.hidden = !counts;
    pause.className = counts?.paused ? 'primary' : '';
    fill(pause, counts?.paused ? 'Resume scheduler' : 'Pause scheduler');
  }

  /** @param {string | null} next */
  function pager(next) {
    // The API pages one way only, so the address keeps every cursor that led here.
    const cursors = params.getAll('cursor');
    /** @type {(name: string, cursor: string[]) => HTMLElement} */
    const step = (name, cursor) => el('a', { class: 'button', href: link({ cursor }), 'data-focus': name }, name);
    return (cursors.length > 0 || next !== null) && el('nav', { class: 'bar pager', 'aria-label': 'Pages' },
      el('span', { class: 'muted grow' }, `Page ${cursors.length + 1}`),
      cursors.length > 0 && step('Newer', cursors.slice(0, -1)),
      next !== null && step('Older', [...cursors, next]));
  }

  function loadList() {
    const query = new URLSearchParams([...params].filter(([name]) => name === 'status' || name === 'where'));
    const cursor = params.getAll('cursor').at(-1);
    if (cursor) query.set('cursor', cursor);
    const nothing = query.size > 0
      ? empty('No jobs match', 'Choose another status or remove a filter.')
      : empty('No jobs yet', 'Submit one with ', el('code', {}, 'docfold job submit'), ' or ', el('code', {}, 'POST /v1/jobs'), '.');
    query.set('limit', String(PAGE_SIZE));
    return newest(api.jobs(query), ({ jobs, next }) => {
      form.hidden = tabs.hidden = false;
      list.hidden = jobs.length === 0;
      fill(rows, ...jobs.map((job) => jobRow(job, link, job.id === panel?.id)));
      fill(footer, list.hidden && nothing, pager(next));
    }, (error) => {
      const unconfigured = api.hasStatus(error, 501);
      form.hidden = tabs.hidden = unconfigured;
      list.hidden = true;
      fill(footer, unconfigured ? empty('This server runs no jobs', message(error)) : notice(error));
    });
  }

  /** @param {string | null} id */
  function select(id) {
    if (id === (panel?.id ?? null)) return;
    const opener = rows.querySelector('[aria-current]');
    panel = id ? jobPanel(id, link, changed) : null;
    side.replaceChildren(...(panel ? [panel.element] : []));
    if (panel) panel.element.focus();
    else if (opener instanceof HTMLElement) opener.focus();
  }

  return {
    title: 'Jobs',
    element: el('div', { class: 'stack' },
      el('div', { class: 'bar' }, el('h1', { class: 'grow' }, 'Jobs'),
        el('label', { class: 'bar muted', title: 'Reload the list every second' }, live, 'Live'), pause),
      el('div', { class: 'split' },
        el('section', { class: 'card stack grow', 'aria-label': 'Job list' }, tabs, form, criteria, refusal, list, footer),
        side)),
    open(latest) {
      params = latest;
      fill(refusal);
      drawControls();
      select(params.get('job'));
      loadList();
      panel?.load();
    },
    async refresh(stats) {
      counts = stats.jobs;
      drawControls();
      await Promise.all([live.checked && counts && loadList(), panel?.load()]);
    },
  };
}
