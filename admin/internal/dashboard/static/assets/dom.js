// Views describe the page with h, and render changes only what differs, so a live update leaves focus, selection and
// scroll alone. A string can become nothing but a text node or an attribute's value: no markup is ever parsed.

const SVG = 'http://www.w3.org/2000/svg';
const drawn = new WeakMap(); // element → the description that it shows

// These belong to the user once the element exists. To reset one, give the element a new key.
const initialOnly = new Set(['checked', 'open']);
const controls = new Set(['input', 'select', 'textarea']);

// h describes an element: h('a.button.primary', {href, onclick}, 'Text'). The props may be left out.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split('.');
  const props = rest[0]?.constructor === Object ? rest.shift() : {};
  return new Description(tag || 'div', {...props, class: [...classes, props.class].filter(Boolean).join(' ')}, rest);
}

class Description {
  constructor(tag, props, children) {
    Object.assign(this, {tag, props, children});
  }
}

// render makes parent's children match the descriptions. A child that is false, null or '' draws nothing but keeps
// its place, so that its coming and going does not rebuild its siblings.
export function render(parent, ...children) {
  const wanted = new Map();
  collect(children, '', wanted);
  const old = new Map();
  for (const node of [...parent.childNodes]) {
    const next = wanted.get(node.place);
    if (next !== undefined && next.tag === drawn.get(node)?.tag) old.set(node.place, node);
    else node.remove();
  }
  let cursor = parent.firstChild;
  for (const [place, child] of wanted) {
    const node = old.get(place) ?? create(parent, child);
    node.place = place;
    update(node, child);
    if (node === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

function collect(children, path, into) {
  children.forEach((child, i) => {
    if (Array.isArray(child)) collect(child, `${path}${i}.`, into);
    else if (child instanceof Description) into.set(child.props.key === undefined ? path + i : `${path}:${child.props.key}`, child);
    else if (child || child === 0) into.set(path + i, String(child));
  });
}

function create(parent, child) {
  if (typeof child === 'string') return document.createTextNode('');
  const inSVG = child.tag === 'svg' || parent.namespaceURI === SVG;
  return inSVG ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function update(node, child) {
  if (typeof child === 'string') {
    if (node.data !== child) node.data = child;
    return;
  }
  const before = drawn.get(node)?.props;
  for (const name of Object.keys({...before, ...child.props})) {
    const value = child.props[name];
    if (name === 'key' || value === before?.[name] || (before && initialOnly.has(name))) continue;
    if (name === 'style') setStyle(node, before?.style, value);
    else if (name.startsWith('on')) node[name] = value || null;
    else if (name === 'value' && controls.has(child.tag)) continue;
    else if (typeof value === 'boolean' && name.startsWith('aria-')) node.setAttribute(name, value);
    else if (value === false || value == null || (value === '' && name !== 'value' && name !== 'alt')) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? '' : value);
  }
  drawn.set(node, child);
  render(node, ...child.children);
  // After the children, since a select needs its options; and never under the user's hands.
  if (controls.has(child.tag) && child.props.value !== before?.value && node !== document.activeElement) node.value = child.props.value ?? '';
}

// The content security policy forbids style attributes but not the object model.
function setStyle(node, before, after) {
  for (const name of Object.keys({...before, ...after})) {
    if (before?.[name] !== after?.[name]) node.style.setProperty(name, after?.[name] ?? '');
  }
}
