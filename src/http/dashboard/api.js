// The HTTP API and its types. Every path is relative, so the dashboard works under any prefix.

/**
 * The server sends a null where the OpenAPI document lets it leave a field out.
 * @template T
 * @typedef {T extends object ? { [K in keyof T]-?: Sent<T[K]> } : T} Sent
 */

/**
 * A document is the exception: it leaves a field out, and has no nulls.
 * @template T
 * @typedef {{ [K in keyof T]: Exclude<T[K], null> }} Sparse
 */

/**
 * @typedef {import('openapi').components['schemas']} Schemas `npm run lint` generates these.
 * @typedef {number | bigint} U64
 * @typedef {Schemas['JobStatus']} Status
 * @typedef {Sent<Schemas['Job']>} Job
 * @typedef {Sent<Schemas['JobList']>} JobList
 * @typedef {Sent<Schemas['Stats']>} Stats
 * @typedef {Sent<Schemas['DocumentStats']>} DocumentStats
 * @typedef {Sent<Schemas['JobStats']>} JobStats
 * @typedef {Sent<Schemas['KafkaStats']>} KafkaStats
 * @typedef {Sent<Schemas['DiskStats']>} DiskStats
 * @typedef {Sent<Schemas['Reject']>} Reject
 * @typedef {Sparse<Schemas['ListedDocument']>} Listed
 * @typedef {Sparse<Schemas['Document']>} Doc
 * @typedef {Record<string, JobStats>} Queues
 * @typedef {'purge' | 'unblock' | 'reprocess'} Operation
 * @typedef {{ urls: string[] } | { prefix: string }} Pages
 * @typedef {Pages & { dry_run?: boolean, out_of_step?: boolean, queue?: string, cursor?: string | null }} PagesRequest
 * @typedef {Sent<Schemas['Standing']>} Standing
 * @typedef {'retry' | 'cancel' | 'delete'} BulkAction
 * @typedef {{ queue: string, status: Status, where: string[] }} JobSelection
 * @typedef {{ bytes: Uint8Array, truncated: boolean }} Preview
 */

const TOKEN_KEY = 'docfold.token';
const TIMEOUT_MS = 15_000;
/** For a download, and for a step of an action, which may wait for Kafka or read every page. */
const LONG_TIMEOUT_MS = 3_600_000;
const STEP_PAGES = 1000;
export const STEP_JOBS = 500;

/** Fires `unauthorized` when the server wants a token, and `refused` when it turned one down. */
export const auth = new EventTarget();

export class ApiError extends Error {
  /**
   * @param {number} status 0 when there was no answer
   * @param {string} message
   * @param {string} [type] that of the server's problem
   * @param {string | null} [owner] the instance that the answer was relayed from
   */
  constructor(status, message, type, owner = null) {
    super(message);
    this.status = status;
    this.type = type;
    this.owner = owner;
  }
}

/** @param {string} token */
export const setToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

export const forgetToken = () => sessionStorage.removeItem(TOKEN_KEY);

/** @type {(error: unknown, ...statuses: number[]) => boolean} */
export const hasStatus = (error, ...statuses) => error instanceof ApiError && statuses.includes(error.status);

/** @param {unknown} error */
export const mayPass = (error) => hasStatus(error, 0, 429, 502, 503, 504);

/**
 * Words the failure of an action, with what the user can do next.
 * @param {unknown} error
 */
export function advice(error) {
  if (!(error instanceof ApiError)) return error instanceof Error ? error.message : String(error);
  if (error.type === 'urn:docfold:read-only-token') {
    return 'This token may only read. To make changes, sign out and use another.';
  }
  return mayPass(error) ? `${error.message.replace(/\.$/, '')}. It is safe to try again.` : error.message;
}

/**
 * Times and versions are u64, which a double would round.
 * @param {string} _key
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function exactIntegers(_key, value, context) {
  const source = context?.source ?? '';
  return typeof value === 'number' && !Number.isSafeInteger(value) && /^\d+$/.test(source) ? BigInt(source) : value;
}

/** @returns {never} */
function noAnswer() {
  throw new ApiError(0, 'The server does not answer.');
}

/** @param {Response} response */
const parse = async (response) => JSON.parse(await response.text().catch(noAnswer), exactIntegers);

/**
 * @param {string} path
 * @param {string} [method]
 * @param {string} [body]
 * @param {{ headers?: Record<string, string>, timeout?: number }} [options]
 */
async function request(path, method = 'GET', body = undefined, { headers = {}, timeout = TIMEOUT_MS } = {}) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const response = await fetch(path, {
    method,
    body,
    headers: token ? { ...headers, Authorization: `Bearer ${token}` } : headers,
    cache: 'no-store',
    redirect: 'manual',
    signal: AbortSignal.timeout(timeout),
  }).catch(noAnswer);
  if (response.ok) return response;
  if (response.type === 'opaqueredirect') throw new ApiError(307, 'The server redirected the request.');
  // A late answer about an earlier token says nothing about the current one.
  if (response.status === 401 && token === sessionStorage.getItem(TOKEN_KEY)) {
    auth.dispatchEvent(new Event(token ? 'refused' : 'unauthorized'));
  }
  /** @type {Schemas['Problem'] | null} */
  const problem = await response.json().catch(() => null);
  const reason = problem?.detail ?? problem?.title ?? `The server answered ${response.status}.`;
  throw new ApiError(response.status, reason, problem?.type, response.headers.get('Docfold-Owner'));
}

/**
 * @param {string} path
 * @param {string} [method]
 * @param {string} [body]
 */
const json = async (path, method, body) => parse(await request(path, method, body));

/** @param {string} id */
const jobPath = (id) => `v1/jobs/${encodeURIComponent(id)}`;

/** @returns {Promise<Stats>} */
export const stats = () => json('v1/stats');

/** @returns {Promise<Sent<Schemas['Rejects']>>} */
export const rejects = () => json('v1/rejects');

/**
 * `owner` is the address of the instance that the document came from, if that is another one.
 * @type {(url: string) => Promise<{ doc: Doc, owner: string | null }>}
 */
export async function documentAt(url) {
  const response = await request(`v1/documents?${new URLSearchParams({ url, relay: 'true' })}`);
  return { doc: await parse(response), owner: response.headers.get('Docfold-Owner') };
}

/** @type {(query: Record<string, string>) => Promise<{ documents: Listed[], next: string | null }>} */
export const documents = (query) => json(`v1/documents/list?${new URLSearchParams(query)}`);

/** @type {(url: string) => Promise<{ queues: Record<string, Standing> }>} */
export const explain = (url) => json(`v1/documents/explain?${new URLSearchParams({ url })}`);

/** @returns {Promise<Schemas['PrefixList']>} */
export const blockedPrefixes = () => json('v1/documents/blocked-prefixes');

/**
 * @param {string} path
 * @param {object} body
 */
const step = async (path, body) => parse(await request(path, 'POST', JSON.stringify(body), { timeout: LONG_TIMEOUT_MS }));

/** @type {(operation: Operation, pages: PagesRequest) => Promise<{ matched: number, queued?: number, next: string | null }>} */
export const operate = (operation, pages) => step(`v1/documents/${operation}`, { ...pages, limit: STEP_PAGES });

/** @type {(sweep: Schemas['PageSweepRequest']) => Promise<Schemas['PageSweepAnswer']>} */
export const sweepPages = (sweep) => step('v1/documents/sweep', sweep);

/** @param {JobSelection} selection */
const selectionQuery = ({ queue, status, where }) =>
  new URLSearchParams([['queue', queue], ['status', status], ...where.map((criterion) => ['where', criterion])]);

/**
 * Finds the next jobs that `action` is for, and changes nothing.
 * @type {(action: BulkAction, selection: JobSelection, cursor: string) => Promise<Schemas['SweepAnswer']>}
 */
export const findJobs = (action, selection, cursor) =>
  step(`v1/jobs/${action}?${selectionQuery(selection)}&${new URLSearchParams({ dry_run: 'true', limit: String(STEP_JOBS), cursor })}`, {});

/** @type {(action: BulkAction, selection: JobSelection, ids: string[]) => Promise<Schemas['SweepAnswer']>} */
export const actOnJobs = (action, selection, ids) => step(`v1/jobs/${action}?${selectionQuery(selection)}`, { ids });

/** @type {(url: string, queue: string) => Promise<Job>} */
export const latestJob = (url, queue) => json(`v1/documents/job?${new URLSearchParams({ url, queue })}`);

/** @type {(queue: string, payload: string, idempotencyKey: string) => Promise<Schemas['Submitted']>} */
export async function submit(queue, payload, idempotencyKey) {
  const headers = { 'Idempotency-Key': idempotencyKey };
  return parse(await request(`v1/jobs?${new URLSearchParams({ queue })}`, 'POST', payload, { headers }));
}

/** @type {(query: URLSearchParams) => Promise<JobList>} */
export const jobs = (query) => json(`v1/jobs?${query}`);

/** @type {(id: string) => Promise<Job>} */
export const job = (id) => json(jobPath(id));

/** @type {(id: string) => Promise<Job>} */
export const cancel = (id) => json(`${jobPath(id)}/cancel`, 'POST');

/**
 * A job that has been retried already answers with that retry, so this is safe to repeat.
 * @type {(id: string) => Promise<Schemas['Submitted']>}
 */
export const retry = (id) => json(`${jobPath(id)}/retry?once=true`, 'POST');

/** @type {(queue: string, paused: boolean) => Promise<Schemas['Paused']>} */
export const setPaused = (queue, paused) =>
  json(`v1/scheduler/${paused ? 'pause' : 'resume'}?${new URLSearchParams({ queue })}`, 'POST');

/**
 * Reads only the start, since the whole may be many megabytes.
 * @param {string} id
 * @param {'payload' | 'result'} part
 * @param {number} limit in bytes
 * @returns {Promise<Preview>}
 */
export async function preview(id, part, limit) {
  const reader = (await request(`${jobPath(id)}/${part}`)).body?.getReader();
  const bytes = new Uint8Array(limit);
  let seen = 0;
  while (reader && seen <= limit) {
    const { value } = await reader.read().catch(noAnswer);
    if (!value) return { bytes: bytes.subarray(0, seen), truncated: false };
    bytes.set(value.subarray(0, limit - seen), seen);
    seen += value.length;
  }
  await reader?.cancel();
  return { bytes: bytes.subarray(0, seen), truncated: seen > limit };
}

/** @type {(id: string, part: 'payload' | 'result') => Promise<Blob>} */
export async function contents(id, part) {
  const response = await request(`${jobPath(id)}/${part}`, 'GET', undefined, { timeout: LONG_TIMEOUT_MS });
  return response.blob().catch(noAnswer);
}
