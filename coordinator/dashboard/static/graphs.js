// The service map, the request types that traces have shown, and the call graph of one.
import {box, diagram} from './diagram.js';
import {h, svg} from './dom.js';
import {address, badge, card, empty, meter, note, table} from './parts.js';
import {serviceMap} from './servicemap.js';
import {counted, millis, percent} from './words.js';

const tones = {low: 'good', mid: 'warn', high: 'bad'};
const nameOf = r => `${r.service} ${r.route}`;
// A stage's volatility is the product of three terms, each from 1 to 3.
const volatilityOf = ({terms}) => terms ? terms.i * terms.s * terms.c / 27 : 0;

export const pace = 5000;
export const load = get => Promise.all([get('graph'), get('profile')]);

export function draw([{edges}, {requests, critical_paths: paths}], query) {
  if (requests.length === 0) {
    return [h('h1', 'Call graphs'), serviceMap(edges), card('Request types', empty('No trace has arrived yet',
      'Spans add routes and stages to the map. Start Trimtab with `--spans`, and send them to the host: Zipkin on port 9411, OTLP on 4318 or 4317, or Jaeger on UDP 6831. A graph appears some seconds after its first trace.'))];
  }
  const at = Math.max(requests.findIndex(r => nameOf(r) === query.request), 0), request = requests[at];
  const critical = paths[at].map(i => request.stages[i]), longest = Math.max(...critical.map(s => s.own.p50_ms));
  return [
    h('h1', 'Call graphs'), serviceMap(edges),
    card('Request types', table(['Request', '>Traces', '>p50', '>p99', 'Volatility'], requests, r => [
      h('a', {href: address('graphs', {request: nameOf(r)}), 'aria-current': r === request && 'true'}, nameOf(r)),
      r.count.toLocaleString('en'), millis(r.latency.p50_ms), millis(r.latency.p99_ms), badge(tones[r.band], `${r.volatility.toFixed(2)} ${r.band}`)])),
    card(nameOf(request), callGraph(request, new Set(paths[at])),
      note('Thick lines are the critical path, and dashed ones are calls that nobody waits for. The bar under a service is its volatility; one that sends no spans has none.')),
    card('Critical path', table(['Service', 'Operation', 'Own time, p50', '>Own time, p99', '>With its calls, p50', '>Volatility'], critical, s => [
      s.service, s.operation, meter(millis(s.own.p50_ms), s.own.p50_ms, longest, Infinity), millis(s.own.p99_ms), millis(s.duration.p50_ms), s.terms ? volatilityOf(s).toFixed(2) : '–'])),
  ];
}

// byService merges the stages of each service, since a request may have hundreds. A stage comes after its caller.
function byService(stages, critical) {
  const nodes = new Map(), edges = new Map(), depths = [0];
  stages.forEach((stage, i) => {
    const node = nodes.get(stage.service) ?? {name: stage.service, column: 0, visits: 0, own: 0, volatility: 0};
    nodes.set(stage.service, Object.assign(node, {
      column: Math.max(node.column, depths[i] ?? 0), visits: node.visits + 1, own: node.own + stage.own.p50_ms,
      volatility: Math.max(node.volatility, volatilityOf(stage)), critical: node.critical || critical.has(i),
    }));
    for (const call of stage.calls ?? []) {
      const callee = stages[call], key = JSON.stringify([stage.service, callee.service]), edge = edges.get(key);
      depths[call] = depths[i] + (callee.service !== stage.service);
      edges.set(key, {from: stage.service, to: callee.service, critical: edge?.critical || critical.has(call), async: (edge?.async ?? true) && Boolean(callee.async)});
    }
  });
  return {nodes, edges: [...edges.values()].filter(e => e.from !== e.to)};
}

function callGraph(request, critical) {
  const {nodes, edges} = byService(request.stages, critical);
  return diagram(`Calls of ${nameOf(request)}`, nodes, edges, n => [
    svg('title', `${n.name}: volatility ${percent(n.volatility)}`),
    svg('text', {x: 10, y: 36}, `${millis(n.own)} own, ${counted(n.visits, 'visit')}`),
    n.volatility > 0 && svg('rect.track', {x: 10, y: 43, width: box.width - 20, height: 4}),
    svg('rect.volatility', {x: 10, y: 43, width: (box.width - 20) * n.volatility, height: 4})]);
}
