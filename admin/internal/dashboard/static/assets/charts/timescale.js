import {duration, roundStep, SECOND} from '../format.js';

const BREAK = 0.03; // the share of the width that stands for a stretch left out
const MOST_BREAKS = 5;

// timescale maps times to 0..1 across the busy [from, to] spans. A run that was rerun hours later would be two
// slivers, so an idle stretch far longer than all the work is cut out and marked as a break.
export function timescale(spans, marks) {
  let parts = [];
  for (const [from, to] of spans.toSorted((a, b) => a[0] - b[0])) {
    const last = parts.at(-1);
    if (last && from <= last.to) last.to = Math.max(last.to, to);
    else parts.push({from, to});
  }
  const length = () => parts.reduce((sum, {from, to}) => sum + to - from, 0);
  const gaps = parts.slice(1).map((part, i) => part.from - parts[i].to).sort((a, b) => b - a);
  const longestKept = Math.max(2 * length(), SECOND, gaps[MOST_BREAKS] ?? 0);
  parts = parts.reduce((kept, part) => {
    if (kept.length && part.from - kept.at(-1).to <= longestKept) kept.at(-1).to = part.to;
    else kept.push(part);
    return kept;
  }, []);

  const total = length() || 1, scale = (1 - BREAK * (parts.length - 1)) / total, step = roundStep(total / marks);
  const ticks = [], breaks = [];
  let left = 0;
  parts.forEach((part, i) => {
    if (i > 0) breaks.push({x: left - BREAK, width: BREAK, label: duration(part.from - parts[i - 1].to)});
    part.x = left;
    left += (part.to - part.from) * scale + BREAK;
    // After a break the marks count from its end. None comes so close to a break that the labels would collide.
    const room = i < parts.length - 1 ? step * 0.8 : 0;
    for (let n = 0; n * step + room <= part.to - part.from; n++) {
      ticks.push({x: part.x + n * step * scale, label: i > 0 && n === 0 ? `${breaks.at(-1).label} later` : duration(n * step)});
    }
  });

  function x(time) {
    const part = parts.findLast(({from}) => from <= time) ?? parts[0];
    return part.x + (Math.max(part.from, Math.min(time, part.to)) - part.from) * scale;
  }
  return {x, ticks, breaks};
}
