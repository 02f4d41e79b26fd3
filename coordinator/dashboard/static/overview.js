// What needs attention, how full each host is, and every service.
import {h} from './dom.js';
import {badge, card, changes, current, empty, latencyMeter, meter, note, prose, serviceLink, stateBadge, table, total, useMeter} from './parts.js';
import {bytes, clock, cores, counted, errors, millis, percent, small} from './words.js';

const mostConcerns = 12;
const grave = new Set(['down', 'restart-loop', 'oom-kill', 'errors']);
const missing = c => c.latency?.slack < 0 && !c.latency.share_of;

export async function load(get) {
  const [status, advice, history] = await Promise.all([get('status'), get('recommend'), get('history', {limit: 6})]);
  return {status, advice, history};
}

export function draw({status, advice, history}) {
  const services = [...Map.groupBy(current(status.containers), c => c.service)].map(([name, containers]) => ({name, containers, first: containers[0]}));
  const rank = s => 4 * missing(s.first) + 2 * s.containers.some(c => c.problems.length) + s.first.managed;
  const advised = new Map(advice.services.map(a => [a.service, a]));
  return [
    h('h1', 'Overview'),
    card('Needs attention', attention(status, services)),
    status.nodes.length > 0 && card('Capacity', capacity(status)),
    card('Services', services.length === 0
      ? empty('No containers are running', 'Start one with a limit and the label: `docker run -d --cpus 0.5 -m 256m -l trimtab.enable=true IMAGE`')
      : table(['Service', 'State', 'CPU used / limit', 'Memory used / limit', '>Requests/s', '>Errors', 'Latency / SLO', '>Slack', 'Should declare'], services.sort((a, b) => rank(b) - rank(a)), s => [
        [serviceLink(s.name), s.containers.length > 1 && h('span.note', ` × ${s.containers.length}`)], stateBadge(s.first),
        useMeter(total(s.containers, 'cpu'), cores), useMeter(total(s.containers, 'memory'), bytes),
        ...traffic(s.containers), latencyMeter(s.first), slack(s.first), briefly(advised.get(s.name)),
      ])),
    card('Latest changes', history.actions.length ? changes(history.actions, a => serviceLink(a.service))
      : empty('No limit has changed yet', 'Changes to containers with the label `trimtab.enable=true` will be listed here, with their reasons.')),
  ];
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
    return h('p', badge('good', 'nothing'), ' ', verdict, met === 0 && prose(' Give a service the label `trimtab.slo`; `trimtab recommend` suggests one.'));
  }
  return [
    h('ul.concerns', all.slice(0, mostConcerns).map(([tone, kind, owner, text]) => h('li', badge(tone, kind), ' ', owner, ' ', text))),
    all.length > mostConcerns && note(`And ${all.length - mostConcerns} more, which \`trimtab status\` lists.`),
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
    nodes.some(n => !n.headroom) && note('An estimate needs a service with the label `trimtab.slo`, and 10 s of load.'),
    dry > 0 && note(`On ${counted(dry, 'host')} Trimtab only watches, and changes no limit.`),
  ];
}

function slack({latency: l}) {
  if (l?.slack == null) return '–';
  return l.slack < 0 ? badge('bad', 'missed') : percent(l.slack);
}
