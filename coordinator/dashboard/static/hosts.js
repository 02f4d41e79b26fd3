// Each host, and the moves between them.
import {h} from './dom.js';
import {badge, card, empty, meter, note, serviceLink, stopped, table, total} from './parts.js';
import {bytes, clock, cores, counted, percent} from './words.js';

// A plan is fetched seldom, since it costs the coordinator more than any other answer.
export const pace = 10_000;

export async function load(get) {
  const status = await get('status');
  const plan = status.cluster && await get('plan').catch(error => ({refused: error.message}));
  if (!plan?.log) return {status, plan};
  // The search for spare nodes costs more again, so its answer is kept for a minute, or until a consolidation moves on.
  const stage = plan.log.consolidation?.stage;
  if (!running(plan.log.consolidation) && (stage !== kept.stage || Date.now() - kept.at > 60_000)) {
    kept = {stage, at: Date.now(), spare: await get('plan/consolidation').catch(error => ({refused: error.message}))};
  }
  return {status, plan, spare: kept.spare};
}

let kept = {at: 0};
const running = run => run && !['drained', 'reversed', 'stopped'].includes(run.stage);

// cpusIn counts a list such as 0-3,6.
const cpusIn = list => list.split(',').filter(Boolean).map(part => part.split('-')).reduce((n, [from, to = from]) => n + 1 + (to - from), 0);

export function draw({status, plan, spare}) {
  const containers = Map.groupBy(status.containers.filter(c => !stopped(c)), c => c.node), {cluster} = status;
  const coordinators = new Set(cluster?.members.filter(m => m.role === 'coordinator').map(m => m.node));
  return [
    h('h1', 'Hosts'),
    card('Agents', status.nodes.length === 0 ? empty('No agent has reported yet', 'On each host, run `sudo systemctl enable --now trimtab-agent`.')
      : table(['Host', 'State', '>Managed', 'CPU used by containers', 'Memory used by containers', 'Lacks'], status.nodes, n => {
        const here = containers.get(n.name) ?? [], cpus = cpusIn(n.host.cpus);
        const [cpu, memory] = ['cpu', 'memory'].map(resource => n.state === 'gone' ? null : total(here, resource).used);
        return [
          [h('b', n.name), coordinators.has(n.name) && h('span.note', n.name === cluster.acting ? ' acting coordinator' : ' standby')],
          n.state === 'gone' ? badge('bad', `gone since ${clock(n.last_report)}`) : badge(n.mode === 'enforce' ? 'good' : 'warn', n.mode),
          `${here.filter(c => c.managed).length} of ${here.length}`, meter(`${cores(cpu)} / ${cpus || '–'}`, cpu, cpus),
          meter(`${bytes(memory)} / ${bytes(n.host.memory)}`, memory, n.host.memory), n.host.gaps.filter(gap => gap.remedy).map(gap => gap.control).join(', ') || '–',
        ];
      })),
    !plan ? card('Placement plan', empty('One host has nothing to place', 'On a Swarm, run `trimtab-agent` on each node and `trimtab-coordinator` on each manager.'))
      : plan.refused ? card('Placement plan', h('p', plan.refused)) : [card('Nodes that can be given up', consolidation(plan.log.consolidation, spare)), placement(plan)],
  ];
}

function consolidation(run, spare) {
  const latest = run && h('p', badge(run.stage === 'drained' ? 'good' : 'warn', run.stage),
    ` ${run.nodes.map(n => n.name).join(', ')}, at ${clock(run.since)}${run.reason ? `: ${run.reason}` : ''}`);
  if (running(run)) return [latest, note('`sudo trimtab pause` stops the consolidation.')];
  if (spare.refused) return [h('p', spare.refused), latest];
  const {drain, keep, nodes, moves, stops, tolerate, fragile, observation: {seconds, service, short}} = spare;
  const holds = new Map(keep.map(k => [k.node, k.holds]));
  const observed = seconds < 7200 ? counted(Math.floor(seconds / 60), 'minute') : counted(Math.floor(seconds / 3600), 'hour');
  const why = name => [...Map.groupBy(holds.get(name), hold => hold.reason)].map(([reason, list]) => h('div',
    list[0].name && `${list.map(hold => hold.name).join(', ')}: `, reason));
  return [
    h('p', fragile ? `None: even now there is no room to lose ${counted(tolerate, 'node')}.`
      : drain.length ? `${drain.join(', ')}, after ${counted(moves.length, 'move')}, with room to lose ${tolerate} more.` : 'None.'),
    table(['Node', 'Plan', 'CPU demand then', 'Memory demand then', 'Held by'], nodes.filter(n => holds.has(n.name) || drain.includes(n.name)), n => holds.has(n.name)
      ? [n.name, badge('', 'keep'), meter(percent(n.after.cpu), n.after.cpu, 1), meter(percent(n.after.memory), n.after.memory, 1), why(n.name)]
      : [n.name, badge('good', 'drain'), '–', '–', '–']),
    service && note(short ? `The observation is short: ${service} has been observed for only ${observed}, and the busiest hour may need more nodes.`
      : `Every service has been observed for at least ${observed}.`),
    stops.length > 0 && note(`The tasks of these global services stop on a drained node: ${stops.join(', ')}.`),
    drain.length > 0 && note(`\`sudo trimtab plan --consolidate --apply${short ? ' --force' : ''}\` empties and drains them.`),
    latest,
  ];
}

function placement({nodes, moves, advice, held, log}) {
  const change = (n, resource) => meter(percent(n.before[resource]) + (moves.length ? ` → ${percent(n.after[resource])}` : ''), n.before[resource], 1);
  const moveTable = (list, last, say) => table(['Service', 'Move', last], list, m => [serviceLink(m.service), `${m.from} → ${m.to}`, say(m)]);
  const ordered = [...log.waiting.toReversed(), ...log.flight ? [log.flight] : [], ...log.done.slice(-10).reverse()];
  return [
    card('Placement plan',
      table(['Node', '>Tasks', 'CPU demand', 'Memory demand', 'Takes tasks'], nodes, n => [
        n.name, n.before.tasks === n.after.tasks ? n.before.tasks : `${n.before.tasks} → ${n.after.tasks}`, change(n, 'cpu'), change(n, 'memory'), n.closed ? `no: ${n.closed}` : 'yes']),
      moves.length === 0 ? note('No move is due.')
        : [h('h3', 'Moves that are due'), moveTable(moves, 'Reason', m => m.reason), note('`sudo trimtab plan --apply` makes them. Each restarts a task.')],
      advice.length > 0 && [h('h3', 'Moves that need your leave'), moveTable(advice, 'Reason', m => `${m.reason}. Needs ${m.needs}`)],
      held.length > 0 && [h('h3', 'Left where they are'), table(['Reason', 'Services'], [...Map.groupBy(held, s => s.reason)], ([reason, list]) => [
        reason, list.map((s, i) => [i > 0 && ', ', serviceLink(s.service)])])]),
    ordered.length > 0 && card('Moves that were ordered', moveTable(ordered, 'Outcome', m => [badge(m.outcome === 'moved' ? 'good' : 'warn', m.outcome ?? m.phase ?? 'waiting'), ' ', m.result])),
  ];
}
