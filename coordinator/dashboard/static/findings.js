// The coordinator's answer to: is anything slow or dying, why, and what should I do next?
import {h} from './dom.js';
import {prose, serviceLink} from './parts.js';

const tones = new Map(Object.entries({critical: 'bad', warning: 'warn', ok: 'good'}));

export function finding({severity, service, what, why, advice, next}) {
  const named = service && what.startsWith(service);
  return h(`li.finding.${tones.get(severity) ?? 'plain'}`,
    h('div.heading', h('h3', named ? [serviceLink(service), what.slice(service.length)] : what), h('span.badge', severity)),
    h('dl', why && [h('dt', 'Why'), h('dd', prose(why))], next && [h('dt', 'Next'), h('dd', advice, ': ', h('code.command', next))]));
}
