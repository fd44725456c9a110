// The Jobs view: one queue's controls, its list and one job's details. Its whole state is in the address.

import * as api from './api.js';
import { bulkBar } from './bulk.js';
import { el, fill, moment, notice, route } from './dom.js';
import { jobList } from './job-list.js';
import { jobPanel } from './job-panel.js';
import { QUEUE_CRITERION, jobSearch, jobWithId } from './job-search.js';
import { jobTabs } from './job-tabs.js';
import { pauseControls } from './pause.js';
import { DEFAULT_QUEUE, STATUSES, firstQueue, hasNamedQueues, queueOptions, reasonToWait } from './queues.js';
import { askForJob } from './submit.js';

/** @typedef {(changes: Record<string, string[]>) => string} Link the current address, with some parameters replaced */

/** @param {(name: string) => void} chosen */
function queueChooser(chosen) {
  const select = el('select', { id: 'queue' });
  select.addEventListener('change', () => chosen(select.value));
  const element = el('div', { class: 'bar', hidden: true }, el('label', { for: 'queue', class: 'muted' }, 'Queue'), select);
  /** @type {(queues: api.Queues, name: string) => void} */
  function show(queues, name) {
    element.hidden = !hasNamedQueues(queues);
    fill(select, ...queueOptions(queues));
    // Setting the value at each poll would disturb a user who has the list of options open.
    if (select.value !== name) select.value = name;
  }
  return { element, show };
}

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
  /** Whether the last poll had no figures of the jobs, because the server or its database is away. */
  let isCutOff = false;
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
  const refusal = notice();
  const list = jobList(link, (configured) => {
    search.form.hidden = tabs.element.hidden = !configured;
  });
  const search = jobSearch(link, openJob, refusal);
  const chooser = queueChooser((name) => location.assign(link({ queue: [name], cursor: [], job: [] })));
  const outage = el('p', { class: 'notice' });
  const bulk = bulkBar(reload);
  const submit = el('button', { type: 'button', hidden: true, 'data-acts': true, click: () => askForJob(queue(), showSubmitted) }, 'Submit job');
  const live = el('input', { type: 'checkbox', checked: true, change: loadList });
  const snapshot = el('p', { class: 'muted' });
  const pause = pauseControls(changed, refusal);
  const side = el('div', { class: 'side' });
  const listCard = el('section', { class: 'card stack grow', 'aria-label': 'Job list' },
    tabs.element, search.form, search.chips, refusal, bulk.element, snapshot, ...list.parts);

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

  /** @param {string} given a job's whole id, or its start or end */
  async function openJob(given) {
    const job = await jobWithId(list.idEndingIn(given) ?? given, queue());
    location.assign(link(job.queue === queue() ? { job: [job.id] } : { job: [job.id], queue: [job.queue], cursor: [] }));
  }

  function drawControls() {
    const exists = queues !== null && isSettled() && Object.hasOwn(queues, queue());
    const known = queues && exists && !isCutOff ? queues[queue()] : null;
    chooser.show(queues ?? {}, exists ? queue() : '');
    submit.hidden = !known;
    pause.show(queue(), known, hasNamedQueues(queues ?? {}));
    fill(outage, isCutOff && `The jobs of the queue ${queue()} cannot be read now, so the list is not live.`,
      known?.unavailable ? `The processor is unavailable: ${known.unavailable}` : null);
    const status = STATUSES.find((each) => each === params.get('status'));
    bulk.show(known && status ? { queue: queue(), status, where: params.getAll('where') } : null);
    tabs.show(params, known);
    search.show(params.getAll('where'));
  }

  function cutOff() {
    isCutOff = true;
    list.markStale();
    drawControls();
  }

  /** @param {string | null} id */
  function select(id) {
    if (id === (panel?.id ?? null)) return;
    const opener = list.selectedLink();
    panel = id ? jobPanel(id, link, list.update, reload, (name) => queues && reasonToWait(name, queues)) : null;
    side.replaceChildren(...(panel ? [panel.element] : []));
    if (panel) panel.element.focus();
    else if (opener instanceof HTMLElement) opener.focus();
  }

  return {
    title: 'Jobs',
    element: el('div', { class: 'stack' },
      el('div', { class: 'bar actions' }, el('h1', {}, 'Jobs'), chooser.element, el('span', { class: 'spacer' }),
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
    missed: cutOff,
    async refresh(stats) {
      if (!stats.queues && !stats.ready) return cutOff();
      const wasSettled = isSettled() && !isCutOff;
      isCutOff = false;
      queues = stats.queues ?? {};
      drawControls();
      if (!isSettled()) await settleQueue();
      else if (!wasSettled || (live.checked && stats.queues)) await Promise.all([loadList(), panel?.load()]);
      else await panel?.load();
    },
  };
}
