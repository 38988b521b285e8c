// Opens, lists and deletes projects, and moves files in and out of the open one.

import { encodePath, getProjectPath, getUrl, sendRequest, uploadFiles } from "./api.js";
import { fitImage } from "./camera.js";
import { editMarks, flushOperations, receiveState } from "./history.js";
import { followJob } from "./jobs.js";
import { stopPicking } from "./picker.js";
import { showError, state, update } from "./state.js";
import { readStored, writeStored } from "./storage.js";

const MAX_KNOWN_PROJECT_COUNT = 200;
let openCount = 0;

/** Show `text` in the status line while `action(onProgress)` runs. */
async function showActivity(text, action) {
  const onProgress = (progress) => update({ activity: { text, progress: progress < 1 ? progress : null } });
  update({ activity: { text, progress: null }, message: null });
  try {
    return await action(onProgress);
  } finally {
    update({ activity: null });
  }
}

/** Tell the server that it may free the open project's memory. */
export function releaseProject() {
  if (!state.project) return;
  sendRequest("POST", `${getProjectPath(state.project.id)}/close`, undefined, { keepalive: true }).catch(() => {});
}

async function showProject(text, requestState) {
  const openIndex = ++openCount;
  const reply = await showActivity(text, requestState);
  const known = readStored("projects", []).filter((id) => id !== reply.id);
  writeStored("projects", [reply.id, ...known].slice(0, MAX_KNOWN_PROJECT_COUNT));
  if (openIndex !== openCount) return; // Another project was requested meanwhile.
  if (state.project?.id === reply.id) return update({ isBrowsing: false });
  releaseProject();
  stopPicking();
  writeStored("open", reply.id, "sessionStorage");
  await receiveState(reply, { isBrowsing: false, jobs: [], region: null, view: "result", divider: null, draft: null });
  fitImage();
  for (const job of reply.jobs) followJob(job).catch(showError);
}

export const openProject = (id) => showProject("Opening…", () => sendRequest("GET", getProjectPath(id)));
export const openExample = (name) => showProject("Opening…", () => sendRequest("POST", `examples/${encodePath(name)}`));
export const openFiles = (files) =>
  showProject("Opening…", async (onProgress) => sendRequest("POST", `uploads/${await uploadFiles(files, onProgress)}`));

/** Reopen this window's project after a reload. */
export async function resumeProject() {
  const id = readStored("open", null, "sessionStorage");
  const camera = readStored(`camera.${id}`, null, "sessionStorage");
  if (!id) return;
  await openProject(id);
  if (camera) update({ camera });
}

export const listProjects = () => sendRequest("POST", "projects", readStored("projects", []));

export async function deleteProject(id) {
  await sendRequest("DELETE", getProjectPath(id));
  if (state.project?.id !== id) return;
  writeStored("open", null, "sessionStorage");
  update({ project: null, entries: [], cursor: 0, marks: [], settings: {}, head: 0, jobs: [], region: null });
}

/** Upload `files`, and return the reply of the project's route at `getRoute(uploadId)`, or null if it was closed. */
async function uploadToProject(files, getRoute) {
  const { id } = state.project;
  const reply = await showActivity("Loading…", async (onProgress) =>
    sendRequest("POST", `${getProjectPath(id)}/${getRoute(await uploadFiles(files, onProgress))}`),
  );
  return state.project?.id === id ? reply : null;
}

export async function loadLayer(layer, files, invert) {
  editMarks((await uploadToProject(files, (upload) => `layers/${layer}/${upload}?invert=${invert}`)) ?? []);
}

/** Store an image in the project, and return {name, size} of the asset. */
export const addAsset = (file) => uploadToProject([file], (upload) => `assets/${upload}`);

export async function downloadFile(kind) {
  const projectPath = getProjectPath(state.project.id);
  const route = `${projectPath}/steps/${state.head}/downloads/${kind}`;
  const paths = await showActivity("Preparing the download…", async () => {
    await flushOperations();
    return sendRequest("POST", route);
  });
  for (const path of paths) {
    const href = getUrl(`${projectPath}/downloads/${encodePath(path)}`);
    Object.assign(document.createElement("a"), { href, download: "" }).click();
  }
}
