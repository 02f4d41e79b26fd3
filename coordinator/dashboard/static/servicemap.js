// Who calls whom, by their packets.
import {diagram} from './diagram.js';
import {svg} from './dom.js';
import {badge, card, empty, note, serviceLink, table} from './parts.js';
import {millis, percent} from './words.js';

// mostDrawn keeps the picture legible. The table has the rest.
const mostDrawn = 60;
const calleeOf = e => e.callee || '(others)';

export function serviceMap(edges) {
  if (edges.length === 0) {
    return card('Service map', empty('No calls in the last 30 s', 'A container appears here once it calls another over TCP. `trimtab status` says whether packets are timed.'));
  }
  const drawn = edges.filter(e => e.caller !== e.callee).sort((a, b) => b.rate - a.rate).slice(0, mostDrawn);
  const arrows = drawn.map(e => ({from: e.caller, to: calleeOf(e), critical: e.wait_share >= 0.5, async: e.wait_share === 0}));
  const called = name => edges.filter(e => calleeOf(e) === name).reduce((rate, e) => rate + e.rate, 0);
  return card('Service map',
    arrows.length > 0 && diagram('Calls between services', inColumns(arrows), arrows, n => [
      svg('title', n.name), called(n.name) > 0 && svg('text', {x: 10, y: 38}, `called ${called(n.name).toFixed(1)} times a second`)]),
    note('Calls of the last 30 s, from left to right. A caller spends most of its latency on a thick line, and none on a dashed one.'),
    table(['Caller', 'Callee', '>Calls a second', '>p50', '>p99', '>Errors', '>Share of its latency'], edges, e => [
      serviceLink(e.caller), [e.external ? calleeOf(e) : serviceLink(e.callee), e.unanswered > 0 && [' ', badge('warn', `${e.unanswered} unanswered`)]],
      e.rate.toFixed(1), millis(e.p50_ms), millis(e.p99_ms), percent(e.error_rate), percent(e.wait_share)]));
}

// inColumns puts each service to the right of its callers. In a cycle, the first by name goes first.
function inColumns(arrows) {
  const nodes = new Map();
  let left = [...new Set(arrows.flatMap(a => [a.from, a.to]))].sort();
  for (let column = 0; left.length > 0; column++) {
    const ready = left.filter(name => arrows.every(a => a.to !== name || nodes.has(a.from)));
    for (const name of ready.length > 0 ? ready : [left.find(name => arrows.some(a => a.from === name))]) nodes.set(name, {name, column});
    left = left.filter(name => !nodes.has(name));
  }
  return nodes;
}
