// The notice about a queue whose workers have all stopped answering.

import { el, route } from './dom.js';

/** @type {(ids: string[]) => HTMLElement | null} */
export function stuckNotice(ids) {
  if (ids.length === 0) return null;
  const links = ids.flatMap((id) => [' ', el('a', { href: route('jobs', { job: id }), 'data-focus': `stuck ${id}` }, id.slice(-8))]);
  return el('p', { class: 'notice' }, 'Every worker has been busy for 2 minutes, and no job has ended. They hold:', ...links);
}
