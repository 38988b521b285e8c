// Requests to the editor's server.

const ROOT = new URL("..", import.meta.url);
const HEADERS = { "X-Intonaco": "1" };
const HUB_ORIGIN = "https://huggingface.co";
export const RETRY_DELAY_MS = 1000;

export class NetworkError extends Error {
  message = "The server cannot be reached.";
}

export const getUrl = (path) => new URL(path, ROOT).href;
export const encodePath = (path) => path.split("/").map(encodeURIComponent).join("/");
export const getProjectPath = (id) => `projects/${encodeURIComponent(id)}`;
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
// `crypto.randomUUID` needs HTTPS, which a page on a local network lacks.
export const createId = () => [...crypto.getRandomValues(new Uint32Array(3))].map((n) => n.toString(36)).join("");

function parseReply(status, text) {
  if (status === 0 || status > 501) throw new NetworkError();
  if (status < 400) return JSON.parse(text);
  const detail = text.startsWith("{") ? JSON.parse(text).detail : `The server failed with status ${status}.`;
  throw Object.assign(new Error(detail), { status });
}

export async function sendRequest(method, path, body, options = {}) {
  const headers = { ...HEADERS, "Content-Type": "application/json", ...options.headers };
  const [status, text] = await fetch(getUrl(path), { ...options, method, headers, body: JSON.stringify(body) })
    .then(async (response) => [response.status, await response.text()])
    .catch(() => [0, ""]);
  return parseReply(status, text);
}

/** Upload `files` to one directory on the server, and return its id. `fetch` cannot report the progress. */
export async function uploadFiles(files, onProgress) {
  const id = createId();
  const totalBytes = files.reduce((sum, file) => sum + file.size, 0);
  let sentBytes = 0;
  for (const file of files) {
    const request = new XMLHttpRequest();
    request.open("PUT", getUrl(`uploads/${id}/${encodeURIComponent(file.name)}`));
    for (const header of Object.entries(HEADERS)) request.setRequestHeader(...header);
    request.upload.onprogress = (event) => onProgress((sentBytes + event.loaded) / totalBytes);
    await new Promise((resolve) => {
      request.onloadend = resolve;
      request.send(file);
    });
    parseReply(request.status, request.responseText);
    sentBytes += file.size;
  }
  return id;
}

/** Inside a Space's frame, the Hub's page supplies the headers that identify the visitor's GPU quota. */
export async function getQuotaHeaders() {
  if (!window.supports_zerogpu_headers) return {};
  const { port1, port2 } = new MessageChannel();
  window.parent.postMessage("zerogpu-headers", HUB_ORIGIN, [port2]);
  return new Promise((resolve) => (port1.onmessage = (event) => resolve(event.data)));
}
