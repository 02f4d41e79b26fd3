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

export function clock(time) {
  const date = new Date(time);
  return (date.toDateString() === new Date().toDateString() ? '' : `${date.toLocaleDateString('sv')} `) + timeOfDay(date);
}
