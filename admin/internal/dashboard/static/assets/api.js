import {setClock} from './format.js';
import {queryString} from './routes.js';

// path`jobs/${name}` escapes each name. A browser would swallow "." and "..", so the API takes those with two more dots.
export function path(parts, ...names) {
  return String.raw({raw: parts}, ...names.map(name => /^\.+$/.test(name) ? `${name}..` : encodeURIComponent(name)));
}

// parseJSON keeps the digits of numbers that JavaScript would round, so that editing parameters cannot change an ID in them.
export function parseJSON(text) {
  if (!/[\d.]{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, function (key, value, context) {
    const progress = (key === 'done' || key === 'total') && 'state' in this; // for arithmetic, not for showing back
    return typeof value === 'number' && context && context.source !== String(value) && !progress ? JSON.rawJSON(context.source) : value;
  });
}

// send throws an Error whose status is the HTTP status, or undefined if nothing answered.
export async function send(method, route, body) {
  let response, text;
  try {
    response = await fetch(`api/v1/${route}`, {
      method,
      headers: body ? {'Content-Type': 'application/json'} : {},
      body: body && JSON.stringify(body),
      cache: 'no-store',
      signal: AbortSignal.timeout(30_000),
    });
    text = await response.text();
  } catch {
    throw new Error('The scheduler does not answer. Check that it is running and that you are online.');
  }
  setClock(response.headers.get('Date'));
  const answer = text && /json/.test(response.headers.get('Content-Type')) ? parseJSON(text) : undefined;
  if (response.ok && (answer || !text)) return answer;
  const message = answer?.detail ?? `The server answered ${response.status}, and not as the scheduler would.`;
  throw Object.assign(new Error(message), {status: response.status});
}

export const get = (route, query) => send('GET', route + queryString(query));
