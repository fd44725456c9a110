// The Jobs view: one queue's controls, its list and one job's details. Its whole state is in the address.

import * as api from './api.js';
import { bulkButtons } from './bulk.js';
import { el, fill, message, moment, route } from './dom.js';
import { parseCriteria, pastedId } from './filter.js';
import { jobList } from './job-list.js';
import { jobPanel } from './job-panel.js';
import { jobTabs } from './job-tabs.js';
import { pauseControls } from './pause.js';
import { DEFAULT_QUEUE, STATUSES, firstQueue, hasNamedQueues, queueOptions } from './queues.js';
import { askForJob } from './submit.js';

/** @typedef {(changes: Record<string, string[]>) => string} Link the current address, with some parameters replaced */

/** A criterion on the queue would make the list and the bulk actions disagree with the chooser. */
const QUEUE_CRITERION = /^\s*queue\s*[=!<>]/;

/**
 * @param {() => void} changed asks for fresh statistics
 * @returns {import('./app.js').View}
 */
export function jobsView(changed) {
  let params = new URLSearchParams();
  /** @type {api.Queues | null} This is null until the first statistics arrive. */
  let queues = null;
  /** @type {ReturnType<typeof jobPanel> | null} */
  let panel = null;
  const queue = () => params.get('queue') ?? DEFAULT_QUEUE;
  const isSettled = () => params.has('queue') || (queues !== null && !hasNamedQueues(queues));

  /** @type {Link} */
  function link(changes) {
    const next = new URLSearchParams(params);
    for (const [name, values] of Object.entries(changes)) {
      next.delete(name);
      for (const value of values) next.append(name, value);
    }
    return route('jobs', next);
  }

  const tabs = jobTabs(link);
  const criteria = el('div', { class: 'chips' });
  const refusal = el('p', { class: 'notice', role: 'alert' });
  const list = jobList(link, (configured) => {
    form.hidden = tabs.element.hidden = !configured;
  });
  const chooser = el('select', { id: 'queue', change: openChosenQueue });
  const choice = el('div', { class: 'bar', hidden: true }, el('label', { for: 'queue', class: 'muted' }, 'Queue'), chooser);
  const outage = el('p', { class: 'notice' });
  const bulk = el('div', { class: 'bar actions', role: 'group', 'aria-label': 'Bulk actions' });
  const submit = el('button', { type: 'button', hidden: true, click: () => askForJob(queue(), showSubmitted) }, 'Submit job');
  const live = el('input', { type: 'checkbox', checked: true, change: loadList });
  const snapshot = el('p', { class: 'muted' });
  const pause = pauseControls(changed, (complaint) => fill(refusal, complaint));
  const filter = el('input', {
    type: 'text', class: 'grow', 'aria-label': 'Filter', autocomplete: 'off', spellcheck: 'false',
    placeholder: 'A job id, or label.site = news and priority > 0',
    title: 'Keys: status, priority, attempts, created_at, finished_at, key, error.contains, label.NAME. Operators: = != < <= > >=',
  });
  const form = el('form', { class: 'bar', role: 'search', submit: search }, filter, el('button', {}, 'Add filter'));
  const side = el('div', { class: 'side' });
  const listCard = el('section', { class: 'card stack grow', 'aria-label': 'Job list' },
    tabs.element, form, criteria, refusal, bulk, snapshot, ...list.parts);
  let bulkScope = '';

  /** @returns {void} */
  function openChosenQueue() {
    location.assign(link({ queue: [chooser.value], cursor: [], job: [] }));
  }

  /** @param {string} id */
  function showSubmitted(id) {
    location.assign(link({ job: [id] }));
    changed();
  }

  /** @returns {Promise<unknown>} */
  function loadList() {
    fill(snapshot, ...(live.checked ? [] : ['Live is off. This is the list as of ', moment(Date.now()), '.']));
    return Promise.all([list.load(params), tabs.countMatches(params)]);
  }

  function reload() {
    loadList();
    changed();
  }

  /** Puts a queue into an address that names none: that of the open job, or else the first one in use. */
  async function settleQueue() {
    if (!queues) return;
    const asked = params;
    const id = params.get('job');
    let name = firstQueue(queues);
    // The panel reports a job that cannot be read.
    const job = id ? await api.job(id).catch(() => null) : null;
    if (job) name = job.queue;
    if (asked === params && tabs.element.isConnected) location.replace(link({ queue: [name] }));
  }

  /** @param {string} given a job's whole id, or the end of it that the list shows */
  async function openJob(given) {
    const job = await api.job(list.idEndingIn(given) ?? given).catch((error) => {
      throw api.hasStatus(error, 404) ? new Error(`No job has the id ${given} here. Give the whole id, on the instance that has the job.`) : error;
    });
    location.assign(link(job.queue === queue() ? { job: [job.id] } : { job: [job.id], queue: [job.queue], cursor: [] }));
  }

  /** @param {string[]} added */
  async function addCriteria(added) {
    if (added.some((where) => QUEUE_CRITERION.test(where))) throw new Error('A filter cannot name a queue. Choose the queue above the list.');
    // The server knows the keys and the operators, so it is asked before the address changes.
    await api.jobs(new URLSearchParams([...added.map((where) => ['where', where]), ['limit', '1']]));
    location.assign(link({ where: [...new Set([...params.getAll('where'), ...added])], cursor: [] }));
  }

  /** @param {Event} event */
  async function search(event) {
    event.preventDefault();
    const text = filter.value.trim();
    if (!text) return;
    try {
      const id = pastedId(text);
      if (id) await openJob(id);
      else await addCriteria(parseCriteria(text));
      filter.value = '';
      fill(refusal);
    } catch (error) {
      // The text stays in the box to be corrected.
      fill(refusal, message(error));
    }
  }

  function drawControls() {
    const known = queues && isSettled() && Object.hasOwn(queues, queue()) ? queues[queue()] : null;
    const named = queues !== null && hasNamedQueues(queues);
    choice.hidden = !named;
    fill(chooser, ...queueOptions(queues ?? {}));
    // Setting the value at each poll would disturb a user who has the list of options open.
    const chosen = known ? queue() : '';
    if (chooser.value !== chosen) chooser.value = chosen;
    submit.hidden = !known;
    pause.show(queue(), known, named);
    fill(outage, known?.unavailable ? `The processor is unavailable: ${known.unavailable}` : null);
    drawBulk(known !== null);
    tabs.show(params, known);
    const all = params.getAll('where');
    fill(criteria, ...all.map((where) => {
      const href = link({ where: all.filter((other) => other !== where), cursor: [] });
      return el('a', { class: 'chip accent', href, title: 'Remove this filter' }, `${where} ×`);
    }));
  }

  /** @param {boolean} available */
  function drawBulk(available) {
    const status = STATUSES.find((each) => each === params.get('status'));
    const selection = available && status ? { queue: queue(), status, where: params.getAll('where') } : null;
    // Buttons for different selections look alike, so `fill` would keep the old ones with their listeners.
    const scope = JSON.stringify(selection);
    if (scope === bulkScope) return;
    bulkScope = scope;
    bulk.replaceChildren(...(selection ? bulkButtons(selection, reload) : []));
  }

  /** @param {string | null} id */
  function select(id) {
    if (id === (panel?.id ?? null)) return;
    const opener = list.selectedLink();
    panel = id ? jobPanel(id, link, list.update, reload) : null;
    side.replaceChildren(...(panel ? [panel.element] : []));
    if (panel) panel.element.focus();
    else if (opener instanceof HTMLElement) opener.focus();
  }

  return {
    title: 'Jobs',
    element: el('div', { class: 'stack' },
      el('div', { class: 'bar actions' }, el('h1', {}, 'Jobs'), choice, el('span', { class: 'spacer' }),
        el('label', { class: 'bar muted', title: 'Reload the list every second' }, live, 'Live'), submit, pause.element),
      outage,
      el('div', { class: 'split' }, listCard, side)),
    open(latest) {
      const turnedPage = latest.getAll('cursor').join() !== params.getAll('cursor').join();
      if (turnedPage && listCard.getBoundingClientRect().top < 0) listCard.scrollIntoView();
      params = new URLSearchParams([...latest].filter(([name, value]) => name !== 'where' || !QUEUE_CRITERION.test(value)));
      fill(refusal);
      drawControls();
      select(params.get('job'));
      if (isSettled()) loadList();
      else settleQueue();
      panel?.load();
    },
    async refresh(stats) {
      const wasSettled = isSettled();
      queues = stats.queues ?? {};
      drawControls();
      if (!isSettled()) await settleQueue();
      else if (!wasSettled || (live.checked && stats.queues)) await Promise.all([loadList(), panel?.load()]);
      else await panel?.load();
    },
  };
}
