import {SECOND} from './format.js';

// A Page keeps one view's data fresh. A view is a function of its page that returns
//   title:      for the browser's tab
//   load(why):  fetches the data; why is 'query' if only the address's query has changed
//   draw(data): describes it
//   pace(data): optional, the milliseconds between loads
//
// Pages poll, since events tell of one node only. They do so gently: one load at a time, none in a hidden tab, and
// the slower the answer the longer the wait.
export class Page {
  #timer;
  #turn = 0;
  #failures = 0;

  constructor(view, {name, query}, session, redraw) {
    Object.assign(this, {name, query, redraw, canWrite: !session.readOnly});
    this.view = view(this);
  }

  // refresh loads now. An answer to an earlier load is dropped.
  refresh = async why => {
    const turn = this.stop(), began = performance.now();
    let data = this.data, error;
    try {
      data = await this.view.load(why);
    } catch (failure) {
      error = failure;
    }
    if (turn !== this.#turn) return;
    // Old data is worth showing through an outage, but not once the thing has gone or the filter is refused.
    this.data = error?.status === 404 || error?.status === 422 ? undefined : data;
    this.error = error;
    this.#failures = error ? this.#failures + 1 : 0;
    const pace = error ? Math.min(SECOND * 2 ** this.#failures, 30 * SECOND) : this.view.pace?.(data) ?? 3 * SECOND;
    this.#timer = setTimeout(() => document.hidden || this.refresh(), Math.max(pace, 5 * (performance.now() - began)));
    this.redraw();
  };

  stop() {
    clearTimeout(this.#timer);
    return ++this.#turn;
  }
}
