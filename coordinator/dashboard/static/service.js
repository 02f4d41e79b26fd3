// One service: the verdict, its charts, and what lies behind each decision.
import {amountLines, chart, rangeOf, rangePicker} from './chart.js';
import {h, svg} from './dom.js';
import {badge, card, changes, current, empty, note, stateBadge, table, useMeter} from './parts.js';
import {bytes, clock, cores, errors, millis, percent, small} from './words.js';

const mostMarks = 300, mostChanges = 15, mostBars = 8;
const requestLines = [
  {name: 'failed', look: 'limit', value: p => p.rate == null ? null : p.rate * p.error_rate},
  {name: 'all', look: 'used', value: p => p.rate},
];

export async function load(get, query) {
  const service = query.name ?? '', since = rangeOf(query);
  try {
    const [verdict, trend, history, advice] = await Promise.all([
      get('explain', {service}), get('trend', {service, since}), get('history', {service, since, limit: mostMarks}), get('recommend', {service})]);
    return {verdict, trend, history, advice: advice.services[0]};
  } catch (error) {
    if (![400, 404, 409].includes(error.status)) throw error;
    return {absent: error.message};
  }
}

export function draw({absent, verdict, trend, history, advice}, query) {
  if (absent) return [h('h1', query.name || 'Service'), card('Not found', h('p', absent), h('a', {href: '#overview'}, 'See all services'))];
  const [first = verdict.containers[0]] = current(verdict.containers), range = rangeOf(query), {actions} = history;
  const marks = knob => actions.filter(a => a.knob === knob);
  const latency = [
    {name: first.latency?.share_of ? 'share of SLO' : 'SLO', look: 'limit', value: p => p.target_ms},
    {name: first.latency?.percentile ?? 'latency', look: 'used', value: p => p.observed_ms},
  ];
  return [
    h('div.heading', h('h1', verdict.service), stateBadge(first), first.managed && badge('', first.class), verdict.dry_run && badge('warn', 'dry run'), rangePicker('service', query)),
    h('p.verdict', verdict.cause !== 'none' && [badge('warn', `cause: ${verdict.cause}`), ' '],
      verdict.culprit && [badge('warn', `culprit: ${verdict.culprit}`), ' '], verdict.reason),
    h('section.card.charts',
      chart({title: 'CPU, cores', trend, range, lines: amountLines('cpu'), spell: cores, marks: marks('cpu')}),
      chart({title: 'Memory', trend, range, lines: amountLines('memory'), spell: bytes, binary: true, marks: marks('memory')}),
      trend.points.some(p => p.observed_ms != null)
        ? chart({title: 'Latency', trend, range, lines: latency, spell: millis, marks: actions})
        : empty('No latency is measured', first.not_measured ? `Not measured: ${first.not_measured}.` : 'Too few requests have reached it over the network.'),
      trend.points.some(p => p.rate != null) && chart({title: 'Requests a second', trend, range, lines: requestLines, spell: small}),
      history.more && note(`Only the latest ${mostMarks} decisions are marked.`)),
    h('div.columns', card('Diagnosis', reasons(verdict.scaler)), card('What it should declare', declaration(advice))),
    card('Containers', table(['Container', 'State', 'Host', 'CPU used / limit', '>Throttled', 'Memory used / limit', 'Problems'], verdict.containers, c => [
      c.name, stateBadge(c), c.node, useMeter(c.cpu, cores), percent(c.throttled), useMeter(c.memory, bytes), c.problems.map(p => p.message).join('; ') || '–'])),
    card('Requests in the last 30 s', table(['Container', '>Requests/s', '>p50', '>p99', '>Errors', 'Measured by'], verdict.containers, ({name, traffic: t, not_measured: why}) => [
      name, small(t?.rate), millis(t?.p50_ms), millis(t?.p99_ms), errors(t?.error_rate), t ? {wire: 'packets', spans: 'spans'}[t.source] : why ? `not measured: ${why}` : '–'])),
    card('Decisions', actions.length ? changes(actions.slice(-mostChanges), a => verdict.containers.length > 1 && h('b', a.name))
      : empty('None in this time', first.managed ? 'Its limits have fitted its needs.' : 'To let Trimtab change its limits, give it the label `trimtab.enable=true`.')),
  ];
}

// reasons shows the latest window, which is the evidence for the verdict above it.
function reasons({diagnosis: d, step, model}) {
  if (!d) return empty('No diagnosis yet', 'The scaler needs the label `trimtab.slo`, on it or on its caller, and requests to measure.');
  return [
    h('p', h('span.note', `${clock(d.time)} `), d.reason),
    d.prediction && [h('h3', `Why the model gives a miss a chance of ${percent(d.prediction.probability)}`), shapBars(d.prediction.contributions)],
    d.evidence?.length > 0 && [h('h3', 'The kernel’s evidence'), h('ul.concerns', d.evidence.map(f => h('li', badge(f.short ? 'bad' : '', f.cause), ' ', f.text)))],
    step && h('p.note', `The latest step, at ${clock(step.time)}, was for: ${step.diagnosis.reason}. Its outcome: ${step.outcome}.`),
    h('p.note', `Model: ${model.summary}.`),
  ];
}

function shapBars(contributions) {
  const shown = contributions.filter(c => c.shap !== 0).sort((a, b) => Math.abs(b.shap) - Math.abs(a.shap)).slice(0, mostBars);
  const length = c => 50 * Math.abs(c.shap / shown[0].shap);
  return [
    h('div.shap', shown.map(c => [
      h('span', c.feature, h('span.note', c.value == null ? '' : ` = ${Number(c.value.toPrecision(3))}`)),
      svg(`svg.${c.shap > 0 ? 'bad' : ''}`, {'aria-hidden': true},
        svg('rect.bar', {x: `${c.shap > 0 ? 50 : 50 - length(c)}%`, y: '15%', width: `${length(c)}%`, height: '70%'}), svg('line.cursor', {x1: '50%', x2: '50%', y1: 0, y2: '100%'})),
      h('b', (c.shap > 0 ? '+' : '−') + Math.abs(c.shap).toFixed(2)),
    ])),
    note('SHAP values, in log-odds. A bar to the right pushes toward a miss.'),
  ];
}

function declaration(advice) {
  if (!advice || advice.confidence === 'none') return empty('Still watching', 'The first advice comes after a minute of use.');
  const limit = (value, spell) => value == null ? 'no limit' : spell(value);
  const part = (title, r, spell) => [
    h('h3', `${title}: `, r.limit === r.declared ? `${limit(r.limit, spell)}, as now` : `${limit(r.declared, spell)} → ${limit(r.limit, spell)}`,
      r.reservation != null && `, reserving ${spell(r.reservation)}`),
    h('p', r.reason),
  ];
  return [part('CPU', advice.cpu, cores), part('Memory', advice.memory, bytes),
    advice.slo.label && [h('h3', `SLO: trimtab.slo=${advice.slo.label}`), h('p', advice.slo.reason)],
    note(`For each container, with ${advice.confidence} confidence. \`trimtab recommend --format compose\` writes it as an override file.`)];
}
