import {h, render} from './dom.js';
import {icon} from './icons.js';
import {problem} from './parts.js';

const fieldsOf = form => Object.fromEntries(new FormData(form));

// ask opens a modal form. submit gets its fields; if it throws, the form stays open as typed and shows why.
// foresee, if given, gets the fields whenever they change, and says in words what confirming would do.
export function ask({title, body, confirm, dismiss = 'Cancel', danger, submit, foresee}) {
  const dialog = document.body.appendChild(document.createElement('dialog'));
  dialog.setAttribute('aria-labelledby', 'dialog-title');
  dialog.onclose = () => dialog.remove();
  const state = {};
  let edits = 0;

  async function onsubmit(event) {
    event.preventDefault();
    const fields = fieldsOf(event.target);
    draw({busy: true, error: undefined});
    try {
      await submit(fields);
      dialog.close();
    } catch (error) {
      draw({busy: false, error});
    }
  }

  async function oninput() {
    const edit = ++edits, outlook = await foresee?.(fieldsOf(dialog.firstChild));
    if (edit === edits) draw({outlook});
  }

  function draw(changes) {
    const {busy, error, outlook} = Object.assign(state, changes);
    render(dialog, h('form.stack', {onsubmit, oninput},
      h('h2', {id: 'dialog-title'}, title),
      body,
      foresee && h('strong', {role: 'status'}, outlook),
      error && problem(error),
      h('.actions.end',
        h('button.button', {type: 'button', onclick: () => dialog.close()}, dismiss),
        h('button.button', {type: 'submit', class: danger ? 'danger' : 'primary', disabled: busy}, confirm))));
  }

  draw({});
  dialog.showModal();
  oninput();
}

export function toast(text, state = 'succeeded') {
  const node = document.getElementById('toasts').appendChild(document.createElement('div'));
  render(node, h('.toast', {class: state}, icon(state), h('span', text)));
  setTimeout(() => node.remove(), state === 'failed' ? 10_000 : 4000);
}
