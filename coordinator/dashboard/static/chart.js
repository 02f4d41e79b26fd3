// One chart of a trend: means as lines, peaks as a shape behind them, and decisions as marks.
import {h, svg} from './dom.js';
import {clock, dayOfMonth, timeOfDay} from './words.js';

const second = 1000, minute = 60 * second, hour = 60 * minute, day = 24 * hour;
const tickSteps = [2 * second, 10 * second, 30 * second, minute, 2 * minute, 5 * minute, 15 * minute, 30 * minute, hour, 3 * hour, 6 * hour, 12 * hour, day, 2 * day, 7 * day];
const pc = share => `${(100 * share).toFixed(2)}%`;

// cursor.at is the place, from 0 to 1, whose values every chart's legend shows. Null means the latest point.
// During a drag, cursor.anchor is the place where that began.
export const cursor = {at: null, anchor: null};

// ceiling is a round amount whose half is round too.
function ceiling(most, scale) {
  if (scale === 'bytes') return 2 ** Math.ceil(Math.log2(Math.max(most, 2 ** 21)));
  if (scale === 'count') return 2 * Math.ceil((most + 0.5) / 2);
  const unit = 10 ** Math.floor(Math.log10(Math.max(most, scale === 'share' ? 0.01 : 0.1)));
  return unit * [1, 2, 3, 4, 6, 8, 10].find(n => n * unit >= most * 0.999);
}

// runs splits points wherever a value or a step is missing: a gap is not a zero. One late report is no gap.
function runs(points, value, step) {
  const all = [];
  points.forEach((p, i) => {
    if (value(p) == null) return;
    const before = points[i - 1];
    if (!before || value(before) == null || p.at - before.at > Math.max(step, 4 * second)) all.push([]);
    all.at(-1).push(p);
  });
  return all;
}

// ticks lists at most five round times in the browser's zone, each with its label.
function ticks(from, to) {
  const step = tickSteps.find(step => (to - from) / step <= 5) ?? tickSteps.at(-1), zone = new Date(to).getTimezoneOffset() * minute;
  const all = [];
  for (let local = Math.ceil((from - zone) / step) * step; local + zone <= to; local += step) {
    // The zone's offset may change inside the range, so a day's tick takes its own.
    const time = local + (step >= day ? new Date(local + zone).getTimezoneOffset() * minute : zone);
    all.push([time, local % day === 0 && step >= hour ? dayOfMonth(time) : timeOfDay(time, step < minute)]);
  }
  return all;
}

// timeline prepares a trend for its charts.
export function timeline(trend, range) {
  const step = second * trend.step_seconds, points = trend.points.map(p => ({...p, at: Date.parse(p.time)}));
  const to = Date.parse(trend.to);
  let from = Math.min(Date.parse(trend.from), to - second);
  // The few points of a daemon that has just started would otherwise crowd the right edge.
  if (range.name === '10m') from = Math.max(from, Math.min(points[0]?.at ?? to, to - 15 * step));
  return {points, step, from, to, fixed: range.fixed, x: time => Math.min(Math.max((time - from) / (to - from), 0), 1)};
}

function drawLine({points, step, x}, line, top) {
  const left = p => x(p.at).toFixed(4), middle = p => x(p.at + step / 2).toFixed(4), right = p => x(p.at + step).toFixed(4);
  const y = reading => (1 - line.value(reading) / top).toFixed(4);
  const stairs = run => `M${left(run[0])} ${y(run[0].peak)}${run.map(p => `V${y(p.peak)}H${right(p)}`).join('')}`;
  return runs(points, line.value, step).map(run => {
    const [first] = run;
    // A limit is drawn at its highest in each step, so that a peak of use never seems to pass it.
    if (line.look !== 'used') return svg(`path.line.${line.look}`, {d: stairs(run)});
    const mean = `M${left(first)} ${y(first)}${run.map(p => `L${middle(p)} ${y(p)}`).join('')}H${right(run.at(-1))}`;
    // The finest step has one reading, which is its own peak. Elsewhere an outline keeps a peak of one step visible.
    const peak = step > 2 * second ? stairs(run) : mean;
    return [svg('path.area', {d: `${peak}V1H${left(first)}Z`}), svg('path.line.peak', {d: peak}), svg('path.line.used', {d: mean})];
  });
}

// A band is never too thin to see.
const drawBand = (kind, from, to) => svg(`rect.band.${kind}`, {x: pc(Math.min(from, 0.997)), width: pc(Math.max(to - from, 0.003)), height: '100%'});

function legend({points, step, from, to, fixed}, lines, spell, keys) {
  const time = from + cursor.at * (to - from), pointing = cursor.at != null, reach = Math.max(step, 4 * second);
  const shown = pointing ? points.findLast(p => p.at <= time && time < p.at + reach) : points.findLast(p => to - p.at < step + reach);
  const main = lines.at(-1), peaks = (pointing ? [shown] : points).map(p => p && main.value(p.peak)).filter(value => value != null);
  return h('div.legend',
    pointing && h('span', clock(shown?.at ?? time, step < minute)),
    // The end of a fixed range is no more telling than any other time, so it gets no figure.
    lines.filter(line => line === main || points.some(p => line.value(p) != null)).map(line =>
      h(`span.key.${line.look}`, `${line.name} `, (pointing || !fixed) && h('b', spell(shown && line.value(shown))))),
    h('span.key.peak', 'peak ', h('b', spell(peaks.length ? Math.max(...peaks) : null))),
    !pointing && keys.map(([look, name]) => h(`span.key.${look}`, name)));
}

// Each of lines has a name, a look (used, limit or declared) and a function for its value in a reading. The last is the main one.
// Each of bands has a look (missed or incident), a name and a list of times, each from and to.
export function chart({title, time, lines, spell, scale, marks = [], bands = []}) {
  const {points, from, to, x} = time;
  const top = ceiling(Math.max(0, ...lines.flatMap(line => points.map(p => line.value(p.peak)))), scale);
  const marked = marks.filter(a => from <= Date.parse(a.time) && Date.parse(a.time) <= to), banded = bands.filter(band => band.times.length > 0);
  return h('figure.chart',
    h('figcaption', h('h3', title), legend(time, lines, spell, [...banded.map(band => [band.look, band.name]), ...marked.length ? [['mark', 'decision']] : []])),
    svg('svg.plot', {tabindex: 0, role: 'img', 'data-from': from, 'data-to': to, 'aria-label': `${title} over time. The arrow keys read earlier values.`},
      [0, 0.5, 1].map(share => [
        svg('line.grid', {x1: 0, x2: '100%', y1: pc(share), y2: pc(share)}),
        svg('text', {x: -8, y: pc(share), dy: 4, 'text-anchor': 'end'}, spell(top * (1 - share))),
      ]),
      svg('g', ticks(from, to).map(([at, label]) => [
        svg('line.grid', {x1: pc(x(at)), x2: pc(x(at)), y1: 0, y2: '100%'}),
        x(at) < 0.96 && svg('text', {x: pc(x(at)), y: '100%', dy: 27, 'text-anchor': 'middle'}, label),
      ])),
      svg('g', banded.map(band => band.times.map(([began, ended]) => drawBand(band.look, x(began), x(ended))))),
      svg('svg', {viewBox: '0 0 1 1', preserveAspectRatio: 'none'}, lines.map(line => drawLine(time, line, top))),
      svg('g', marked.map(a =>
        svg('circle.mark', {cx: pc(x(Date.parse(a.time))), cy: '100%', r: 3.5, transform: 'translate(0 8)'}, svg('title', `${clock(a.time)} ${a.summary}`)))),
      cursor.at != null && svg('line.cursor', {x1: pc(cursor.at), x2: pc(cursor.at), y1: 0, y2: '100%'}),
      cursor.at != null && cursor.anchor != null && drawBand('selected', Math.min(cursor.at, cursor.anchor), Math.max(cursor.at, cursor.anchor))));
}

// missedTimes lists the times in which a service missed its SLO.
export const missedTimes = ({points, step}) => runs(points, p => p.missed_seconds || null, step).map(run => [run[0].at, run.at(-1).at + step]);
