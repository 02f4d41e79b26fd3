// What needs attention, what has been saved, and every service.
import {amountLines, chart, rangeOf, rangePicker} from './chart.js';
import {h} from './dom.js';
import {badge, card, changes, current, empty, figure, latencyMeter, note, prose, serviceLink, stateBadge, table, total, useMeter} from './parts.js';
import {bytes, clock, cores, counted, millis} from './words.js';

const mostConcerns = 12;
const grave = new Set(['down', 'restart-loop', 'oom-kill', 'errors']);
const missing = c => c.latency?.slack < 0 && !c.latency.share_of;

export async function load(get, query) {
  const [status, advice, trend, history] = await Promise.all([get('status'), get('recommend'), get('trend', {since: rangeOf(query)}), get('history', {limit: 6})]);
  return {status, advice, trend, history};
}

export function draw({status, advice, trend, history}, query) {
  const services = [...Map.groupBy(current(status.containers), c => c.service)].map(([name, containers]) => ({name, containers, first: containers[0]}));
  const rank = s => 4 * missing(s.first) + 2 * s.containers.some(c => c.problems.length) + s.first.managed;
  const advised = new Map(advice.services.map(a => [a.service, a]));
  return [
    h('h1', 'Overview'),
    card('Needs attention', attention(status, services)),
    card('Saved', saved(status, advice, trend, query)),
    card('Services', services.length === 0
      ? empty('No containers are running', 'Start one with a limit and the label: `docker run -d --cpus 0.5 -m 256m -l trimtab.enable=true IMAGE`')
      : table(['Service', 'State', 'CPU used / limit', 'Memory used / limit', 'Latency / SLO', 'Should declare'], services.sort((a, b) => rank(b) - rank(a)), s => [
        [serviceLink(s.name), s.containers.length > 1 && h('span.note', ` × ${s.containers.length}`)], stateBadge(s.first),
        useMeter(total(s.containers, 'cpu'), cores), useMeter(total(s.containers, 'memory'), bytes), latencyMeter(s.first), briefly(advised.get(s.name)),
      ])),
    card('Latest changes', history.actions.length ? changes(history.actions, a => serviceLink(a.service))
      : empty('No limit has changed yet', 'Changes to containers with the label `trimtab.enable=true` will be listed here, with their reasons.')),
  ];
}

function briefly(advice) {
  if (!advice || advice.confidence === 'none') return h('span.note', 'still watching');
  const parts = [[advice.cpu, n => `${cores(n)} cores`], [advice.memory, bytes]].filter(([r]) => r.limit !== r.declared).map(([r, spell]) => spell(r.limit));
  return parts.join(', ') || h('span.note', 'as it does');
}

// concerns lists what an operator may have to act on, the gravest first.
function concerns(status, services) {
  const host = name => h('a', {href: '#hosts'}, name);
  const problems = (owner, list) => list.map(p => [grave.has(p.code) ? 'bad' : 'warn', p.code, owner(), p.message]);
  return [
    ...status.nodes.filter(n => n.state === 'gone').map(n =>
      ['bad', 'agent gone', host(n.name), `silent since ${clock(n.last_report)}. Its limits stay as they were; see systemctl status trimtab-agent there`]),
    ...services.filter(s => missing(s.first)).map(({name, first: {latency: l}}) =>
      ['bad', 'SLO missed', serviceLink(name), `${l.percentile} is ${millis(l.observed_ms)} against ${millis(l.target_ms)}`]),
    ...problems(() => '', status.problems),
    ...services.flatMap(s => problems(() => serviceLink(s.name), [...new Map(s.containers.flatMap(c => c.problems).map(p => [p.code, p])).values()])),
    ...status.nodes.flatMap(n => problems(() => host(n.name), n.problems)),
    ...status.gateways.flatMap(g => problems(() => h('a', {href: '#gateway'}, g.node), g.problems)),
    ...status.pauses.map(p => ['warn', 'paused', p.service ? serviceLink(p.service) : 'Everything',
      `since ${clock(p.since)}, until ${p.until ? clock(p.until) : 'trimtab resume'}${p.node && ` on ${p.node}`}`]),
    ...status.spans.unmatched.map(u => ['', 'unmatched spans', h('b', u.name), 'is no service’s name. To match one, give it the label trimtab.trace-name']),
  ].sort(([a], [b]) => (b === 'bad') - (a === 'bad'));
}

function attention(status, services) {
  const all = concerns(status, services);
  if (status.nodes.length === 0 && all.length === 0) return empty('No agent has reported yet', 'If this lasts, run `sudo trimtab doctor` on each host.');
  if (all.length === 0) {
    const slos = services.map(s => s.first.latency).filter(l => l?.target_ms != null && !l.share_of);
    const met = slos.filter(l => l.slack > 0).length, open = slos.length - met;
    const verdict = met > 0 ? `${counted(met, 'SLO')} measured, and none missed.` : 'No SLO is measured.';
    if (open > 0) return h('p', badge('', 'unknown'), ` ${verdict} There are too few recent requests to judge ${counted(open, 'SLO')}.`);
    return h('p', badge('good', 'nothing'), ' ', verdict, met === 0 && prose(' Give a service the label `trimtab.slo`, and send its spans to its host.'));
  }
  return [
    h('ul.concerns', all.slice(0, mostConcerns).map(([tone, kind, owner, text]) => h('li', badge(tone, kind), ' ', owner, ' ', text))),
    all.length > mostConcerns && note(`And ${all.length - mostConcerns} more, which \`trimtab status\` lists.`),
  ];
}

function saved(status, advice, trend, query) {
  const difference = (amount, text, less, more) => figure(text(Math.abs(amount)), amount < 0 ? more : less, amount > 0 ? 'good' : '');
  const inCores = n => `${cores(n)} cores`;
  const known = trend.points.filter(p => p.cpu.declared > 0 && p.cpu.limit != null);
  const mean = known.reduce((sum, p) => sum + p.cpu.declared - p.cpu.limit, 0) / known.length;
  const dry = status.nodes.filter(n => n.mode !== 'enforce').length;
  const figures = h('div.figures',
    known.length > 0 && difference(mean, inCores, 'of quota saved, on average', 'of extra quota given, on average'),
    advice.saved.cpu !== 0 && difference(advice.saved.cpu, inCores, 'less could be declared', 'more should be declared'),
    advice.saved.memory !== 0 && difference(advice.saved.memory, bytes, 'less could be declared', 'more should be declared'));
  return [
    known.length === 0
      ? [figures, empty('No CPU limit is managed yet', 'Give a container `--cpus` and the label `trimtab.enable=true`. Advice needs neither, and comes after a minute.')]
      : h('div.savings', figures, h('div', chart({title: 'Managed CPU, cores', trend, range: rangeOf(query), lines: amountLines('cpu'), spell: cores}), rangePicker('overview', query))),
    dry > 0 && note(`On ${counted(dry, 'host')} Trimtab only watches, and changes no limit.`),
  ];
}
