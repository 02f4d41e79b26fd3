// One service: the verdict, its charts, and what lies behind each decision.
import {loadActions, mostMarks, serviceCharts, unlessAbsent} from './charts.js';
import {h, svg} from './dom.js';
import {finding} from './findings.js';
import {incidentList, loadIncidents} from './incidents.js';
import {address, badge, card, changes, current, empty, figure, note, prose, slowest, stateBadge, table, useMeter} from './parts.js';
import {paceOf, rangeOf, rangePicker} from './range.js';
import {attained, bytes, clock, cores, errors, lasting, millis, percent, small} from './words.js';

const usualRange = '10m', mostChanges = 15, mostBars = 8, mostIncidents = 5;
const sources = new Map(Object.entries({container: 'the container', service: 'the Swarm service', manage: 'trimtab manage'}));

export async function load(get, query) {
  const service = query.name ?? '', range = rangeOf(query, usualRange);
  const [verdict, trend, history, advice, incidents, status] = await Promise.all([
    unlessAbsent(get('explain', {service})), unlessAbsent(get('trend', {service, ...range.params})), loadActions(get, service, range),
    unlessAbsent(get('recommend', {service})), loadIncidents(get, range, service), get('status')]);
  return {pace: paceOf(range), range, verdict, trend, history, advice: advice.services?.[0], incidents, status};
}

export function draw(data, query) {
  const {range, verdict, trend, history: {actions}, advice, status} = data, picker = rangePicker('service', query, range);
  if (verdict.absent) {
    const heading = h('div.heading', h('h1', query.name || 'Service'), badge('', 'not running'), picker);
    return trend.service && trend.points.length ? [heading, past(data)] : [heading, card('Not found', h('p', verdict.absent),
      note('A service that is gone keeps its charts for 30 days, under its full name.'), h('p', h('a', {href: address('overview')}, 'See all services')))];
  }
  if (!verdict.containers.length) {
    return [h('div.heading', h('h1', verdict.service), badge('bad', 'down'), picker), h('p.verdict', prose(verdict.reason)), past(data)];
  }
  const running = current(verdict.containers), [first = verdict.containers[0]] = running;
  const found = status.findings?.find(f => f.service === verdict.service), labels = status.labels?.find(l => l.service === verdict.service)?.labels;
  return [
    h('div.heading', h('h1', verdict.service), stateBadge(first), first.managed && badge('', first.class), verdict.dry_run && badge('warn', 'dry run'), picker),
    h('p.verdict', verdict.cause !== 'none' && [badge('warn', `cause: ${verdict.cause}`), ' '],
      verdict.culprit && [badge('warn', `culprit: ${verdict.culprit}`), ' '], prose(verdict.reason)),
    verdict.also?.map(f => h('p.verdict', badge('warn', `also: ${f.cause}`), ' ', prose(f.reason))),
    found && h('section.card', h('ul.concerns', finding(found))),
    past(data, slowest(running.length ? running : verdict.containers)),
    h('div.columns', card('Diagnosis', reasons(verdict.scaler)), card('What it should declare', declaration(advice))),
    card('Containers', table(['Container', 'State', 'Host', 'CPU used / limit', '>Throttled', 'Memory used / limit', 'Problems'], verdict.containers, c => [
      c.name, stateBadge(c), c.node, useMeter(c.cpu, cores), percent(c.throttled), useMeter(c.memory, bytes), c.problems.map(p => p.message).join('; ') || '–'])),
    card('Requests in the last 30 s', table(['Container', '>Requests/s', '>p50', '>p99', '>Errors', 'Measured by'], verdict.containers, ({name, traffic: t, not_measured: why}) => [
      name, small(t?.rate), millis(t?.p50_ms), millis(t?.p99_ms), errors(t?.error_rate), t ? {wire: 'packets', spans: 'spans'}[t.source] : why ? `not measured: ${why}` : '–'])),
    labels && card('Labels', table(['Label', 'Value', 'Set by', 'In place of'], labels, l => [l.key, h('b', l.value), sources.get(l.source) ?? l.source, l.overrides ?? '–'])),
    card('Decisions', actions.length ? changes(actions.slice(-mostChanges), a => verdict.containers.length > 1 && h('b', a.name))
      : empty('None in this time', first.managed ? 'Its limits have fitted its needs.' : 'To let Trimtab change its limits, run `sudo trimtab manage` with its name.')),
  ];
}

// past shows the range: the SLO's attainment, the charts and the incidents. Slow is the replica whose latency stands for the service, if one runs.
function past({range, trend, history: {actions, more}, incidents}, slow) {
  if (!trend.points?.length) return card('Charts', empty('No readings in this time', 'Either the service or Trimtab was not running.'));
  const {latency, ...others} = serviceCharts(trend, range, {actions, latency: slow?.latency}), a = trend.attainment;
  return [
    h('section.card',
      a && h('div.figures', figure(attained(a.share), `SLO met, ${range.words}`), figure(lasting(a.missed_seconds), 'missed', a.missed_seconds > 0 ? 'bad' : ''),
        figure(lasting(a.met_seconds), 'met'), a.unmeasured_seconds > 0 && figure(lasting(a.unmeasured_seconds), 'too few requests to tell')),
      h('div.charts', latency, Object.values(others)),
      !latency && note(slow?.not_measured ? `No latency is measured: ${slow.not_measured}.` : 'No latency is measured, since too few requests reached it over the network.'),
      note(`Each step of ${lasting(trend.step_seconds)} has its mean as a line, and its peak behind it. Drag across a chart to zoom in.${more ? ` Only the latest ${mostMarks} decisions are marked.` : ''}`)),
    incidents.length > 0 && card('Incidents', incidentList(incidents, mostIncidents)),
  ];
}

// reasons shows the latest window, which is the evidence for the verdict above it.
function reasons({diagnosis: d, step, model}) {
  if (!d) return empty('No diagnosis yet', 'The scaler needs the label `trimtab.slo`, on it or on its caller, and requests to measure.');
  return [
    h('p', h('span.note', `${clock(d.time)} `), prose(d.reason)),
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
