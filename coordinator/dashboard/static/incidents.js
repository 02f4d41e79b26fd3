// What went wrong, the latest first. One incident at a time is open, with the charts around it.
import {loadActions, serviceCharts, unlessAbsent} from './charts.js';
import {h} from './dom.js';
import {address, badge, card, changes, empty, note, prose, serviceLink} from './parts.js';
import {between, rangeOf, rangePicker} from './range.js';
import {clock, lasting} from './words.js';

export const pace = 5000;

const usualRange = '7d', mostListed = 100, mostCharts = 4, mostChanges = 5;
const minute = 60_000, hour = 60 * minute;
const kinds = new Map(Object.entries({
  'slo-miss': 'slow', errors: 'errors', 'oom-kill': 'OOM kill', 'restart-loop': 'restart loop', down: 'down', leak: 'leak', 'node-gone': 'node gone', shedding: 'shedding',
}));

const timesOf = incident => [Date.parse(incident.began), incident.ended ? Date.parse(incident.ended) : Date.now()];

// loadIncidents fetches those in a range, of one service or of all, the latest first.
export async function loadIncidents(get, range, service = '') {
  const {incidents = []} = await unlessAbsent(get('incidents', {service, ...!range.fixed && range.params}));
  return incidents.filter(i => !range.fixed || timesOf(i)[0] <= range.to && timesOf(i)[1] >= range.from).reverse();
}

// around is the range to chart for an incident. An old one gets wider margins, since its steps are longer.
function around(incident) {
  const [began, ended] = timesOf(incident), age = Date.now() - began;
  const margin = Math.max((ended - began) / 2, age < 11 * hour ? 4 * minute : age < 70 * hour ? 40 * minute : 6 * hour);
  return rangeOf(between(began - margin, ended + margin));
}

export async function load(get, query) {
  const range = rangeOf(query, usualRange), incidents = await loadIncidents(get, range);
  const asked = list => list.find(i => String(i.id) === query.id);
  // A link to an incident keeps working after that has left the range.
  const open = query.id ? asked(incidents) ?? asked((await get('incidents')).incidents) : incidents[0];
  if (!open?.service) return {range, incidents, open};
  const charted = range.fixed ? range : around(open), trendOf = service => unlessAbsent(get('trend', {service, ...charted.params}));
  const [trend, culprit, {actions}] = await Promise.all([trendOf(open.service), open.culprit && trendOf(open.culprit), loadActions(get, open.service, charted)]);
  return {range, incidents, open, evidence: {charted, trend, culprit, actions}};
}

export function draw({range, incidents, open, evidence}, query) {
  const listed = incidents.slice(0, mostListed);
  if (open && !listed.includes(open)) listed.unshift(open);
  return [
    h('div.heading', h('h1', 'Incidents'), rangePicker('incidents', {}, range)),
    query.id && !open && note('The incident in this link is no longer kept.'),
    listed.length === 0 ? card(`None, ${range.words}`, empty('Nothing went wrong', 'Slow or failing requests, OOM kills, crashes, leaks and lost nodes are recorded here, with or without labels.'))
      : h('section.card', h('ol.incidents', listed.map(i => h('li', {'aria-current': i === open && 'true', 'data-id': i.id}, headline(i), i === open && details(i, evidence))))),
    incidents.length > mostListed && note(`And ${incidents.length - mostListed} more, which \`trimtab incidents\` lists.`),
  ];
}

function headline(incident) {
  const [began, ended] = timesOf(incident), name = incident.service || incident.node, prefix = `${name}: `;
  const story = incident.summary.startsWith(prefix) ? incident.summary.slice(prefix.length) : incident.summary;
  return [
    h('div.heading', h('a', {href: address('incidents', {id: incident.id})}, h('b', name), ' ', badge(incident.ended ? '' : 'bad', kinds.get(incident.kind) ?? incident.kind)),
      h('time', clock(began), !incident.ended ? ', ongoing' : ended - began >= 1000 && `, for ${lasting((ended - began) / 1000)}`)),
    h('p', prose(story.replace(/^[a-z](?=[a-z]* )/, first => first.toUpperCase()))),
  ];
}

// incidentList is the short list on other pages.
export const incidentList = (incidents, most) => [
  h('ol.incidents', incidents.slice(0, most).map(i => h('li', headline(i)))),
  incidents.length > most && h('p.note', h('a', {href: address('incidents')}, `And ${incidents.length - most} more`)),
];

function details(incident, evidence) {
  if (!evidence) return h('p.note', 'Charts are kept for services. ', h('a', {href: address('hosts')}, 'See the hosts'), '.');
  const {charted, trend, culprit, actions} = evidence, shaded = {incident: timesOf(incident)};
  if (!trend.points?.length) return note('No readings are kept from that time.');
  const own = serviceCharts(trend, charted, {...shaded, actions, latency: incident.impact});
  const blamed = culprit?.points?.length > 0 && serviceCharts(culprit, charted, {...shaded, prefix: `${incident.culprit}: `});
  // The chart that shows the trouble comes first, beside the one that shows its cause.
  const trouble = {errors: 'errors', 'oom-kill': 'memory', leak: 'memory', down: 'replicas', 'restart-loop': 'replicas', shedding: 'requests'}[incident.kind] ?? 'latency';
  const cause = blamed ? incident.cause === 'downstream' && blamed.latency || blamed.cpu : own[incident.cause];
  return [
    h('div.charts', [...new Set([own[trouble], cause, own.latency, own.cpu, own.memory, own.requests])].filter(Boolean).slice(0, mostCharts)),
    actions.length > 0 && [h('h3', 'What Trimtab changed around then'), changes(actions.slice(-mostChanges), () => null)],
    h('p.note', 'More of that time: ', serviceLink(incident.service, charted.params), blamed && [', ', serviceLink(incident.culprit, charted.params)],
      incident.caused_by && ['. ', h('a', {href: address('incidents', {id: incident.caused_by})}, 'The incident that caused this one')], '.'),
  ];
}
