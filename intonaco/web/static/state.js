// The editor's state. Modules change it with `update`, and react to it with `watch`.

export const state = {
  task: "restore",
  catalog: null,
  project: null, // {id, epoch, name, width, height, format, tileSize, steps}
  isBrowsing: false, // The list of projects covers the canvas.
  // The undo history, and what follows from it.
  entries: [],
  cursor: 0,
  settings: {},
  marks: [],
  head: 0,
  isHeadLive: false,
  unsentCount: 0,
  isOffline: false,
  // Tools. Sizes are in screen pixels, so zooming in makes a brush finer.
  layer: "mask",
  tool: "brush",
  sizes: { brush: 24, pen: 3, line: 3, eraser: 24 },
  color: "#b5452c",
  draft: null, // The mark that is being drawn.
  pointer: null, // The position over the canvas, in screen pixels.
  // The viewport.
  frame: { width: 1, height: 1 },
  camera: { x: 0, y: 0, scale: 1 }, // The image point at the center, and screen pixels for each image pixel.
  view: "result",
  baseline: "original",
  divider: null, // A fraction of the width, while comparing.
  isShowingBefore: false,
  showsMarks: true,
  region: null,
  picker: null, // While set, a click places a pin.
  reviewedId: null, // The uncertain detection that is being reviewed.
  survey: null,
  // Work in progress.
  jobs: [],
  activity: null, // {text, progress} of an upload or a download.
  message: null, // {text, isError}
};

const watchers = [];

export function update(changes) {
  Object.assign(state, changes);
  for (const watcher of watchers) watcher();
}

/** Call `callback` now, and whenever an item of the array from `select` changes. */
export function watch(select, callback) {
  let previous;
  const runWatcher = () => {
    const values = select();
    if (previous && values.every((value, index) => Object.is(value, previous[index]))) return;
    previous = values;
    callback(...values);
  };
  watchers.push(runWatcher);
  runWatcher();
}

export const getStep = (number) => state.project?.steps[number - 1];
export const getRunningJob = () => state.jobs.find((job) => job.phase === "running");
export const showMessage = (text) => update({ message: { text, isError: false } });
export const showError = (error) => update({ message: { text: error.message, isError: true } });

/** Return the steps that lead to `number`, newest first. */
export function listLineage(number) {
  const steps = [];
  for (let step = getStep(number); step; step = getStep(step.parent)) steps.push(step);
  return steps;
}

/** Return a listener that shows the errors of `action` in the status line. */
export function catchErrors(action) {
  return async (...parameters) => {
    try {
      return await action(...parameters);
    } catch (error) {
      showError(error);
    }
  };
}
