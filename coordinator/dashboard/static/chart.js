// Charts of a trend, with decisions marked on them.
import {h, svg} from './dom.js';
import {address} from './parts.js';
import {timeOfDay} from './words.js';

const ranges = new Map([['10m', 600], ['1h', 3600], ['24h', 86400]]);
const pc = share => `${(100 * share).toFixed(2)}%`;

// cursor is the place, from 0 to 1, whose values every chart's legend shows. Null means the latest point.
export const cursor = {at: null};

export const rangeOf = query => ranges.has(query.range) ? query.range : '10m';

export function rangePicker(page, query) {
  return h('nav.picker', {'aria-label': 'Time range'}, [...ranges.keys()].map(range =>
    h('a', {href: address(page, {...query, range}), 'aria-current': range === rangeOf(query) && 'true'}, range)));
}

// ceiling is a round amount whose half is round too.
function ceiling(most, binary) {
  if (binary) return 2 ** Math.ceil(Math.log2(Math.max(most, 2 ** 21)));
  const unit = 10 ** Math.floor(Math.log10(Math.max(most, 0.1)));
  return unit * [1, 2, 3, 4, 6, 8, 10].find(n => n * unit >= most * 0.999);
}

// segments splits points wherever a value or a reading is missing: a gap is not a zero.
function segments(points, value, step) {
  const all = [];
  points.forEach((p, i) => {
    if (value(p) == null) return;
    const before = points[i - 1];
    if (!before || value(before) == null || p.at - before.at > 2 * step) all.push([]);
    all.at(-1).push(p);
  });
  return all;
}

// Each of lines has a name, a look (used, limit or declared) and a function for its value at a point.
export function chart({title, trend, range, lines, spell, binary, marks = []}) {
  const now = Date.parse(trend.now), step = 1000 * trend.step_seconds;
  const points = trend.points.map(p => ({...p, at: Date.parse(p.time)}));
  // The few points of a daemon that has just started would otherwise crowd the right edge.
  const span = Math.min(1000 * ranges.get(range), Math.max(now - (points[0]?.at ?? now), 15 * step));
  const x = time => Math.min(Math.max(1 - (now - time) / span, 0), 1);
  const top = ceiling(Math.max(0, ...lines.flatMap(line => points.map(line.value))), binary);
  const shown = cursor.at == null ? points.at(-1) : points.findLast(p => x(p.at) <= cursor.at) ?? points[0];

  const paths = lines.flatMap(line => segments(points, line.value, step).map(run => {
    const y = p => (1 - line.value(p) / top).toFixed(4), from = x(run[0].at).toFixed(4);
    const joint = p => line.look === 'used' ? `L${x(p.at).toFixed(4)} ${y(p)}` : `H${x(p.at).toFixed(4)}V${y(p)}`;
    const d = `M${from} ${y(run[0])}${run.map(joint).join('')}H${x(run.at(-1).at + step).toFixed(4)}`;
    return [line.look === 'used' && svg('path.area', {d: `${d}V1H${from}Z`}), svg(`path.line.${line.look}`, {d})];
  }));

  return h('figure.chart',
    h('figcaption', h('h3', title), h('div.legend',
      cursor.at != null && shown && h('span', timeOfDay(shown.at)),
      lines.map(line => h(`span.key.${line.look}`, `${line.name} `, h('b', spell(shown && line.value(shown))))),
      marks.length > 0 && h('span.key.mark', 'decision'))),
    svg('svg.plot', {tabindex: 0, role: 'img', 'aria-label': `${title} over time. The arrow keys read earlier values.`},
      [0, 0.5, 1].map(share => [
        svg('line.grid', {x1: 0, x2: '100%', y1: pc(share), y2: pc(share)}),
        svg('text', {x: -8, y: pc(share), dy: 4, 'text-anchor': 'end'}, spell(top * (1 - share))),
        svg('text', {x: pc(share), y: '100%', dy: 27, 'text-anchor': ['start', 'middle', 'end'][2 * share]}, timeOfDay(now - span * (1 - share), range === '10m')),
      ]),
      svg('svg', {viewBox: '0 0 1 1', preserveAspectRatio: 'none'}, paths),
      cursor.at != null && shown && svg('line.cursor', {x1: pc(x(shown.at)), x2: pc(x(shown.at)), y1: 0, y2: '100%'}),
      marks.filter(a => now - Date.parse(a.time) <= span).map(a =>
        svg('circle.mark', {cx: pc(x(Date.parse(a.time))), cy: '100%', r: 3.5, transform: 'translate(0 8)'}, svg('title', `${timeOfDay(a.time)} ${a.summary}`)))));
}

export const amountLines = resource => [
  {name: 'declared', look: 'declared', value: p => p[resource].declared},
  {name: 'limit', look: 'limit', value: p => p[resource].limit},
  {name: 'used', look: 'used', value: p => p[resource].used},
];
