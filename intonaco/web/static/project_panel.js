// The parts of the sidebar that concern the whole project: its name, the status and the steps.

import { chooseFiles, createButton, createDetails, createHint, createIconButton, createInput } from "./controls.js";
import { h, renderList } from "./dom.js";
import { goToStep } from "./history.js";
import { cancelJob } from "./jobs.js";
import { openFiles } from "./project.js";
import { getRunningJob, getStep, listLineage, state, update } from "./state.js";

const STEP_LABELS = {
  restore: "Fill",
  rebuild: "Rebuild",
  clean: "Cleaning",
  enhance: "Enhancement",
  detect: "Detection",
  select: "Region choice",
};
const JOB_LABELS = {
  restore: "Filling",
  rebuild: "Rebuilding",
  clean: "Cleaning",
  detect: "Finding damage",
  "detect-similar": "Finding damage",
  enhance: "Enhancing",
  survey: "Measuring",
  suggest: "Suggesting lines",
};
const TIME_FORMAT = new Intl.DateTimeFormat("en", { dateStyle: "short", timeStyle: "short" });

function describeSaving() {
  if (state.isOffline) return "Offline: edits are kept in this browser";
  return state.unsentCount || state.jobs.some((job) => job.phase === "saving") ? "Saving…" : "Saved";
}

export function createProjectHeader() {
  const describeImage = ({ width, height, format }) =>
    `${width.toLocaleString("en")} × ${height.toLocaleString("en")} · ${format} · `;
  return h(
    "header",
    { class: "project-header" },
    h(
      "div",
      {},
      h("h2", { textContent: () => state.project?.name ?? "No image is open", title: () => state.project?.name }),
      h(
        "small",
        { hidden: () => !state.project },
        h("span", { textContent: () => (state.project ? describeImage(state.project) : "") }),
        h("span", { class: "saving", textContent: describeSaving, "data-offline": () => state.isOffline }),
      ),
    ),
    createIconButton("open", "Open a file", () => chooseFiles(openFiles, true)),
    createIconButton("projects", "Projects and examples", () => update({ isBrowsing: !state.isBrowsing }), {
      disabled: () => !state.project,
    }),
  );
}

export function createStatus() {
  const getWork = () => {
    const job = getRunningJob();
    return state.activity ?? (job && { text: `${JOB_LABELS[job.action] ?? "Working"}…`, progress: job.progress });
  };
  const getText = () => {
    if (getWork() || state.message?.isError) return (getWork() ?? state.message).text;
    return [state.message?.text, ...(getStep(state.head)?.remarks ?? [])].filter(Boolean).join(" ");
  };
  const getProgressStyle = () => `--progress: ${getWork()?.progress || 0}`;
  return h(
    "div",
    { class: "status", "data-error": () => !getWork() && Boolean(state.message?.isError), hidden: () => !getText() },
    h("p", { role: "status", textContent: getText }),
    createButton("Cancel", cancelJob, { hidden: () => !getRunningJob()?.id }),
    h("div", {
      class: "progress",
      role: "progressbar",
      "aria-label": "Progress",
      hidden: () => !getWork(),
      style: getProgressStyle,
      "data-known": () => Boolean(getWork()?.progress),
    }),
  );
}

function createStepButtons(steps = [], head) {
  const applied = new Set(listLineage(head));
  const createStepButton = (step) => {
    const attributes = {
      "aria-pressed": step.number === head,
      class: step.number && !applied.has(step) ? "undone" : null,
    };
    const label = step.number ? `${step.number}. ${STEP_LABELS[step.task] ?? "Saving…"}` : "Original";
    const button = createButton(label, () => step.number !== head && goToStep(step.number), attributes);
    button.append(h("small", {}, step.created && TIME_FORMAT.format(new Date(step.created))));
    return button;
  };
  return [{ number: 0 }, ...steps].map(createStepButton).reverse();
}

export function createProjectDetails() {
  return [
    createDetails(
      "Steps",
      {},
      renderList(h("div", { class: "list steps" }), () => [state.project?.steps, state.head], createStepButtons),
    ),
    createDetails(
      "Attribution",
      {},
      createInput("site", "Site", { maxlength: 500 }),
      createInput("object_id", "Object", { maxlength: 500 }),
      createInput("operator", "Operator", { maxlength: 500 }),
      createHint("Written into the record and the image's metadata from the next step on."),
    ),
  ];
}
