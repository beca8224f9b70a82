import {get} from '../api.js';
import {h} from '../dom.js';
import {capital, count, date, duration, plural, relative, took} from '../format.js';
import {icon} from '../icons.js';
import {badge, card, empty, header, link, mark, muted, runError, when} from '../parts.js';
import {to} from '../routes.js';

const SHOWN = 6;
const LISTED = 20; // the most that the API puts in one of its lists

const countListed = ({length}) => length < LISTED ? String(length) : `${LISTED}+`;

export default () => ({
  title: 'Overview',
  load: () => get('overview'),
  draw(data) {
    const {stats, failing, late, running, waiting, upcoming} = data;
    const queues = stats.queues ?? [];
    const total = name => queues.reduce((sum, queue) => sum + (queue[name] ?? 0), 0);
    const failingJobs = total('failing');
    const failed = data.failed.filter(run => !failing.some(({id}) => id === run.id));
    const unfinished = [...running, ...waiting];
    return [
      header({title: 'Overview'}),
      verdict(data, failingJobs),
      h('.tiles',
        tile('Failing jobs', count(failingJobs), to.jobs() + '?show=failing', failingJobs && 'failed'),
        tile('Late runs', countListed(late), to.runs({late: 'true'}), late.length && 'warning'),
        tile('Running', count(total('running')), to.runs({state: 'running'})),
        tile('Waiting', count(total('waiting')), to.runs({state: 'waiting'})),
        tile('Busy workers', [count(stats.busy), muted(` of ${count(stats.workers)}`)], to.workers())),
      failing.length + late.length > 0 && card('Needs attention', {}, h('ul.list',
        failing.map(run => item(run, badge('failed', 'Failing'), runError(run), when(run.finished))),
        late.map(run => item(run, badge('warning', 'Late'), run.reason ?? `Running for ${duration(took(run))}`, ['due ', when(run.due)])))),
      h('.columns',
        card('In progress', {aside: link(to.runs(), 'All runs')}, unfinished.length
          ? h('ul.list', unfinished.slice(0, SHOWN).map(inProgress))
          : empty('runs', 'Nothing is running', upcoming.length ? `The next run starts ${relative(upcoming[0].next)}.` : 'Start a run from its job’s page.')),
        card('Next up', {aside: link(to.schedules(), 'All schedules')}, upcoming.length
          ? h('ul.list', upcoming.slice(0, SHOWN).map(nextUp))
          : empty('schedules', 'Nothing is scheduled', 'Give a job a Cron in code, or add a schedule here.'))),
      failed.length > 0 && card('Earlier failures', {aside: link(to.runs({state: 'failed'}), 'All failures')},
        h('ul.list', failed.slice(0, SHOWN).map(run => item(run, mark('failed'), runError(run), when(run.finished))))),
    ];
  },
});

function verdict({healthy, problem, late}, failingJobs) {
  const faults = [
    failingJobs > 0 && `${plural(failingJobs, 'job')} ${failingJobs === 1 ? 'is' : 'are'} failing`,
    late.length > 0 && `${countListed(late)} ${late.length === 1 ? 'run is' : 'runs are'} late`,
  ].filter(Boolean).join(' and ');
  const [state, shape, title, text] =
    !healthy ? ['failed', 'warning', 'The scheduler is not working', problem]
      : failingJobs ? ['failed', 'failed', faults, 'A job is failing until one of its runs succeeds. Open a run to see why, and to rerun it.']
        : faults ? ['warning', 'warning', faults, 'Open a run to see what it waits for.']
          : ['succeeded', 'succeeded', 'All is well', 'No job is failing and no run is late.'];
  return h('.verdict', {class: state, role: 'status'}, icon(shape), h('', h('h2', title), h('p', text)));
}

const tile = (label, value, href, state) => h('a.card.tile', {href, class: state}, label, h('strong', value));

function item(run, sign, detail, aside) {
  return h('li', {key: run.id}, h('a', {href: to.run(run.id)},
    sign,
    h('.what', h('span.name', run.job, ' ', muted(`#${run.id}`)), h('.detail', detail)),
    h('span', aside)));
}

function inProgress(run) {
  if (run.state === 'waiting') return item(run, mark('waiting'), run.reason, ['due ', when(run.due)]);
  return item(run, mark('running'), `Started ${date(run.started)}${run.node ? ` on ${run.node}` : ''}`, duration(took(run)));
}

function nextUp({name, job, description, next}) {
  return h('li', {key: name}, h('a', {href: to.schedule(name)},
    h('.what', h('span.name', name, job !== name && muted(` · ${job}`)), h('.detail', capital(description))),
    when(next)));
}
