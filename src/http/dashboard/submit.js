// This dialog submits one job with a text payload to a queue.

import * as api from './api.js';
import { el, fill, notice, openDialog } from './dom.js';

/** Browsers offer `crypto.randomUUID` only over HTTPS and on loopback. */
const randomKey = () => `dashboard-${crypto.getRandomValues(new BigUint64Array(2)).join('-')}`;

/**
 * @param {string} queue
 * @param {(id: string) => void} submitted is called unless the user has closed the dialog meanwhile
 */
export function askForJob(queue, submitted) {
  const payload = el('textarea', { 'aria-label': 'Payload', placeholder: 'Payload', spellcheck: 'false', autocapitalize: 'off' });
  const problem = notice();
  const go = el('button', { class: 'primary' }, 'Submit');
  // Sending the same payload again keeps its key, so a lost answer cannot lead to a second job.
  let sent = { payload: '', key: randomKey() };

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    go.disabled = true;
    fill(problem);
    if (payload.value !== sent.payload) sent = { payload: payload.value, key: randomKey() };
    try {
      const { id } = await api.submit(queue, sent.payload, sent.key);
      if (!dialog.open) return;
      dialog.close();
      submitted(id);
    } catch (error) {
      fill(problem, api.advice(error));
      go.disabled = false;
    }
  }

  const dialog = openDialog('Submit a job', el('form', { class: 'stack', submit }, el('h2', {}, `Submit a job to ${queue}`), payload, problem,
    el('div', { class: 'bar' }, el('button', { type: 'button', click: () => dialog.close() }, 'Cancel'), go)));
}
