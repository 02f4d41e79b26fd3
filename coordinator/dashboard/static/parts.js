// The components that several pages share.
import {h, svg} from './dom.js';
import {clock, errors, millis} from './words.js';

// mostRows keeps a page of a large cluster quick.
const mostRows = 200;

// here reads the page's address.
export function here() {
  const [, page, search] = location.hash.match(/^#?(\w*)\??(.*)/);
  return {page, query: Object.fromEntries(new URLSearchParams(search))};
}

// An address keeps the present time range, unless it is given another.
export function address(page, query = {}) {
  const kept = query.range || query.from ? [] : Object.entries(here().query).filter(([key]) => ['range', 'from', 'to'].includes(key));
  return `#${page}?${new URLSearchParams({...query, ...Object.fromEntries(kept)})}`.replace(/\?$/, '');
}

export const serviceLink = (name, range) => h('a', {href: address('service', {name, ...range})}, name);
export const card = (title, ...content) => h('section.card', h('h2', title), content);
export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const figure = (value, label, tone = '') => h(`div.figure.${tone}`, h('strong', value), h('span', label));
export const prose = text => text.split('`').map((part, i) => i % 2 ? h('code', part) : part);
export const note = text => h('p.note', prose(text));
export const empty = (title, next) => h('div.empty', h('strong', title), note(next));

// A heading that begins with > marks a column of numbers. On a phone each row becomes a list, in which data-label repeats the heading.
export function table(headings, items, cells) {
  const kind = i => headings[i].startsWith('>') ? 'number' : '';
  const label = i => headings[i].replace(/^>/, '');
  return [
    h('div.scroll', h('table',
      h('thead', h('tr', headings.map((_, i) => h(`th.${kind(i)}`, {scope: 'col'}, label(i))))),
      h('tbody', items.slice(0, mostRows).map(item => h('tr', cells(item).map((cell, i) => h(`td.${kind(i)}`, {'data-label': label(i)}, h('div', cell)))))))),
    items.length > mostRows && note(`And ${items.length - mostRows} more, which the command line lists.`),
  ];
}

// meter draws no bar if the total is unknown or unlimited.
export function meter(text, part, whole, warnAt = 0.9) {
  const share = part != null && whole > 0 ? part / whole : null;
  return h('div.meter', text, share != null && svg(`svg.${share > warnAt ? 'bad' : ''}`, {'aria-hidden': true},
    svg('rect.track', {width: '100%', height: '100%'}), svg('rect.bar', {width: `${100 * Math.min(share, 1)}%`, height: '100%'})));
}

export const useMeter = (r, spell) => meter(`${spell(r.used)} / ${r.limit == null ? 'no limit' : spell(r.limit)}`, r.used, r.limit);

const failing = c => c.problems.some(p => p.code === 'errors');

// slowest picks the replica whose latency stands for a service: one that fails, else the one with the least slack, else any that is measured.
export function slowest(containers) {
  const order = c => [failing(c) && c.latency ? 0 : 1, c.latency?.slack ?? Infinity, -(c.latency?.observed_ms ?? -1), c.latency ? 0 : 1, c.not_measured ? 0 : 1];
  return containers.reduce((best, c) => {
    const [a, b] = [order(c), order(best)], i = a.findIndex((value, i) => value !== b[i]);
    return i >= 0 && a[i] < b[i] ? c : best;
  });
}

export function latencyMeter(containers) {
  const c = slowest(containers), l = c.latency, blind = containers.filter(c => c.not_measured);
  // Requests that are too few to judge an SLO by still have a latency.
  const few = containers.map(c => c.traffic?.p99_ms).filter(ms => ms != null);
  if (!l && few.length > 0) return meter(`p99 ${millis(Math.max(...few))}`);
  if (!l) return c.not_measured ? h('span.note', {title: c.not_measured}, 'not measured') : '–';
  if (failing(c)) return badge('bad', `${errors(l.error_rate)} failing`);
  const observed = l.observed_ms == null ? 'not measured' : `${l.percentile} ${millis(l.observed_ms)}`;
  return [
    meter(l.target_ms == null ? observed : `${observed} / ${millis(l.target_ms)}${l.share_of ? ' share' : ''}`, l.observed_ms, l.target_ms, l.slack < 0 ? 1 : Infinity),
    l.observed_ms != null && blind.length > 0 && h('span.note', {title: blind[0].not_measured}, `${blind.length} of ${containers.length} not measured`),
  ];
}

export const stopped = c => ['restarting', 'down', 'stopped'].includes(c.state);

export function stateBadge(c) {
  if (c.state !== 'running') return badge(stopped(c) ? 'bad' : 'warn', c.state);
  if (c.problems.some(p => p.code === 'down')) return badge('bad', 'unhealthy');
  if (!c.managed) return badge('', 'watched');
  if (c.paused) return badge('warn', 'paused');
  if (c.disk?.capped) return badge('warn', 'disk capped');
  return c.pinned.length ? badge('warn', 'pinned') : badge('good', 'managed');
}

export function changes(actions, who) {
  return h('ol.changes', actions.toReversed().map(a => h('li', h('time', clock(a.time)), h('div', who(a), ' ',
    a.outcome !== 'applied' && [badge(a.outcome === 'failed' ? 'bad' : '', a.outcome), ' '], a.summary, a.error && ` (${a.error})`))));
}

// total is unknown or unlimited if any part is. A stopped container counts only if none runs.
export function total(all, resource) {
  const containers = all.every(stopped) ? all : all.filter(c => !stopped(c));
  const sum = field => containers.some(c => c[resource][field] == null) ? null : containers.reduce((n, c) => n + c[resource][field], 0);
  return {used: sum('used'), limit: sum('limit'), declared: sum('declared')};
}

// current leaves out the containers of silent hosts, whose figures are old, and puts those that run first.
export const current = containers => containers.filter(c => c.state !== 'unknown').sort((a, b) => stopped(a) - stopped(b));
