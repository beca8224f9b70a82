import {h, render} from './dom.js';
import {icon} from './icons.js';
import {problem} from './parts.js';

// ask opens a modal form. submit gets its fields; if it throws, the form stays open as typed and shows why.
export function ask({title, body, confirm, dismiss = 'Cancel', danger, submit}) {
  const dialog = document.body.appendChild(document.createElement('dialog'));
  dialog.setAttribute('aria-labelledby', 'dialog-title');
  dialog.onclose = () => dialog.remove();

  async function onsubmit(event) {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(event.target));
    draw({busy: true});
    try {
      await submit(fields);
      dialog.close();
    } catch (error) {
      draw({error});
    }
  }

  function draw({busy, error}) {
    render(dialog, h('form.stack', {onsubmit},
      h('h2', {id: 'dialog-title'}, title),
      body,
      error && problem(error),
      h('.actions.end',
        h('button.button', {type: 'button', onclick: () => dialog.close()}, dismiss),
        h('button.button', {type: 'submit', class: danger ? 'danger' : 'primary', disabled: busy}, confirm))));
  }

  draw({});
  dialog.showModal();
}

export function toast(text, state = 'succeeded') {
  const node = document.getElementById('toasts').appendChild(document.createElement('div'));
  render(node, h('.toast', {class: state}, icon(state), h('span', text)));
  setTimeout(() => node.remove(), state === 'failed' ? 10_000 : 4000);
}
