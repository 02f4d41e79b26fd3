// Each gateway's queues.
import {h} from './dom.js';
import {badge, card, empty, figure, meter, serviceLink, table} from './parts.js';
import {millis, percent} from './words.js';

export const load = get => get('status');

export function draw({gateways}) {
  return [
    h('h1', 'Gateway'),
    gateways.length === 0 && card('Queues', empty('No gateway reports',
      'It is optional, and queues requests by class when a service is full. Set `gateway-listen: ":8080"` in the config file, or run `trimtab gateway`.')),
    gateways.map(g => card(`On ${g.node}`,
      h('div.figures', figure(Math.round(g.demand).toLocaleString('en'), 'requests a second offered'), figure(percent(g.share), 'of the capacity is its share')),
      g.problems.map(p => h('p', badge('warn', p.code), ' ', p.message)),
      g.queues.length === 0 ? empty('It has no routes', 'Give a service the labels `trimtab.http.port` and `trimtab.http.host`.')
        : table(['Service', 'State', '>Replicas', 'In flight / limit', ...g.classes.map(name => `>Waiting, ${name}`), '>Latency when idle'], g.queues, q => [
          serviceLink(q.service), q.replicas === 0 ? badge('bad', 'no replica') : q.waiting.some(Boolean) ? badge('warn', 'full') : badge('good', 'has room'), q.replicas,
          meter(`${q.in_hand} / ${q.limit == null ? 'no limit' : Math.round(q.limit)}`, q.in_hand, q.limit),
          ...g.classes.map((_, i) => q.waiting[i] ?? 0), millis(q.base_ns / 1e6 || null)]))),
  ];
}
