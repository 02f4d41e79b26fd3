// The time range, which lives in the page's address: ?range=24h ends now, and ?from=…&to=… is fixed.
import {h} from './dom.js';
import {address} from './parts.js';
import {period} from './words.js';

const ranges = new Map([['10m', '10 minutes'], ['1h', 'hour'], ['12h', '12 hours'], ['24h', '24 hours'], ['7d', '7 days'], ['30d', '30 days']]);
const stamp = time => new Date(time).toISOString().replace(/\.\d+Z$/, 'Z');

// between gives the range of two times, as an address and the API take it.
export const between = (from, to) => ({from: stamp(from), to: stamp(to)});

// rangeOf reads an address. The result has the range as the API takes it, in words, and if it is fixed its ends.
export function rangeOf(query, usual) {
  const from = Date.parse(query.from), to = Date.parse(query.to);
  if (to - from >= 1000) return {from, to, fixed: true, params: between(from, to), words: period(from, to)};
  const name = ranges.has(query.range) ? query.range : usual;
  return {name, params: {since: name}, words: `last ${ranges.get(name)}`};
}

// paceOf is how often to ask again for charts, which is seldom where a step is long.
export const paceOf = range => ['10m', '1h'].includes(range.name) ? 2000 : 10_000;

export function rangePicker(page, {from, to, ...query}, range) {
  return h('nav.picker', {'aria-label': 'Time range'},
    range.fixed && h('span', {'aria-current': 'true'}, range.words),
    [...ranges.keys()].map(name => h('a', {href: address(page, {...query, range: name}), 'aria-current': name === range.name && 'true'}, name)));
}
