// Starts jobs, and follows them to their end. A job belongs to its project, and goes on if another is opened.

import { NetworkError, RETRY_DELAY_MS, getProjectPath, getQuotaHeaders, sendRequest, sleep } from "./api.js";
import { flushOperations, receiveState, refreshState } from "./history.js";
import { getRunningJob, state, update } from "./state.js";

const ACTIVE_PHASES = ["running", "saving"];

function showJob(job) {
  const others = state.jobs.filter((other) => other.id !== job.id);
  return ACTIVE_PHASES.includes(job.phase) ? [...others, job] : others;
}

/** Poll `job` until it ends. `onResult` is called as soon as its result is shown. */
export async function followJob(job, onResult = () => {}) {
  const { id } = state.project;
  const isOpen = () => state.project?.id === id;
  update({ jobs: showJob(job) });
  while (ACTIVE_PHASES.includes(job.phase) && isOpen()) {
    const previousPhase = job.phase;
    let reply;
    try {
      reply = await sendRequest("GET", `${getProjectPath(id)}/jobs/${job.id}?phase=${job.phase}`);
    } catch (error) {
      if (error instanceof NetworkError) {
        update({ isOffline: true });
        await sleep(RETRY_DELAY_MS);
        continue;
      }
      reply = { job: { ...job, phase: "failed", message: "The server restarted during the job. Run it again." } };
      if (isOpen()) await refreshState();
    }
    if (!isOpen()) break;
    job = reply.job;
    if (reply.state) await receiveState(reply.state);
    const hasNews = job.phase === "failed" || (previousPhase === "running" && job.phase !== "running");
    const message = hasNews ? { text: job.message, isError: job.phase === "failed" } : state.message;
    update({ jobs: showJob(job), message, isOffline: false });
    if (hasNews && ["saving", "done"].includes(job.phase)) onResult();
  }
}

/** `request` has the fields of `JobRequest` on the server. */
export async function runJob(request, onResult) {
  if (getRunningJob()) return;
  const { id } = state.project;
  const placeholder = { id: null, action: request.action, phase: "running", progress: null };
  update({ jobs: [...state.jobs, placeholder], message: null });
  let job;
  try {
    await flushOperations();
    job = await sendRequest("POST", `${getProjectPath(id)}/jobs`, request, { headers: await getQuotaHeaders() });
  } finally {
    const jobs = state.jobs.filter((other) => other !== placeholder);
    update({ jobs: job && state.project?.id === id ? [...jobs, job] : jobs });
  }
  if (state.project?.id === id) await followJob(job, onResult);
}

export async function cancelJob() {
  const id = getRunningJob()?.id;
  if (id) await sendRequest("DELETE", `${getProjectPath(state.project.id)}/jobs/${id}`);
}
