// Boxes in columns, with a curve for each call between them.
import {h, svg} from './dom.js';

export const box = {width: 196, height: 54, across: 244, down: 68};
const longestName = 21;
// A long name is shortened in the middle, since names usually differ at one end or the other.
const shortened = name => name.length > longestName ? `${name.slice(0, 9)}…${name.slice(-10)}` : name;

// nodes is a Map by name of {name, column, critical}, an edge is {from, to, critical, async}, and details fills a node's box.
export function diagram(label, nodes, edges, details) {
  const columns = [...Map.groupBy(nodes.values(), n => n.column)].sort(([a], [b]) => a - b).map(([, column]) => column);
  const rows = Math.max(...columns.map(column => column.length));
  columns.forEach((column, i) => column.forEach((n, row) => Object.assign(n, {x: 2 + i * box.across, y: 2 + (row + (rows - column.length) / 2) * box.down})));

  return h('div.scroll', {tabindex: 0},
    svg('svg.diagram', {width: (columns.length - 1) * box.across + box.width + 4, height: (rows - 1) * box.down + box.height + 4, role: 'img', 'aria-label': label},
      edges.toSorted((a, b) => a.critical - b.critical).map(e => {
        const from = nodes.get(e.from), to = nodes.get(e.to), bend = (box.across - box.width) / 2;
        const x1 = from.x + box.width, y1 = from.y + box.height / 2, y2 = to.y + box.height / 2;
        return svg(`path.edge.${e.critical ? 'critical' : ''}.${e.async ? 'async' : ''}`, {d: `M${x1} ${y1}C${x1 + bend} ${y1} ${to.x - bend} ${y2} ${to.x} ${y2}`});
      }),
      [...nodes.values()].map(n => svg(`g.${n.critical ? 'critical' : ''}`, {transform: `translate(${n.x} ${n.y})`},
        svg('rect.node', {width: box.width, height: box.height, rx: 7}),
        svg('text.name', {x: 10, y: 19}, shortened(n.name)),
        details(n)))));
}
