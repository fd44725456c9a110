// These buttons retry, cancel or delete all the jobs that the Jobs view selects, after a confirmation.

import * as api from './api.js';
import { confirmAction } from './confirm.js';
import { count, el, facts, plural } from './dom.js';

const WORDS = {
  retry: { verb: 'Retry', done: 'retried', effect: 'A new job is queued for each. Jobs that were retried before, or purged, are left out.' },
  cancel: { verb: 'Cancel', done: 'cancelled', effect: 'A cancelled job can be retried later.' },
  delete: { verb: 'Delete', done: 'deleted', effect: 'Their payloads and results are removed too. This cannot be undone.' },
};

/** @param {number} jobs */
const jobCount = (jobs) => plural(jobs, 'job');

/** @type {(action: api.BulkAction, selection: api.JobSelection, changed: () => void) => void} */
function ask(action, selection, changed) {
  const { verb, done, effect } = WORDS[action];
  const criteria = selection.where.map((where) => el('code', { class: 'part' }, where));
  /** @param {api.Tally} tally */
  const report = (tally) => `Matched ${jobCount(tally.matched)} and ${done} ${count(tally.done)}`;
  confirmAction({
    title: `${verb} jobs`,
    verb,
    dangerous: action !== 'retry',
    description: [
      facts({ Queue: selection.queue, Status: selection.status, Filter: criteria.length > 0 && el('div', {}, ...criteria) }),
      el('p', { class: 'muted' }, effect),
    ],
    amount: jobCount,
    none: 'no job',
    // Next to "Cancel 3 jobs", a button named "Cancel" would be ambiguous.
    leave: 'Close',
    async count(progress) {
      const tally = await api.sweep(action, { ...selection, dry_run: true }, ({ matched }) => progress(matched));
      return tally.matched;
    },
    async run(progress) {
      return report(await api.sweep(action, selection, (tally) => progress(tally.matched, report(tally))));
    },
  }, changed);
}

/**
 * Returns a button for each action that the selection's status allows.
 * @param {api.JobSelection} selection
 * @param {() => void} changed
 */
function bulkButtons(selection, changed) {
  const unfinished = selection.status === 'queued' || selection.status === 'running';
  /** @type {api.BulkAction[]} */
  const actions = unfinished ? ['cancel'] : ['retry', 'delete'];
  const extent = selection.where.length > 0 ? 'matching' : selection.status;
  return actions.map((action) =>
    el('button', { type: 'button', class: action !== 'retry' && 'danger', click: () => ask(action, selection, changed) },
      `${WORDS[action].verb} all ${extent}`));
}

/** @param {() => void} changed */
export function bulkBar(changed) {
  const element = el('div', { class: 'bar actions', role: 'group', 'aria-label': 'Bulk actions' });
  let shown = '';
  /** @param {api.JobSelection | null} selection */
  function show(selection) {
    // Buttons for different selections look alike, so `fill` would keep the old ones with their listeners.
    const wanted = JSON.stringify(selection);
    if (wanted === shown) return;
    shown = wanted;
    element.replaceChildren(...(selection ? bulkButtons(selection, changed) : []));
  }
  return { element, show };
}
