// These controls pause and resume a queue. They are separate, so that a double click cannot undo itself.

import * as api from './api.js';
import { complain, el, fill } from './dom.js';

/**
 * @param {() => void} changed asks for fresh statistics
 * @param {HTMLElement} refusal shows why a request has failed
 */
export function pauseControls(changed, refusal) {
  const pause = el('button', { type: 'button', click: () => request(true) });
  const resume = el('button', { type: 'button', click: () => request(false) });
  const element = el('div', { class: 'bar', hidden: true, 'data-acts': true }, pause, resume);
  /** @type {Map<string, boolean>} For each queue with a request under way, this holds whether it is to be paused. */
  const pending = new Map();
  let shown = { queue: '', paused: false, noun: '' };

  function draw() {
    const wanted = pending.get(shown.queue);
    // The `disabled` attribute would take the focus away from a keyboard user.
    pause.ariaDisabled = String(wanted !== undefined || shown.paused);
    resume.ariaDisabled = String(wanted !== undefined || !shown.paused);
    pause.ariaBusy = String(wanted === true);
    resume.ariaBusy = String(wanted === false);
    resume.className = shown.paused ? 'primary' : '';
    fill(pause, wanted === true ? 'Pausing…' : `Pause ${shown.noun}`);
    fill(resume, wanted === false ? 'Resuming…' : `Resume ${shown.noun}`);
  }

  /** @param {boolean} paused */
  async function request(paused) {
    const { queue } = shown;
    if (pending.has(queue) || paused === shown.paused) return;
    pending.set(queue, paused);
    fill(refusal);
    draw();
    try {
      const answer = await api.setPaused(queue, paused);
      if (shown.queue === queue) shown.paused = answer.paused;
      changed();
    } catch (error) {
      complain(refusal, api.advice(error), api.mayPass(error));
    }
    pending.delete(queue);
    draw();
  }

  return {
    element,
    /** @type {(queue: string, stats: api.JobStats | null, hasNamedQueues: boolean) => void} */
    show(queue, stats, hasNamedQueues) {
      shown = { queue, paused: stats?.paused ?? false, noun: hasNamedQueues ? 'queue' : 'scheduler' };
      element.hidden = !stats;
      draw();
    },
  };
}
