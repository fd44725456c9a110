// Builds elements and formats values. Strings only ever become text nodes or attribute values.

/**
 * @typedef {Node | string | null | false} Child
 * @typedef {Record<string, string | boolean | ((event: Event) => unknown)>} Attributes
 */

export const NONE = '–';
const INVISIBLE = /(?![\n\t]|\r\n)[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}\u200b\ufeff]/gu;

/**
 * Spells out the characters that could hide or reorder the text around them.
 * @param {string} text
 */
const visible = (text) =>
  text.replace(INVISIBLE, (found) => `‹U+${found.charCodeAt(0).toString(16).toUpperCase().padStart(4, '0')}›`);

/** @param {Child[]} children */
const nodes = (children) =>
  children.flatMap((child) => (child ? [typeof child === 'string' ? new Text(visible(child)) : child] : []));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes] a function listens for the event of that name
 * @param {...Child} children
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, value === true ? '' : value);
  }
  element.append(...nodes(children));
  return element;
}

/**
 * Makes `children` the content of `parent`. Equal content is left alone and focus follows
 * `data-focus`, so polling does not disturb a selection or a keyboard user.
 * @param {Element} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  const next = nodes(children);
  const current = [...parent.childNodes];
  const focused = parent.contains(document.activeElement) && document.activeElement?.getAttribute('data-focus');
  next.forEach((node, index) => {
    if (index >= current.length) parent.append(node);
    else if (!current[index].isEqualNode(node)) current[index].replaceWith(node);
  });
  for (const stale of current.slice(next.length)) stale.remove();
  const target = focused && parent.querySelector(`[data-focus="${CSS.escape(focused)}"]`);
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/**
 * Returns a runner that shows only its newest call's outcome, so a slow answer cannot overwrite a later one.
 * @returns {<T>(work: Promise<T>, show: (value: T) => void, fail: (error: unknown) => void) => Promise<void>}
 */
export function newestOnly() {
  let newest = 0;
  return async (work, show, fail) => {
    const turn = ++newest;
    try {
      const value = await work;
      if (turn === newest) show(value);
    } catch (error) {
      if (turn === newest) fail(error);
    }
  };
}

/** @type {(view: string, params?: Record<string, string> | URLSearchParams) => string} */
export const route = (view, params) => `#/${view}?${new URLSearchParams(params)}`.replace(/\?$/, '');

/** @param {unknown} error */
export const message = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} [error] without one, the notice is hidden until it is filled */
export const notice = (error = '') => el('p', { class: 'notice', role: 'alert' }, message(error));

/**
 * Shows a failure in `place`. If it is `passing`, it goes once the server has recovered.
 * @type {(place: HTMLElement, text: string, passing: boolean) => void}
 */
export function complain(place, text, passing) {
  fill(place, text);
  place.toggleAttribute('data-passing', passing);
}

/**
 * A button that changes something. Everything with `data-acts` is hidden from a token that may only read.
 * @type {(label: string, isDangerous: boolean, click: () => void) => HTMLElement}
 */
export const actionButton = (label, isDangerous, click) =>
  el('button', { type: 'button', class: isDangerous && 'danger', 'data-acts': true, click }, label);

/** @type {(title: string, content: HTMLElement) => HTMLDialogElement} */
export function openDialog(title, content) {
  const dialog = el('dialog', { class: 'card', 'aria-label': title }, content);
  dialog.addEventListener('close', () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const card = (title, ...children) =>
  el('section', { class: 'card stack', 'aria-label': title }, el('h2', {}, title), ...children);

/** @type {(title: string, ...hint: Child[]) => HTMLElement} */
export const empty = (title, ...hint) => el('div', { class: 'empty' }, el('strong', {}, title), el('p', {}, ...hint));

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const part = (title, ...children) => el('section', { class: 'part', 'aria-label': title }, el('h3', {}, title), ...children);

/** @param {string} status */
export const pill = (status) => el('span', { class: `pill ${status}` }, status);

/** @param {Record<string, Child>} entries those without a value are left out */
export const facts = (entries) =>
  el('dl', {}, ...Object.entries(entries).flatMap(([name, value]) => (value ? [el('dt', {}, name), el('dd', {}, value)] : [])));

/** @type {(headings: string[], body: HTMLElement) => HTMLElement} */
export const table = (headings, body) =>
  el('table', {}, el('thead', {}, el('tr', {}, ...headings.map((text) => el('th', { scope: 'col' }, text)))), body);

/** @param {...Child} cells */
export const row = (...cells) => el('tr', {}, ...cells.map((cell) => el('td', {}, cell)));

/** @type {(text: string, length: number) => string} */
export const clip = (text, length) =>
  text.length > length ? `${text.slice(0, length).replace(/[\ud800-\udbff]$/, '')}…` : text;

/** @param {number | null} value */
export const count = (value) => value?.toLocaleString('en') ?? NONE;

/** @type {(value: number, noun: string) => string} */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;

/** @type {(value: number) => string} */
export const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 }).format;

/** @param {number} bytes */
export function size(bytes) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${Number(Math.max(0, seconds).toFixed(seconds < 10 ? 1 : 0))} s`;
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours === 0) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return hours < 24 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/**
 * Local time, with the date unless it is today.
 * @param {number | bigint} milliseconds since 1970
 */
export function moment(milliseconds) {
  const date = new Date(Number(milliseconds));
  if (Number.isNaN(date.getTime())) return el('span', {}, `${milliseconds} ms`);
  const day = date.toDateString() === new Date().toDateString() ? '' : `${date.toLocaleDateString()} `;
  const iso = date.toISOString();
  return el('time', { datetime: iso, title: iso }, day + date.toLocaleTimeString([], { hourCycle: 'h23' }));
}
