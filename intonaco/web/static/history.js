// The undo history. An edit applies at once, and stays in a stored outbox until the server has saved it.

import { NetworkError, RETRY_DELAY_MS, createId, getProjectPath, sendRequest, sleep } from "./api.js";
import { showError, state, update } from "./state.js";
import { readStored, writeStored } from "./storage.js";

const outboxes = new Map(); // By project id: {operations, sending}.
let savedVersion = { epoch: null, revision: 0 }; // Of the server's journal, as far as this window has seen it.
export const editEvents = new EventTarget();

function getOutbox(id) {
  if (!outboxes.has(id)) outboxes.set(id, { operations: readStored(`outbox.${id}`, []), sending: null });
  return outboxes.get(id);
}

/** The same rules as `Journal.apply_operations` on the server. */
function applyOperation({ entries, cursor, settings }, operation) {
  const findCursor = (id) => entries.findIndex((entry) => entry.id === id) + 1;
  if (operation.append) {
    entries = [...entries.slice(0, cursor), operation.append];
    cursor = entries.length;
  }
  if (operation.cursor === "" || findCursor(operation.cursor)) cursor = findCursor(operation.cursor);
  return { entries, cursor, settings: operation.settings ? { ...settings, ...operation.settings } : settings };
}

function deriveState({ entries, cursor, settings }) {
  const applied = entries.slice(0, cursor);
  const marks = new Map();
  for (const entry of applied) {
    for (const id of entry.remove) marks.delete(id);
    for (const mark of entry.add) marks.set(mark.id, mark);
  }
  const isDetection = (mark) => mark.source === "detected" && mark.shape === "raster";
  const headEntry = applied.findLast((entry) => entry.step !== null);
  return {
    entries,
    cursor,
    settings,
    marks: [...marks.values()].sort((first, second) => isDetection(second) - isDetection(first)),
    head: headEntry?.step ?? 0,
    isHeadLive: headEntry?.live ?? false,
  };
}

/** Show a state from the server, with the edits that it does not have yet. */
export function receiveState({ entries, cursor, settings, revision, batch_ends, jobs, ...project }, changes = {}) {
  if (project.epoch === savedVersion.epoch && revision < savedVersion.revision) return refreshState();
  savedVersion = { epoch: project.epoch, revision };
  const { operations } = getOutbox(project.id);
  const unapplied = operations.slice(operations.findLastIndex(({ id }) => batch_ends.includes(id)) + 1);
  const journal = unapplied.reduce(applyOperation, { entries, cursor, settings });
  update({ project, ...deriveState(journal), unsentCount: operations.length, ...changes });
  flushOperations();
}

export async function refreshState() {
  const { id } = state.project;
  const reply = await sendRequest("GET", getProjectPath(id));
  if (state.project?.id === id) await receiveState(reply);
}

async function sendOperations(id, { operations }) {
  while (operations.length) {
    const count = operations.length;
    let reply = null;
    try {
      reply = await sendRequest("POST", `${getProjectPath(id)}/operations`, operations);
    } catch (error) {
      const isRefused = error.status === 404 || error.status === 422 || error.status === 413;
      if (!(error instanceof NetworkError)) showError(error);
      if (!isRefused) {
        update({ isOffline: true });
        await sleep(RETRY_DELAY_MS);
        continue;
      }
    }
    operations.splice(0, count);
    writeStored(`outbox.${id}`, operations.length ? operations : null);
    if (state.project?.id !== id) continue;
    const isInSync = reply?.epoch === savedVersion.epoch && reply.revision <= savedVersion.revision + 1;
    if (reply) savedVersion = isInSync && reply.revision < savedVersion.revision ? savedVersion : reply;
    update({ unsentCount: operations.length, isOffline: false });
    if (!isInSync) refreshState().catch(showError);
  }
}

/** Resolve once the server has every edit of the open project. */
export function flushOperations() {
  const { id } = state.project;
  const outbox = getOutbox(id);
  if (outbox.operations.length) outbox.sending ??= sendOperations(id, outbox).finally(() => (outbox.sending = null));
  return outbox.sending;
}

function commitOperation(operation) {
  if (!state.project) return;
  const { operations } = getOutbox(state.project.id);
  operations.push({ ...operation, id: createId() });
  writeStored(`outbox.${state.project.id}`, operations);
  const journal = applyOperation(state, operation);
  update({ ...(operation.settings ? journal : deriveState(journal)), unsentCount: operations.length });
  flushOperations();
}

/** Add and remove marks as one undoable edit. */
export function editMarks(added, removed = []) {
  if (!added.length && !removed.length) return;
  const add = added.map((mark) => ({ source: "drawn", ...mark, id: createId() }));
  commitOperation({ append: { id: createId(), add, remove: removed.map((mark) => mark.id), step: null } });
  editEvents.dispatchEvent(new Event("edit"));
}

export const goToStep = (step) => commitOperation({ append: { id: createId(), add: [], remove: [], step } });
export const saveSettings = (settings) => commitOperation({ settings });

function moveCursor(cursor) {
  update({ message: null });
  commitOperation({ cursor: state.entries[cursor - 1]?.id ?? "" });
}

// A live result is undone and redone together with the stroke that caused it.
export function undoEdit() {
  const { entries, cursor } = state;
  if (cursor) moveCursor(cursor - (entries[cursor - 1].live && entries[cursor - 2]?.step === null ? 2 : 1));
}

export function redoEdit() {
  const { entries, cursor } = state;
  if (cursor < entries.length)
    moveCursor(cursor + (entries[cursor + 1]?.live && entries[cursor].step === null ? 2 : 1));
}
