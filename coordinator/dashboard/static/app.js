// The loop: read the address, ask the API, draw, and do it again.
import {cursor} from './chart.js';
import {h, patch} from './dom.js';
import * as gateway from './gateway.js';
import * as graphs from './graphs.js';
import * as hosts from './hosts.js';
import * as incidents from './incidents.js';
import * as overview from './overview.js';
import {address, card, here, note} from './parts.js';
import {between} from './range.js';
import * as service from './service.js';
import {timeOfDay} from './words.js';

const pages = new Map(Object.entries({overview, incidents, service, graphs, hosts, gateway}));
const main = document.querySelector('main'), trouble = document.querySelector('#trouble');

let turn = 0, timer, shown = {draw: () => []};

async function get(route, query = {}) {
  const token = sessionStorage.getItem('token');
  const response = await fetch(`api/v1/${route}?${new URLSearchParams(query)}`, {
    headers: token ? {Authorization: `Bearer ${token}`} : {}, signal: AbortSignal.timeout(15_000),
  }).catch(() => { throw new Error('The daemon does not answer'); });
  if (response.ok) return response.json();
  const {error} = await response.json().catch(() => ({error: `HTTP ${response.status}`}));
  throw Object.assign(new Error(error), {status: response.status});
}

const tokenForm = () => card('This daemon wants a token',
  note('From another host, reading needs the token that `sudo cat /var/lib/trimtab/read.token` prints where the coordinator runs. It is kept until this tab closes.'),
  h('form', h('label', 'Token ', h('input', {name: 'token', type: 'password', required: '', pattern: '\\s*[!-~]+\\s*'})), h('button', 'Open')));

function draw() {
  patch(main, h('main', shown.draw()));
  document.title = [main.querySelector('h1')?.textContent, 'Trimtab'].filter(Boolean).join(' · ');
}

async function refresh() {
  const mine = ++turn;
  clearTimeout(timer);
  const {page: typed, query} = here();
  const name = pages.has(typed) ? typed : 'overview', page = pages.get(name);
  const place = `${name} ${query.name}`, before = shown.place, opened = shown.id;
  const {data, error} = await page.load(get, query).then(data => ({data}), error => ({error}));
  if (mine !== turn) return; // the address changed meanwhile

  let warning = '';
  if (!error) {
    shown = {place, id: query.id, at: Date.now(), draw: () => page.draw(data, query)};
  } else if (error.status === 401) {
    shown = {draw: tokenForm};
    warning = sessionStorage.getItem('token') ? 'That token was refused.' : '';
  } else {
    if (before !== place) shown = {draw: () => []};
    warning = `${error.message}. Trying again${shown.at ? `; what you see is from ${timeOfDay(shown.at)}` : ''}.`;
  }
  patch(trouble, h('p', warning));
  for (const link of document.querySelectorAll('header nav a')) {
    const [target] = link.hash.match(/\w+/);
    Object.assign(link, {hash: address(target), ariaCurrent: target === name ? 'page' : null});
  }
  if (error?.status !== 401 && !document.hidden) timer = setTimeout(refresh, page.pace ?? data?.pace ?? 2000);
  draw();
  if (before && before !== shown.place) {
    main.focus({preventScroll: true});
    scrollTo(0, 0);
  }
  if (shown.id && shown.id !== opened) main.querySelector('li[aria-current]')?.scrollIntoView({block: 'nearest'});
}

function moveCursor(at) {
  if (at === cursor.at) return;
  cursor.at = at == null || at >= 1 ? null : Math.max(at, 0);
  draw();
}

// dragged is the plot in which a mouse button is held. A finger scrolls the page instead.
let dragged = null;

function placeIn(plot, {clientX}) {
  const {left, width} = plot.getBoundingClientRect();
  return Math.min(Math.max((clientX - left) / width, 0), 0.9999);
}

// zoom goes to the time between two places in a plot. If the plot is an incident's, that stays open.
function zoom(plot, a, b) {
  const from = Number(plot.dataset.from), span = plot.dataset.to - from, {page, query: {range, ...query}} = here();
  if (b - a > 0.02 && (b - a) * span > 10_000) location.hash = address(page, {...query, ...plot.closest('[data-id]')?.dataset, ...between(from + a * span, from + b * span)});
}

main.addEventListener('pointerdown', event => {
  dragged = event.pointerType === 'mouse' && event.button === 0 ? event.target.closest('.plot') : null;
  cursor.anchor = dragged && placeIn(dragged, event);
});
addEventListener('pointermove', event => {
  const plot = dragged ?? event.target.closest?.('.plot');
  moveCursor(plot ? placeIn(plot, event) : null);
});
addEventListener('pointerup', event => {
  if (!dragged) return;
  zoom(dragged, ...[cursor.anchor, placeIn(dragged, event)].sort((a, b) => a - b));
  dragged = cursor.anchor = null;
  draw();
});
main.addEventListener('keydown', ({target, key}) => {
  const step = {ArrowLeft: -0.02, ArrowRight: 0.02, Escape: 1}[key];
  if (step && target.closest('.plot')) moveCursor((cursor.at ?? 1) + step);
});
main.addEventListener('submit', event => {
  event.preventDefault();
  sessionStorage.setItem('token', event.target.token.value.trim());
  refresh();
});
addEventListener('hashchange', refresh);
document.addEventListener('visibilitychange', refresh);
refresh();
