// An incident, handled in Chromium. tests/http/page.rs starts the relays, and passes the scene as JSON.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { chromium } from 'playwright-core';

import { between, totals } from '../../src/http/page/traffic.js';

/** @type {Record<'writable' | 'readOnly' | 'token' | 'markup' | 'hostile' | 'delivered' | 'database' | 'rejectMore' | 'screenshots', string>} */
const scene = JSON.parse(process.argv[2] ?? '');
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  // Chromium cannot use its sandbox as root.
  chromiumSandbox: process.getuid?.() !== 0,
  args: ['--disable-gpu', '--disable-quic'],
});
const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
page.setDefaultTimeout(60_000);

/** @type {string[]} */
const faults = [];
page.on('pageerror', (error) => faults.push(error.message));
page.on('console', (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
page.on('request', (request) => {
  if (![scene.writable, scene.readOnly].includes(new URL(request.url()).origin)) faults.push(request.url());
});

/** @param {string} selector @param {string | RegExp} hasText */
const see = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
/** @param {string} selector @param {string} name */
const press = (selector, name) => page.locator(selector).getByRole('button', { name, exact: true }).press('Enter');
/** @param {string} name */
const screenshot = (name, fullPage = false) => page.screenshot({ path: `${scene.screenshots}/${name}.png`, fullPage });

/** @param {string} token */
async function signIn(token) {
  await page.getByLabel('Token').fill(token);
  await page.getByLabel('Your name').fill('on-call');
  await page.keyboard.press('Enter');
}

/** @param {string} id */
async function lookUp(id) {
  await page.locator('h1').click();
  await page.keyboard.press('/');
  await page.keyboard.press('ControlOrMeta+a');
  await page.keyboard.insertText(id);
  await page.keyboard.press('Enter');
}

/** @param {string} label @param {string} outcome */
async function confirm(label, outcome) {
  await press('#change', label);
  await see('#change-title', outcome);
  await page.keyboard.press('Escape');
}

function rateAndLagComeFromTwoScrapes() {
  /** @param {number} started @param {number} fast @param {number} all */
  const scrape = (started, fast, all) => `outbox_start_time_seconds ${started}
outbox_published_total{destination="a b"} ${all}
outbox_delivery_lag_seconds_bucket{destination="a b",le="1"} ${fast}
outbox_delivery_lag_seconds_bucket{destination="a b",le="+Inf"} ${all}`;
  const before = totals(scrape(1, 10, 10), 0);
  assert.deepEqual(between(before, totals(scrape(1, 90, 110), 2000)), {
    published: 50,
    failed: 0,
    median: 0.625,
    p99: 1,
  });
  assert.deepEqual(between(before, totals(scrape(2, 90, 110), 2000)), {});
}

async function withoutATokenItOnlyShows() {
  await page.goto(`${scene.readOnly}/#event=${scene.hostile}`);
  await see('#detail', 'Out of attempts: no route');
  await see('#read-only', 'Read-only');
  await see('#failures', 'checkout-team');
  assert.equal(await page.locator('button', { hasText: /Replay|Discard|payload/ }).count(), 0);
}

async function theOverviewShowsTheIncident() {
  await page.goto(scene.writable);
  await signIn('not-the-token');
  await see('#sign-in-error', 'does not accept');
  await screenshot('sign-in');
  await signIn(scene.token);
  await see('#headline', 'Needs attention');
  await see('#tiles', /Dead4/);
  await see('#failures tr', /^3dead.*checkout-team/);
  await see('#destinations tr', 'buskafkaup');
  await see('#relays', /live.*live/);
  await see('#backlog-chart', 'Dead 4');
  await see('#rate-chart', /Acknowledged \d/);
  await screenshot('overview', true);
}

async function aDeliveredEventIsFoundAndSentAgain() {
  await lookUp('42');
  await press('#events', scene.delivered);
  await see('#detail', 'Acknowledged by live');
  await press('#detail', 'Send again…');
  await confirm('Replay 1 event', 'Replayed 1 event');
  await see('#detail', 'An earlier use of this ID');
  await page.keyboard.press('Escape');
}

async function eventTextStaysText() {
  await lookUp(scene.hostile);
  await press('#events', scene.hostile);
  await press('#detail', 'Show payload');
  await see('#detail pre', JSON.stringify(scene.markup));
  for (const place of ['#failures', '#events', '#detail']) await see(place, scene.markup);
  assert.equal(await page.locator('main img, dialog img').count(), 0);
  await screenshot('event');
  await page.keyboard.press('Escape');

  await lookUp(scene.markup);
  await page.getByLabel(`Select ${scene.hostile}`).press('Space');
  await press('#bulk', 'Discard 1 selected…');
  await confirm('Discard 1 event', 'Discarded 1 event');
  await see('#events', 'DISCARDED');
}

async function aBulkChangeStopsAtTheAgreedCount() {
  await page.emulateMedia({ colorScheme: 'dark' });
  await see('#tiles', /Dead3/);
  await press('#failures', 'Discard…');
  await see('#change-title', 'Discard 3 events?');
  // The focus starts on Cancel.
  await page.keyboard.press('Enter');
  await page.locator('#change').waitFor({ state: 'hidden' });

  await press('#failures', 'Discard…');
  await see('#change-title', 'Discard 3 events?');
  execFileSync('psql', ['--no-psqlrc', '--command', scene.rejectMore, scene.database]);
  await see('#tiles', /Dead8/);
  await page.getByLabel('Why').fill('test orders');
  await press('#change', 'Discard 3 events');
  await see('#change-title', 'Discard 6 events?');
  await screenshot('confirm');
  await confirm('Discard 6 events', 'Discarded 6 events');
  await see('#actions', 'test orders');

  // The same failure on another topic is another row, and is still there.
  await see('#tiles', /Dead2/);
  await press('#failures', 'Show');
  await see('#search-note', /^2 events/);
  await press('#bulk', 'Discard all matching…');
  await confirm('Discard 2 events', 'Discarded 2 events');
  await see('#headline', 'All is well');
}

async function aBrokenAdoptionNeedsAttention() {
  execFileSync('psql', ['--no-psqlrc', '--command', 'ALTER TABLE own DISABLE TRIGGER ALL', scene.database]);
  await see('#findings', 'The adoption of public.own needs repair');
  await see('#headline', 'Needs attention');
}

async function oldFiguresAreMarked() {
  await page.context().setOffline(true);
  await see('#freshness', 'Stale');
  await see('#headline', 'not current');
  await see('#backlog-chart', 'Pending –');
  await page.setViewportSize({ width: 390, height: 800 });
  await screenshot('stale-narrow', true);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
  await page.context().setOffline(false);
  await see('#freshness', 'Live');
  await press('header', 'Sign out');
  await see('#sign-in', 'Token');
}

try {
  rateAndLagComeFromTwoScrapes();
  await withoutATokenItOnlyShows();
  await theOverviewShowsTheIncident();
  await aDeliveredEventIsFoundAndSentAgain();
  await eventTextStaysText();
  await aBulkChangeStopsAtTheAgreedCount();
  await aBrokenAdoptionNeedsAttention();
  await oldFiguresAreMarked();
  assert.deepEqual(faults, []);
} catch (error) {
  console.error('faults on the page:', faults);
  await screenshot('failure', true);
  throw error;
} finally {
  await browser.close();
}
