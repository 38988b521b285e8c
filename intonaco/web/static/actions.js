// Builds the job requests of the tabs from the settings.

import { editEvents } from "./history.js";
import { runJob } from "./jobs.js";
import { selectRegion } from "./region.js";
import { OWN_STYLE, getSetting, pickSettings } from "./settings.js";
import { catchErrors, getRunningJob, showError, state, update, watch } from "./state.js";

const MORE_CANDIDATE_COUNT = 3;
const ATTRIBUTION_KEYS = ["operator", "site", "object_id"];

export const hasMask = () => state.marks.some((mark) => mark.layer === "mask" && !mark.erase);

function buildFillRequest(task) {
  const seed = getSetting("seed") === "" ? Math.floor(Math.random() * 1e6) : getSetting("seed");
  const [preset, candidates] = [getSetting(`${task}.preset`), getSetting(`${task}.candidates`)];
  const request = {
    action: task,
    options: { ...pickSettings("grow", "repeats", ...ATTRIBUTION_KEYS), preset, candidates, seed },
    files: {},
  };
  if (state.catalog.hasInpainter) {
    Object.assign(request.options, { preset: "default", prompt: getSetting("prompt") });
    return request;
  }
  if (task === "rebuild") request.options.perspective = getSetting("perspective") ? "auto" : "flat";
  const style = task === "rebuild" && getSetting("style");
  if (task === "rebuild") Object.assign(request.options, pickSettings("style_strength", "style_scale"));
  if (style === OWN_STYLE) request.files.style_image = getSetting("styleImage");
  else if (style) request.options.style = style;
  return request;
}

export const fillMask = catchErrors((task) =>
  runJob(buildFillRequest(task), () => {
    update({ view: "result" });
    selectRegion().catch(showError);
  }),
);

/** Fill the selected region again, with new seeds and the current tab's settings. */
export const generateMore = catchErrors(() => {
  const request = buildFillRequest(state.task);
  request.options.candidates = Math.min(request.options.candidates, MORE_CANDIDATE_COUNT);
  return runJob({ ...request, point: state.region.point });
});

export const cleanImage = catchErrors(() =>
  runJob({ action: "clean", options: pickSettings("strength", ...ATTRIBUTION_KEYS) }),
);
export const enhanceImage = catchErrors(() => {
  const options = pickSettings("illumination", "false_color", "amount", ...ATTRIBUTION_KEYS);
  options.veil = getSetting("veil") || null;
  return runJob({ action: "enhance", options, color_source: getSetting("colorSource") });
});
const surveyDamage = catchErrors(() => {
  const files = getSetting("earlier") ? { earlier: getSetting("earlier") } : {};
  const distance = getSetting("distance") && `${getSetting("distance")}${getSetting("unit")}`;
  return runJob({ action: "survey", options: pickSettings(...ATTRIBUTION_KEYS), files, distance });
});
export const suggestLines = catchErrors(() => runJob({ action: "suggest" }, () => update({ showsMarks: true })));
export const detectDamage = catchErrors((action) =>
  runJob({ action, ...pickSettings("sensitivity") }, () => update({ showsMarks: true })),
);

const MAIN_ACTIONS = {
  restore: () => fillMask("restore"),
  rebuild: () => fillMask("rebuild"),
  clean: cleanImage,
  survey: surveyDamage,
};
export const runMainAction = () => MAIN_ACTIONS[state.task]();

/** In live mode, rebuild after each edit. Edits during a job are covered by one more job after it. */
export function connectLiveMode() {
  let isStale = false;
  const isLive = () => state.task === "rebuild" && getSetting("live") && hasMask();
  const rebuildIfStale = catchErrors(() => {
    if (!isStale || getRunningJob()) return;
    isStale = false;
    if (!isLive()) return;
    const request = buildFillRequest("rebuild");
    return runJob({ ...request, options: { ...request.options, candidates: 1 }, live: true });
  });
  editEvents.addEventListener("edit", () => {
    isStale = isLive();
    rebuildIfStale();
  });
  watch(
    () => [Boolean(getRunningJob())],
    () => queueMicrotask(rebuildIfStale),
  );
}

/** Call this after a change of a setting that affects a live result. */
export const refreshLiveResult = () => editEvents.dispatchEvent(new Event("edit"));
