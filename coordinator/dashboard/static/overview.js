// What needs attention, every service, how its SLO has fared, and how full each host is.
import {h} from './dom.js';
import {finding} from './findings.js';
import {incidentList, loadIncidents} from './incidents.js';
import {badge, card, changes, current, empty, latencyMeter, meter, note, serviceLink, slowest, stateBadge, table, total, useMeter} from './parts.js';
import {rangeOf, rangePicker} from './range.js';
import {attained, bytes, clock, cores, counted, errors, lasting, millis, percent, small} from './words.js';

const usualRange = '24h', mostFindings = 8, mostIncidents = 3;
const missing = c => c.latency?.slack < 0 && !c.latency.share_of;

export async function load(get, query) {
  const range = rangeOf(query, usualRange);
  const [status, advice, history, attainment, incidents] = await Promise.all([
    get('status'), get('recommend'), get('history', {limit: 6}), get('attainment', range.params), loadIncidents(get, range)]);
  return {range, status, advice, history, attainment, incidents};
}

export function draw({range, status, advice, history, attainment, incidents}, query) {
  const services = [...Map.groupBy(current(status.containers), c => c.service)].map(([name, containers]) => ({name, containers, first: containers[0], slow: slowest(containers)}));
  const rank = s => 4 * missing(s.slow) + 2 * s.containers.some(c => c.problems.length) + s.first.managed;
  const advised = new Map(advice.services.map(a => [a.service, a]));
  return [
    h('h1', 'Overview'),
    card('Is anything slow or dying?', attention(status)),
    card('Services', services.length === 0
      ? empty('No containers are running', 'Start any container, and it shows here. It needs no label and no limit.')
      : table(['Service', 'State', 'CPU used / limit', 'Memory used / limit', '>Requests/s', '>Errors', 'Latency / SLO', '>Slack', 'Should declare'], services.sort((a, b) => rank(b) - rank(a)), s => [
        [serviceLink(s.name), s.containers.length > 1 && h('span.note', ` × ${s.containers.length}`)], stateBadge(s.first),
        useMeter(total(s.containers, 'cpu'), cores), useMeter(total(s.containers, 'memory'), bytes),
        ...traffic(s.containers), latencyMeter(s.containers), slack(s.slow), briefly(advised.get(s.name)),
      ])),
    h('div.heading', h('h2', range.fixed ? 'Looking back' : `The ${range.words}`), rangePicker('overview', query, range)),
    h('div.columns',
      card('SLO attainment', attainments(attainment.services, services)),
      card('Incidents', incidents.length ? incidentList(incidents, mostIncidents) : empty('None in this time', 'Slow or failing requests, OOM kills and crashes would be listed here.'))),
    status.nodes.some(n => n.state !== 'gone') && card('Capacity', capacity(status)),
    card('Latest changes', history.actions.length ? changes(history.actions, a => serviceLink(a.service))
      : empty('No limit has changed yet', 'After `sudo trimtab manage SERVICE`, the changes to its limits will be listed here, with their reasons.')),
  ];
}

// attainments lists the SLO that fared worst first. A service that is gone, or has lost its SLO, is still listed for its time.
function attainments(all, services) {
  if (all.length === 0) return empty('No service had an SLO in this time', 'Set one with `sudo trimtab manage SERVICE slo=200ms`; `trimtab recommend` suggests a target.');
  const latencies = new Map(services.map(s => [s.name, s.slow.latency]));
  const objective = l => l?.target_ms == null || l.share_of ? '–' : h('span.brief', `${l.percentile} ${millis(l.target_ms)}`);
  return table(['Service', 'SLO now', '>Met', '>Missed', '>Measured'], all.toSorted((a, b) => (a.share ?? 2) - (b.share ?? 2)), a => [
    serviceLink(a.service), objective(latencies.get(a.service)), a.share == null ? h('span.note', 'not measured') : h('b', attained(a.share)),
    a.missed_seconds ? lasting(a.missed_seconds) : '–', a.share == null ? '–' : lasting(a.met_seconds + a.missed_seconds),
  ]);
}

// traffic gives the rate and the errors of a service's containers together.
function traffic(containers) {
  const known = containers.map(c => c.traffic).filter(t => t?.rate > 0);
  const sum = value => known.reduce((all, t) => all + value(t), 0), rate = sum(t => t.rate);
  return known.length ? [small(rate), errors(sum(t => t.rate * t.error_rate) / rate)] : ['–', '–'];
}

function briefly(advice) {
  if (!advice || advice.confidence === 'none') return h('span.note', 'still watching');
  const parts = [[advice.cpu, n => `${cores(n)} cores`], [advice.memory, bytes]].filter(([r]) => r.limit !== r.declared).map(([r, spell]) => spell(r.limit));
  return parts.join(', ') || h('span.note.brief', 'as it does');
}

// attention shows the coordinator's findings, and then the pauses and stray spans, which are no faults but may surprise.
function attention({findings = [], pauses, spans}) {
  const notices = [
    ...pauses.map(p => [badge('warn', 'paused'), ' ', p.service ? serviceLink(p.service) : 'Everything',
      ` since ${clock(p.since)}, until ${p.until ? clock(p.until) : 'trimtab resume'}${p.node && ` on ${p.node}`}`]),
    ...spans.unmatched.map(u => [badge('', 'unmatched spans'), ' ', h('b', u.name), ' is no service’s name. To match one, give it the label trimtab.trace-name']),
  ];
  const more = Math.max(findings.length - mostFindings, 0) + Math.max(notices.length - mostFindings, 0);
  return [
    h('ul.concerns', findings.slice(0, mostFindings).map(finding), notices.slice(0, mostFindings).map(notice => h('li', notice))),
    more > 0 && note(`And ${more} more, which \`trimtab status\` lists.`),
  ];
}

function room({headroom}) {
  if (!headroom) return h('span.note', 'unknown');
  return [h('b', headroom.more_load < 0.005 ? 'none' : `about ${percent(headroom.more_load)}`), ', limited by ', headroom.limited_by ? serviceLink(headroom.limited_by) : 'its CPUs'];
}

// capacity shows how full each host is, and the SLO on it that has the least slack.
function capacity(status) {
  const nodes = status.nodes.filter(n => n.state !== 'gone'), dry = nodes.filter(n => n.mode !== 'enforce').length;
  const measured = Map.groupBy(status.containers.filter(c => c.latency?.slack != null && !c.latency.share_of), c => c.node);
  const tightest = n => measured.get(n.name)?.reduce((a, b) => b.latency.slack < a.latency.slack ? b : a);
  return [
    table(['Host', 'CPU used', 'Least slack', 'More load that fits'], nodes, n => {
      const c = tightest(n);
      return [h('b', n.name), meter(`${cores(n.cpu.used)} / ${cores(n.cpu.capacity)} cores`, n.cpu.used, n.cpu.capacity),
        c ? [serviceLink(c.service), ' ', slack(c)] : '–', room(n)];
    }),
    nodes.some(n => !n.headroom) && note('An estimate needs a service with an SLO, and 10 s of load.'),
    dry > 0 && note(`On ${counted(dry, 'host')} Trimtab only watches, and changes no limit.`),
  ];
}

function slack({latency: l}) {
  if (l?.slack == null) return '–';
  return l.slack < 0 ? badge('bad', 'missed') : percent(l.slack);
}
