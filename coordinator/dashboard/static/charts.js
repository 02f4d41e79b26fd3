// The set of charts that describes a service.
import {chart, missedTimes, timeline} from './chart.js';
import {bytes, cores, errors, millis, small} from './words.js';

const used = (name, value) => ({name, look: 'used', value});
const amounts = resource => [
  {name: 'declared', look: 'declared', value: r => r[resource].declared},
  {name: 'limit', look: 'limit', value: r => r[resource].limit},
  used('used', r => r[resource].used),
];

// unlessAbsent turns the API's refusal of a name into a result, and lets other errors through.
export const unlessAbsent = request => request.catch(error => {
  if (![400, 404, 409].includes(error.status)) throw error;
  return {absent: error.message};
});

// serviceCharts returns a service's charts by name. One that would show nothing is false.
// Latency is the service's present latency, which names the lines, and incident is a time to shade, from and to.
export function serviceCharts(trend, range, {actions = [], latency, incident, prefix = ''} = {}) {
  const time = timeline(trend, range), ever = test => time.points.some(test);
  const bands = incident ? [{look: 'incident', name: 'incident', times: [incident]}] : [];
  const draw = (title, options) => chart({title: prefix + title, time, bands, ...options});
  const marks = knob => actions.filter(a => a.knob === knob);
  return {
    latency: ever(p => p.observed_ms != null) && draw('Latency', {
      lines: [{name: latency?.share_of ? 'share of SLO' : 'SLO', look: 'limit', value: r => r.target_ms}, used(latency?.percentile ?? 'latency', r => r.observed_ms)],
      spell: millis, marks: actions, bands: incident ? bands : [{look: 'missed', name: 'missed', times: missedTimes(time)}],
    }),
    requests: ever(p => p.rate != null) && draw('Requests a second', {lines: [used('all', r => r.rate)], spell: small}),
    cpu: draw('CPU, cores', {lines: amounts('cpu'), spell: cores, marks: marks('cpu')}),
    memory: draw('Memory', {lines: amounts('memory'), spell: bytes, scale: 'bytes', marks: marks('memory')}),
    errors: ever(p => p.peak.error_rate > 0) && draw('Errors', {lines: [used('failed', r => r.error_rate)], spell: errors, scale: 'share'}),
    replicas: ever(p => p.replicas !== 1) && draw('Replicas', {lines: [used('running', r => r.replicas)], spell: small, scale: 'count', marks: actions.filter(a => a.rule === 'replicas')}),
  };
}

// mostMarks bounds the decisions that are fetched for the charts.
export const mostMarks = 300;

// loadActions fetches the decisions in a range. The API counts back from now, so those after a fixed range are dropped here.
export async function loadActions(get, service, range) {
  const since = range.fixed ? `${Math.max(Math.ceil((Date.now() - range.from) / 1000), 1)}s` : range.name;
  const {actions = [], more} = await unlessAbsent(get('history', {service, since, limit: range.fixed ? 10 * mostMarks : mostMarks}));
  const within = actions.filter(a => !range.fixed || Date.parse(a.time) <= range.to);
  return {actions: within.slice(-mostMarks), more: more || within.length > mostMarks};
}
