// This part of the job panel shows a payload or a result, and downloads it.

import * as api from './api.js';
import { el, fill, message, notice, part, size } from './dom.js';

const FIRST_BYTES = 4096;
/** Laying out more text than this would freeze the page. */
const MOST_BYTES = 1024 * 1024;
/** Hex is hard to read, so it covers only this share of the bytes that text would. */
const HEX_SHARE = 1 / 16;
/** Bytes count as binary if more than this share of their characters is invalid or a control character. */
const BINARY_SHARE = 0.3;
const UNREADABLE = /(?![\t\n\r])[\p{Cc}\ufffd]/gu;
const DOWNLOAD_START_MS = 60_000;

/** @type {(bytes: Uint8Array, truncated: boolean, fatal: boolean) => string} */
const decode = (bytes, truncated, fatal) =>
  // Streaming forgives a character that the cut has split.
  new TextDecoder('utf-8', { fatal, ignoreBOM: true }).decode(bytes, { stream: truncated });

/** @param {api.Preview} preview */
function isUtf8({ bytes, truncated }) {
  try {
    decode(bytes, truncated, true);
    return true;
  } catch {
    return false;
  }
}

/**
 * Renders bytes as text, or as hex if they are not text. `cut` says that some bytes are left out.
 * @type {(preview: api.Preview, limit: number) => { text: string, note: string, cut: boolean }}
 */
function render(preview, limit) {
  const { bytes, truncated } = preview;
  const text = decode(bytes, truncated, false);
  const extent = truncated ? `The first ${size(bytes.length)}` : size(bytes.length);
  if (isUtf8(preview)) return { text, note: bytes.length > 0 ? extent : 'Empty', cut: truncated };
  const unreadable = text.match(UNREADABLE)?.length ?? 0;
  if (unreadable <= text.length * BINARY_SHARE) return { text, note: `${extent}; \ufffd marks invalid UTF-8`, cut: truncated };
  const hex = Array.from(bytes.subarray(0, limit * HEX_SHARE), (byte) => byte.toString(16).padStart(2, '0'));
  const cut = hex.length < bytes.length;
  return { text: hex.join(' '), note: `Binary, ${cut ? 'the first ' : ''}${size(hex.length)}`, cut };
}

/**
 * @param {string} id
 * @param {'payload' | 'result'} name
 * @param {string} title
 */
export function jobContents(id, name, title) {
  const block = el('pre', { tabindex: '0', hidden: true });
  const extent = el('span', { class: 'muted grow' });
  const problem = notice();
  const more = el('button', { type: 'button', class: 'small', hidden: true, click: showMore }, 'Show more');
  const save = el('button', { type: 'button', class: 'small', click: download }, 'Download');
  let requested = false;

  /** @param {number} limit */
  async function show(limit) {
    requested = true;
    try {
      const { text, note, cut } = render(await api.preview(id, name, limit), limit);
      block.hidden = !text;
      more.hidden = !cut || limit === MOST_BYTES;
      fill(block, text);
      fill(extent, note);
      fill(problem);
    } catch (error) {
      requested = !api.hasStatus(error, 0, 401, 429, 503);
      fill(problem, message(error));
    }
  }

  /** @returns {Promise<void>} */
  async function showMore() {
    await show(MOST_BYTES);
    block.focus();
  }

  /** @returns {Promise<void>} */
  async function download() {
    if (save.ariaBusy === 'true') return;
    save.ariaBusy = 'true';
    try {
      // A plain link to the route could not carry the token.
      const href = URL.createObjectURL(await api.contents(id, name));
      el('a', { href, download: `${id}.${name}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_START_MS);
      fill(problem);
    } catch (error) {
      fill(problem, message(error));
    }
    save.ariaBusy = 'false';
  }

  return {
    element: part(title, block, problem, el('div', { class: 'bar' }, extent, more, save)),
    /** The bytes never change, so they are read again only after a failure that may pass. */
    load() {
      if (!requested) show(FIRST_BYTES);
    },
  };
}
