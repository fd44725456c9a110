// The Overview view: totals, live charts, queues, workers, Kafka, disk and recent rejects.

import * as api from './api.js';
import { chart, meter } from './charts.js';
import { NONE, card, clip, count, duration, el, empty, facts, fill, moment, notice, pill, plural, route, row, size, table } from './dom.js';
import { indexCards } from './index-cards.js';
import { queueCards } from './queue-cards.js';
import { DEFAULT_QUEUE, batchSizes, hasNamedQueues, total } from './queues.js';
import { stuckNotice } from './stuck.js';

const LOW_DISK_SHARE = 0.9;
const SCOPE = 'These figures are this instance’s alone. Only the counts of jobs, and of pending and failed pages, cover all instances '
  + 'that share a PostgreSQL database.';

/** @type {(name: string, value: number, hint: string, tone: string, href?: string) => HTMLElement} */
const tile = (name, value, hint, tone, href) =>
  el(href ? 'a' : 'div', { class: 'card tile', href: href ?? false, 'data-focus': name },
    el('span', { class: `legend ${tone}` }, name),
    el('span', { class: 'figure' }, count(value)),
    el('span', { class: 'muted' }, hint));

/** @param {api.DocumentStats} stats */
function documentTiles(stats) {
  const erased = stats.erased > 0 ? `; ${count(stats.erased)} emptied a text` : '';
  return [
    tile('Emitted', stats.emitted, `${plural(stats.live_actors, 'Url')} in memory${erased}`, 'succeeded'),
    tile('Unchanged', stats.unchanged, 'repeated or outdated', 'cancelled'),
    tile('Conflicts', stats.conflicts, 'repeats that differ', 'queued'),
    tile('Rejected', stats.rejected, 'since the start', 'failed'),
    stats.skipped > 0 && tile('Skipped', stats.skipped, 'for lack of a Text', 'cancelled'),
    stats.blocked > 0 && tile('Blocked', stats.blocked, 'updates of purged pages', 'cancelled'),
  ];
}

/** @param {api.Reject} reject */
const rejectRow = ({ time, source, url, reason }) => row(
  moment(time),
  el('code', { class: 'wrap' }, clip(source, 200)),
  el('div', { class: 'wrap' }, el('p', {}, clip(reason, 1000)), url !== null && el('code', { class: 'muted' }, clip(url, 200))));

/** @param {api.Queues} queues */
function jobTiles(queues) {
  /**
   * A tile counts the jobs of all queues, and links to the queue that has the most of them.
   * @type {(status: api.Status, hint: string) => HTMLElement}
   */
  function statusTile(status, hint) {
    const [fullest] = Object.keys(queues).sort((a, b) => queues[b][status] - queues[a][status]);
    const params = new URLSearchParams({ status });
    if (hasNamedQueues(queues) && queues[fullest][status] > 0) params.set('queue', fullest);
    return tile(`Jobs ${status}`, total(queues, status), hint, status, route('jobs', params));
  }
  return [
    statusTile('queued', `${count(total(queues, 'running'))} running`),
    statusTile('succeeded', `${plural(total(queues, 'processed'), 'run')} here`),
    statusTile('failed', `${count(total(queues, 'cancelled'))} cancelled`),
  ];
}

/** @type {(stats: api.JobStats | undefined, isReady: boolean) => HTMLElement} */
function workers(stats, isReady) {
  if (!stats && !isReady) return card('Workers', empty('Not available', 'The figures of the jobs cannot be read now.'));
  if (!stats) return card('Workers', empty('No processor', el('a', { href: route('jobs') }, 'How to run jobs')));
  const oldest = stats.oldest_queued_seconds;
  return card('Workers',
    el('div', { class: 'spread' },
      el('p', { class: 'figure' }, count(stats.busy), el('small', {}, ` of ${count(stats.threads)} busy`)),
      stats.paused && pill('paused')),
    meter('Busy workers', stats.busy / stats.threads, 'running', stats.threads),
    facts({ 'Oldest queued job': oldest === null ? NONE : duration(oldest), 'Rate limit': stats.rate, Batches: batchSizes(stats) }),
    stuckNotice(stats.stuck),
    stats.unavailable !== null && notice(`The processor is unavailable: ${stats.unavailable}`));
}

/** @param {api.DiskStats} stats */
function disk({ used_bytes: used, free_bytes: free }) {
  const share = used / Math.max(1, used + free);
  return card('Disk',
    el('p', { class: 'figure' }, size(used), el('small', {}, ' used')),
    meter('Disk use', share, share > LOW_DISK_SHARE ? 'failed' : 'accent'),
    facts({ Free: size(free) }));
}

/** @param {api.KafkaStats} stats */
function kafkaSummary(stats) {
  return el('div', { class: 'spread' }, pill(stats.phase), el('span', { class: 'muted' },
    stats.phase === 'restoring' && `${plural(stats.restore_remaining, 'record')} left to restore · `,
    `${count(stats.forwarded)} forwarded · ${plural(stats.nulls, 'null record')}`));
}

/**
 * A table whose frame outlives its rows, so that it keeps its scroll position.
 * @param {string} label
 * @param {string[]} headings
 */
function liveTable(label, headings) {
  const body = el('tbody');
  const frame = el('div', { class: 'scroll', tabindex: '0', role: 'group', 'aria-label': label }, table(headings, body));
  const instead = el('div', { class: 'instead' });
  return {
    parts: [frame, instead],
    /** @type {(rows: HTMLElement[], otherwise: HTMLElement) => void} */
    update(rows, otherwise) {
      frame.hidden = rows.length === 0;
      fill(body, ...rows);
      fill(instead, frame.hidden && otherwise);
    },
  };
}

/**
 * @param {import('./charts.js').Timeline} timeline
 * @returns {import('./app.js').View}
 */
export function overviewView(timeline) {
  const updates = chart('Update throughput', 'updates/s', [
    { measure: 'updates', name: 'received', tone: 'accent' },
    { measure: 'emitted', name: 'emitted', tone: 'succeeded' },
  ]);
  const processed = chart('Job throughput', 'jobs/s', [{ measure: 'processed', name: 'processed', tone: 'running' }]);
  const queued = chart('Job queue', 'waiting', [{ measure: 'queued', name: 'queued', tone: 'queued' }]);
  const lag = chart('Kafka lag', 'records', [{ measure: 'lag', name: 'lag', tone: 'running' }]);
  const partitions = liveTable('Partition list', ['Topic', 'Partition', 'Committed', 'End', 'Lag']);
  const rejects = liveTable('Reject list', ['Time', 'Source', 'Reason']);
  const indexes = el('div', { class: 'queues indexes' });
  const tiles = el('div', { class: 'tiles' });
  const queueList = el('div', { class: 'queues' });
  const phase = el('div');
  const resources = el('div', { class: 'stack' });
  const kafka = el('div', { class: 'thirds' }, lag.element, card('Kafka partitions', phase, ...partitions.parts));

  function drawCharts() {
    for (const each of [updates, processed, queued, lag]) each.update(timeline.samples);
  }

  async function loadRejects() {
    try {
      const rows = (await api.rejects()).rejects.map(rejectRow);
      rejects.update(rows, empty('Nothing was rejected', 'A record that cannot be folded appears here with the reason.'));
    } catch (error) {
      rejects.update([], notice(error));
    }
  }

  const element = el('div', { class: 'stack', hidden: true },
    el('h1', { class: 'unseen' }, 'Overview'),
    indexes,
    el('p', { class: 'muted' }, SCOPE),
    tiles,
    queueList,
    el('div', { class: 'charts' }, updates.element, processed.element, queued.element),
    kafka,
    el('div', { class: 'thirds rejects' }, resources, card('Recent rejects', ...rejects.parts)));

  return {
    title: 'Overview',
    element,
    missed: drawCharts,
    async refresh(stats) {
      element.hidden = false;
      const queues = stats.queues ?? {};
      const named = hasNamedQueues(queues);
      fill(indexes, ...indexCards(stats));
      fill(tiles, ...(stats.documents ? documentTiles(stats.documents) : []), ...(stats.queues ? jobTiles(queues) : []),
        stats.unsent_results !== null && tile('Unsent results', stats.unsent_results, 'not yet in the result topic', 'queued'));
      fill(queueList, ...(named ? queueCards(queues) : []));
      updates.element.hidden = !stats.documents;
      processed.element.hidden = queued.element.hidden = !stats.queues;
      kafka.hidden = !stats.kafka;
      drawCharts();
      fill(resources, !named && workers(queues[DEFAULT_QUEUE], stats.ready), stats.disk && disk(stats.disk));
      if (stats.kafka) {
        fill(phase, kafkaSummary(stats.kafka));
        const isCurrent = stats.kafka.group_lag !== null;
        partitions.update(
          stats.kafka.partitions.map((each) =>
            row(el('code', {}, each.topic), ...[each.partition, each.committed, ...(isCurrent ? [each.end, each.lag] : [null, null])].map(count))),
          empty('No partitions', 'The consumer group has assigned none to this instance.'));
      }
      await loadRejects();
    },
  };
}
