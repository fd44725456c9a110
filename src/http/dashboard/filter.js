// These functions read what the user has typed into the filter box of the Jobs view.

const JOB_ID = /^(?:id\s*=\s*)?["']?([\da-f-]{4,36})…?["']?$/i;
const KEY_AND_OPERATOR = /^([^=!<>]*?)\s*([=!<>]+)\s*/;
const QUOTED_VALUE = /^(?:"(.*?)"|'(.*?)'|“(.*?)”)(?=$|\s*,|\s+(?:and|or|&&|\|\|)\s)/i;
/** A bare value ends only where another criterion begins, so `black and white` is one value. */
const BARE_VALUE = /^.*?(?=$|(?:\s*,\s*|\s+(?:and|or|&&|\|\|)\s+)[^\s=!<>,]+\s*[=!<>])/i;
const AND = /^(?:\s*,\s*(?:and\s+)?|\s+(?:and|&&)\s+)/i;

/**
 * Returns the job id that `text` is, whole or in part, or else null.
 * @param {string} text
 */
export const pastedId = (text) => JOB_ID.exec(text)?.[1].toLowerCase() ?? null;

/**
 * Splits `text` at each `and` or comma, and removes the quotes around values, because the server takes both literally.
 * @param {string} text
 * @returns {string[]} criteria in the server's form, `KEY OPERATOR VALUE`
 */
export function parseCriteria(text) {
  const start = KEY_AND_OPERATOR.exec(text);
  // The server explains what is wrong with a criterion that has no operator.
  if (!start) return [text];
  const [head, key, operator] = start;
  const tail = text.slice(head.length);
  const quoted = QUOTED_VALUE.exec(tail);
  if (!quoted && /^["“]/.test(tail)) throw new Error('A quoted value must end with its closing quote.');
  const written = quoted?.[0] ?? BARE_VALUE.exec(tail)?.[0] ?? tail;
  const value = quoted ? (quoted[1] ?? quoted[2] ?? quoted[3]) : written;
  if (!quoted && value.includes(',')) throw new Error('A criterion takes one value. If the comma is part of it, put the value in quotes.');
  if (value !== value.trim()) throw new Error('A value cannot start or end with a space.');

  const criterion = `${key} ${operator} ${value}`;
  const rest = tail.slice(written.length);
  if (!rest) return [criterion];
  if (!AND.test(rest)) throw new Error('A job must meet every criterion, so “or” is not available.');
  return [criterion, ...parseCriteria(rest.replace(AND, ''))];
}
