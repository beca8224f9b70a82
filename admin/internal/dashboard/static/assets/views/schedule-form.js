// The form that adds or edits a schedule, beside what its timing means.

import {localTimeHint, paramsField, readParams, timeField} from '../actions.js';
import {get} from '../api.js';
import {h} from '../dom.js';
import {capital, fromLocalInput, localInput, relative, zoned} from '../format.js';
import {button, card, field, muted, notice, problem, select} from '../parts.js';

const PREVIEWED = 6;

const kinds = [['cron', 'Cron expression'], ['every', 'At a fixed rate'], ['delay', 'After each run ends'], ['at', 'Once']];
const overlaps = [['no-overlap', 'Wait for it'], ['allow-overlap', 'Run beside it'], ['cancel-previous', 'Cancel it']];
const times = ['at', 'start', 'end'];
const timing = ['cron', 'every', 'delay', 'initialDelay', 'zone', ...times];
const advanced = ['start', 'end', 'totalRuns', 'maxLate', 'jitter', 'catchUp'];
const settings = [...new Set(['job', 'params', 'overlap', ...timing, ...advanced])];

const pick = (schedule, names) => Object.fromEntries(names.map(name => [name, schedule[name]]));
const fingerprint = schedule => JSON.stringify(pick(schedule, settings));

// nextTimes describes the timing of a schedule that would replace the saved one.
async function nextTimes(schedule, saved) {
  if (!kinds.some(([kind]) => schedule[kind])) return undefined;
  const query = {...pick(schedule, timing), count: PREVIEWED};
  const preview = await get('preview', query);
  // An interval that is already running keeps its rhythm, while a preview counts from now.
  if (!schedule.cron && !schedule.at && saved.next && timing.every(name => schedule[name] === saved[name])) {
    preview.times = [saved.next, ...(await get('preview', {...query, initialDelay: '', start: '', after: saved.next})).times];
  }
  const left = schedule.totalRuns ? Math.max(0, schedule.totalRuns - (saved.fired ?? 0)) : Infinity;
  return {...preview, times: preview.times.slice(0, Math.min(left, PREVIEWED))};
}

export class ScheduleForm {
  #version = 0; // the form's key: a new one refills the fields
  #edits = 0;
  #timer;

  constructor(schedule, jobs, page, save) {
    Object.assign(this, {jobs, page, save});
    this.#fill(schedule);
  }

  // follow takes the schedule as it is now. The fields change with it, unless the user has typed in them.
  follow(schedule) {
    if (schedule === this.latest) return;
    const fired = this.latest && this.latest.next !== schedule.next;
    this.latest = schedule;
    if (this.dirty) return;
    if (this.#outdated()) this.#fill(schedule);
    else if (fired) this.#preview(schedule);
  }

  #outdated() {
    return this.latest && fingerprint(this.latest) !== fingerprint(this.base);
  }

  #fill(schedule) {
    this.#version++;
    Object.assign(this, {base: schedule, dirty: false, error: undefined, kind: kinds.find(([kind]) => schedule[kind])?.[0] ?? 'cron'});
    this.#preview(schedule);
  }

  async #preview(schedule) {
    const edit = ++this.#edits;
    const preview = await nextTimes(schedule, this.latest ?? this.base).catch(error => ({error}));
    if (edit !== this.#edits) return;
    this.preview = preview;
    this.page.redraw();
  }

  // read leaves the parameters as text, since a preview must not stumble on half-typed JSON.
  #read(form) {
    const {kind, catchUp, totalRuns, ...rest} = Object.fromEntries(new FormData(form));
    const schedule = Object.fromEntries(Object.entries(rest).map(([name, text]) => [name, (name === 'job' ? text : text.trim()) || undefined]));
    for (const name of times) {
      // A field that was left alone keeps its exact instant, which a local time cannot always name.
      const typed = fromLocalInput(schedule[name]);
      schedule[name] = typed && typed === fromLocalInput(localInput(this.base[name])) ? this.base[name] : typed;
    }
    return {...schedule, name: this.base.name ?? schedule.name, catchUp: Boolean(catchUp), totalRuns: Number(totalRuns) || undefined};
  }

  #oninput = ({currentTarget: form}) => {
    Object.assign(this, {dirty: true, kind: form.elements.kind.value});
    this.page.redraw();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#preview(this.#read(form)), 250);
  };

  #onsubmit = async event => {
    event.preventDefault();
    if (this.busy) return;
    const schedule = this.#read(event.target);
    this.busy = true;
    try {
      await this.save({...schedule, params: readParams(schedule.params ?? '')});
      Object.assign(this, {dirty: false, error: undefined});
    } catch (error) {
      this.error = error;
    }
    this.busy = false;
    this.page.redraw();
  };

  #discard = () => {
    this.#fill(this.latest);
    this.page.redraw();
  };

  draw() {
    const {base, kind, page} = this, adding = base.name === undefined;
    const text = (label, name, placeholder, hint, props) =>
      field(label, h('input', {name, value: base[name], placeholder, autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false', ...props}), hint);
    const jobs = new Set([...this.jobs.map(job => job.name), base.job]);
    const main = {key: kind, required: true, class: 'mono'};
    return h('.with-panel.editor',
      card('Settings', {}, h('form.padded', {key: this.#version, oninput: this.#oninput, onsubmit: this.#onsubmit},
        h('fieldset.stack', {disabled: !page.canWrite},
          h('.fields',
            adding && text('Name', 'name', 'nightly-report', undefined, {required: true}),
            field('Job', select({name: 'job'}, [...jobs].map(name => [name, name]), base.job)),
            field('Fires', select({name: 'kind'}, kinds, kind))),
          h('.fields',
            kind === 'cron' && text('Expression', 'cron', '0 2 * * *', 'Unix, Spring or Quartz, or a macro such as @daily.', main),
            kind === 'every' && text('Every', 'every', '15m', 'Such as 30s, 15m or 1h30m.', main),
            kind === 'delay' && text('Delay', 'delay', '15m', 'From the end of one run to the start of the next.', main),
            kind === 'at' && timeField('At', 'at', base.at, {required: true}),
            (kind === 'every' || kind === 'delay') && text('First run after', 'initialDelay', 'One period'),
            text('Time zone', 'zone', 'The scheduler’s own', undefined, {list: 'zones'})),
          kind === 'at' && localTimeHint(),
          this.preview && h('strong.without-panel', {'aria-hidden': true}, capital(this.preview.error?.message ?? this.preview.description)),
          paramsField(base.params),
          h('details', {open: advanced.some(name => base[name]) || (base.overlap ?? 'no-overlap') !== 'no-overlap'},
            h('summary', 'Limits, overlap and missed slots'),
            h('.stack',
              h('.fields',
                timeField('Not before', 'start', base.start),
                timeField('Not after', 'end', base.end),
                text('Total runs', 'totalRuns', 'No limit', undefined, {type: 'number', min: 1}),
                field('If the last run is still going', select({name: 'overlap'}, overlaps, base.overlap ?? 'no-overlap')),
                text('Drop a slot later than', 'maxLate', 'No limit'),
                text('Jitter', 'jitter', 'None')),
              localTimeHint(),
              h('label.check', h('input', {type: 'checkbox', name: 'catchUp', checked: base.catchUp}), 'Catch up: run every missed slot, not only the latest'))),
          this.dirty && this.#outdated() && notice('warning', 'Someone changed this schedule while you were editing it. Saving replaces their change.'),
          this.error && problem(this.error),
          page.canWrite && h('.actions',
            h('button.button.primary', {type: 'submit'}, adding ? 'Add schedule' : 'Save'),
            !adding && this.dirty && button('Discard changes', this.#discard),
            base.declared && h('span.hint', 'An edit lasts until the declaration in code changes.'))),
        zones)),
      card('Next times', {}, h('.padded.stack.preview', {'aria-live': this.dirty ? 'polite' : 'off'}, this.#drawPreview())));
  }

  #drawPreview() {
    if (!this.preview) return h('p.muted', 'Type a timing to see it in words, with its next times.');
    const {error, description, times} = this.preview;
    if (error) return notice('warning', error.message);
    return [
      h('p', h('strong', capital(description))),
      times.length ? h('ol.times', times.map(time => h('li', zoned(time), muted(relative(time))))) : h('p.muted', 'It will not fire again.'),
      this.kind === 'delay' && h('p.hint', 'Each will be later by the time that the runs before it take.'),
      this.latest?.paused && h('p.hint', 'None of these fire while the schedule is paused.'),
    ];
  }
}

const zones = h('datalist', {id: 'zones'}, ['UTC', ...Intl.supportedValuesOf('timeZone')].map(value => h('option', {value})));
