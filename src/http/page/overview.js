// The state of the outbox: the summary, the figures, failures, destinations, replicas and recent changes.

import { session } from './api.js';
import { propose } from './change.js';
import { badge, button, byId, el, fill, remark, say } from './dom.js';
import { searchFor } from './events.js';
import { conditions, count, duration, events, number, time } from './format.js';

// The thresholds of the shipped alerts.
const LATE_SECONDS = 300;
const OLD_SNAPSHOT_SECONDS = 3600;

/** @param {Tone} tone @param {string} headline @param {string[]} findings */
export function showVerdict(tone, headline, findings) {
  byId('verdict').className = `verdict ${tone}`;
  say('headline', headline);
  fill(
    'findings',
    findings.map((finding) => el('li', '', finding)),
  );
  document.title = `${headline} · outboxd`;
}

/** @param {Status} status @param {Relay} relay */
export function showStatus(status, relay) {
  const { urgent, notable } = assess(status, relay);
  if (urgent.length > 0) showVerdict('bad', 'Needs attention', [...urgent, ...notable]);
  else if (notable.length > 0) showVerdict('warn', 'Worth a look', notable);
  else showVerdict('good', 'All is well', []);

  const age = status.oldest_pending_age_seconds;
  fill('tiles', [
    tile('Pending', count(status.pending)),
    tile('Oldest pending', status.pending.value > 0 ? duration(age) : '–', age > LATE_SECONDS ? 'warn' : ''),
    tile('In flight', number(status.in_flight)),
    tile('Held', count(status.held), status.held.value > 0 ? 'warn' : ''),
    tile('Delayed', count(status.delayed)),
    tile('Dead', count(status.dead), status.dead.value > 0 ? 'bad' : ''),
  ]);
  fill('failures', [
    ...status.failures.map(failureRow),
    status.failures.length === 0 && remark('No delivery has failed.'),
    status.more_failures && remark('There are smaller groups too. Search under Events to see them.'),
  ]);
  fill(
    'destinations',
    status.destinations.length > 0 ? status.destinations.map(destinationRow) : [remark('None reported.')],
  );
  fill('relays', status.relays.length > 0 ? status.relays.map(replicaRow) : [remark('None reported.')]);
}

/** @param {ActionRecord[]} records */
export function showActions(records) {
  const rows = records.map((record) =>
    el(
      'tr',
      '',
      el('td', 'tight', time(record.started_at)),
      el('td', 'tight', `${record.action} `, record.finished_at === null && badge('warn', 'not finished')),
      el('td', 'number', number(record.changed)),
      el('td', 'text', record.actor),
      el(
        'td',
        'text long',
        conditions(record.filter)
          .map((pair) => pair.join(': '))
          .join('; '),
      ),
      el('td', 'text', record.note),
    ),
  );
  fill('actions', rows.length > 0 ? rows : [remark('Nobody has replayed, discarded or purged anything.')]);
}

/** @param {Status} status @param {Relay} relay */
function assess(status, relay) {
  const { dead, held, oldest_pending_age_seconds: age, oldest_snapshot_age_seconds: snapshot } = status;
  const routes = new Set(status.relays.filter(({ live }) => live).map(({ report }) => report.routes));
  const urgent = [
    ...relay.not_ready.map((reason) => `This relay is not ready: ${reason}`),
    ...status.destinations.map((each) => each.problems.length > 0 && `${each.name}: ${reach(each)}. Its events wait.`),
    ...status.adoptions.map(
      ({ name, problem }) =>
        problem !== null && `The adoption of ${name} needs repair: ${problem}. Run outboxd adopt on it.`,
    ),
    dead.value > 0 && `${events(dead)} ran out of attempts. Fix the cause and replay, or discard.`,
  ];
  const notable = [
    ...status.destinations.map(
      ({ name, unavailable_topics: topics }) =>
        Object.keys(topics).length > 0 && `${name} cannot take ${Object.keys(topics).join(', ')}.`,
    ),
    held.value > 0 && `${events(held)} held for a retry, a destination or an earlier event.`,
    age > LATE_SECONDS && `The oldest pending event has waited ${duration(age)}.`,
    status.unowned_lanes > 0 && `Lanes with no relay: ${status.unowned_lanes}. Their events wait for one to take over.`,
    ...status.relays.map(
      ({ live, standby, report }) => live && standby !== null && `${report.name} takes no lanes, because ${standby}.`,
    ),
    routes.size > 1 && 'The replicas run different routes. That is expected only during a rollout.',
    snapshot !== null &&
      snapshot > OLD_SNAPSHOT_SECONDS &&
      `A transaction has been open for ${duration(snapshot)}, and holds vacuum back.`,
  ];
  return { urgent: urgent.filter((text) => text !== false), notable: notable.filter((text) => text !== false) };
}

/** @param {string} name @param {string} value @param {Tone} tone */
const tile = (name, value, tone = '') => el('div', tone, el('dt', '', name), el('dd', '', value));

/** @param {Failure} failure */
function failureRow(failure) {
  const { destination, topic, owner, reason, dead } = failure;
  const filter = {
    status: dead ? 'DEAD' : 'PENDING',
    ...(destination && { destination }),
    ...(topic && { topic }),
    ...(owner && { owner }),
    reason,
    exact: true,
  };
  const buttons = [button('Show', () => searchFor(filter))];
  if (session.canChange) {
    buttons.push(
      button('Replay…', () => propose('replay', filter)),
      button('Discard…', () => propose('discard', filter)),
    );
  }
  for (const each of buttons) each.dataset.key = JSON.stringify([each.textContent, filter]);
  return el(
    'tr',
    '',
    el('td', 'number', el('b', '', count(failure.events))),
    el('td', '', dead ? badge('bad', 'dead') : badge('warn', 'will retry')),
    el('td', 'text long', reason),
    el('td', 'text', destination ?? 'no route', el('p', 'quiet', topic)),
    el('td', 'text', owner ?? '–'),
    el('td', 'buttons', ...buttons),
  );
}

/** @param {Destination} destination */
function reach({ relays, relays_up: up }) {
  if (relays === 0) return 'no relay has it';
  if (up === 0) return 'down';
  return up < relays ? `up for ${up} of ${relays} relays` : 'up';
}

/** @param {Destination} destination */
function destinationRow(destination) {
  const topics = Object.entries(destination.unavailable_topics).map((pair) => pair.join(': '));
  return el(
    'tr',
    '',
    el('td', 'text', destination.name),
    el('td', '', destination.kind ?? '–'),
    el(
      'td',
      'text',
      badge(destination.problems.length > 0 ? 'bad' : 'good', reach(destination)),
      ...[...destination.problems, ...topics].map((text) => el('p', 'quiet', text)),
    ),
  );
}

/** @param {Replica} replica */
function replicaRow({ live, seen_at: seen, lanes, standby, report }) {
  const state = standby === null ? badge('good', 'live') : badge('', 'standby');
  return el(
    'tr',
    '',
    el('td', 'text', report.name),
    el('td', '', live ? state : badge('', 'gone'), !live && el('p', 'quiet', `seen ${time(seen)}`)),
    el('td', 'number', number(lanes)),
    el('td', 'number', live ? number(report.in_flight) : '–'),
    el('td', '', report.version),
    el('td', '', el('code', '', report.routes.slice(0, 8))),
  );
}
