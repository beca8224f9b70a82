// The panel beside a run's timeline: all that is known of one task.

import {rerun} from '../actions.js';
import {h} from '../dom.js';
import {capital, count, date, duration, json, plural, preciseClock, relative, took} from '../format.js';
import {badge, button, code, empty, ended, facts, link, meter, muted, notice} from '../parts.js';
import {to} from '../routes.js';

const RUNS_LINKED = 12;

export function taskPanel(task, run, page) {
  const props = {key: task.name, 'aria-label': 'Task', id: 'task'};
  if (task.gone) return h('section.card.panel', props, empty('search', 'No such task', `This run has no task named ${task.name}.`));
  const failures = task.failures ?? [];
  return h('section.card.panel', props,
    h('header.card-head', h('h2', task.name), badge(task.state)),
    h('.padded.stack',
      task.reason && notice(task.state === 'skipped' ? 'skipped' : 'waiting', capital(task.reason)),
      task.error && notice(task.state === 'failed' ? 'failed' : 'warning', task.error),
      page.canWrite && ended(run) && button('Rerun from here', () => rerun(run, task, page.refresh), {shape: 'rerun'}),
      facts([
        ['Place', [`Tier ${task.tier ?? 0}`, task.group && `, group ${task.group}`]],
        ['Forked by', task.parent && link(to.run(run.id, task.parent), task.parent)],
        ['Also after', task.afterAll ? 'every group' : task.after?.join(', ')],
        ['Settings', [task.optional && 'optional', task.always && 'always runs', task.pool && `pool ${task.pool}`].filter(Boolean).join(', ')],
        ['Started', task.started && date(task.started)],
        [task.state === 'running' ? 'Running for' : 'Took', duration(took(task))],
        ['Attempts', task.attempts && count(task.attempts)],
        ['Next attempt', task.retryAt && !ended(task) && relative(task.retryAt)],
        ['Progress', progress(task)],
        ['Dispatched', task.runs && dispatched(task.runs, run.id)],
      ]),
      task.result !== undefined && section('Result', code(json(task.result), 'Result')),
      failures.length > 0 && section('Failed attempts', failures.toReversed().map(attempt)),
      section('Log', task.lines.length ? log(task.lines) : h('p.hint', task.started ? 'Nothing was logged.' : 'The task has not started.'))));
}

const section = (title, body) => h('section.stack.tight', h('h3', title), body);

function progress({done = 0, total, state}) {
  if (!total) return done > 0 && count(done);
  return [`${count(done)} of ${count(total)}`, meter(done, total, 'Progress', state)];
}

function dispatched(ids, parent) {
  return [
    ids.slice(0, RUNS_LINKED).map(id => [link(to.run(id), `#${id}`), ' ']),
    ids.length > RUNS_LINKED && link(to.runs({parent}), `all ${plural(ids.length, 'run')}`),
  ];
}

function attempt(failure) {
  return h('.attempt', {key: `${failure.attempt} ${failure.started}`},
    h('p', h('strong', `Attempt ${failure.attempt}`), failure.started && muted(` · ${date(failure.started)} · ${duration(took(failure))}`)),
    h('p.error', failure.error),
    failure.stack && h('details', h('summary', 'Stack'), code(failure.stack, 'Stack')));
}

// The box is laid out from its end, so it follows new lines until the reader scrolls up.
function log(lines) {
  const tone = ({level}) => level.startsWith('ERROR') ? 'failed' : level.startsWith('WARN') ? 'warning' : '';
  return h('.code.log', {tabindex: 0, role: 'group', 'aria-label': 'Log'}, h('ol', lines.map((line, i) => [
    i > 0 && line.attempt !== lines[i - 1].attempt && h('li.log-break', `Attempt ${line.attempt}`),
    h('li.log-line', {class: tone(line)}, muted(preciseClock(line.time), ' '), line.level !== 'INFO' && h('strong', line.level, ' '), line.text),
  ])));
}
