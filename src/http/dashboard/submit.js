// This dialog submits one job with a text payload to a queue.

import * as api from './api.js';
import { el, fill, message } from './dom.js';

/**
 * @param {string} queue
 * @param {(id: string) => void} submitted is called unless the user has closed the dialog meanwhile
 */
export function askForJob(queue, submitted) {
  const payload = el('textarea', { 'aria-label': 'Payload', placeholder: 'Payload', spellcheck: 'false', autocapitalize: 'off' });
  const problem = el('p', { class: 'notice', role: 'alert' });
  const go = el('button', { class: 'primary' }, 'Submit');
  const dialog = el('dialog', { class: 'card', 'aria-label': 'Submit a job' });

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    go.disabled = true;
    fill(problem);
    try {
      const { id } = await api.submit(queue, payload.value);
      if (!dialog.open) return;
      dialog.close();
      submitted(id);
    } catch (error) {
      fill(problem, message(error));
      go.disabled = false;
    }
  }

  dialog.append(el('form', { class: 'stack', submit }, el('h2', {}, `Submit a job to ${queue}`), payload, problem,
    el('div', { class: 'bar' }, el('button', { type: 'button', click: () => dialog.close() }, 'Cancel'), go)));
  dialog.addEventListener('close', () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}
