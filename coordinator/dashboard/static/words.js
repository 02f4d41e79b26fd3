// Amounts, spelled as on the command line.

const known = spell => value => value == null ? '–' : spell(value);
const round = (value, decimals) => String(Number(value.toFixed(decimals)));

export const cores = known(value => value.toFixed(2));
export const percent = known(share => `${Math.round(100 * share)}%`);
export const small = known(n => n > 0 && n < 0.1 ? '<0.1' : round(n, n < 10 ? 1 : 0));
export const errors = known(share => `${small(100 * share)}%`);
export const millis = known(ms => ms >= 1000 ? `${round(ms / 1000, 2)} s` : `${round(ms, ms < 1 ? 2 : ms < 10 ? 1 : 0)} ms`);
export const counted = (n, noun) => `${n.toLocaleString('en')} ${noun}${n === 1 ? '' : 's'}`;

export const bytes = known(n => {
  if (n >= 2 ** 30) return `${round(n / 2 ** 30, 2)} GiB`;
  return n >= 2 ** 20 ? `${round(n / 2 ** 20, n < 2 ** 23 ? 1 : 0)} MiB` : n > 0 ? `${round(n / 2 ** 10, 0)} KiB` : '0';
});

export const timeOfDay = (time, seconds = true) => new Date(time).toLocaleTimeString('en-GB', {timeStyle: seconds ? 'medium' : 'short'});

export const dayOfMonth = time => new Date(time).toLocaleDateString('en-GB', {day: 'numeric', month: 'short'});

const sameDay = (a, b) => new Date(a).toDateString() === new Date(b).toDateString();

export const clock = (time, seconds = true) => (sameDay(time, Date.now()) ? '' : `${new Date(time).toLocaleDateString('sv')} `) + timeOfDay(time, seconds);

export function period(from, to) {
  const seconds = to - from < 600_000;
  return `${clock(from, seconds)} to ${sameDay(from, to) ? timeOfDay(to, seconds) : `${new Date(to).toLocaleDateString('sv')} ${timeOfDay(to, seconds)}`}`;
}

export function lasting(seconds) {
  const [unit, name] = [[86400, 'days'], [3600, 'h'], [60, 'min']].find(([unit]) => seconds >= 2 * unit) ?? [1, 's'];
  return `${round(seconds / unit, unit >= 3600 ? 1 : 0)} ${name}`;
}

// attained rounds down, so that only an SLO that was never missed shows 100%.
export const attained = known(share => `${Math.floor(10_000 * share + 1e-9) / 100}%`);
