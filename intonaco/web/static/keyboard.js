// Keyboard shortcuts, and drawing with the arrow keys at the center of the canvas.

import { fitImage, getFrameCenter, panCamera, showActualSize, zoomCamera } from "./camera.js";
import { redoEdit, undoEdit } from "./history.js";
import { TOOLS } from "./layers.js";
import { stopPicking } from "./picker.js";
import { stepCandidate } from "./region.js";
import { state, update } from "./state.js";
import { clickCanvas, extendDraft, finishDraft, selectTool, setToolSize, startDraft } from "./tools.js";

const ARROWS = { arrowleft: [1, 0], arrowright: [-1, 0], arrowup: [0, 1], arrowdown: [0, -1] };
const PAN_DISTANCE = 20;
const BEFORE_KEY = "o";
let holdsSpace = false;

export const isSpaceHeld = () => holdsSpace;
export const toggleDivider = () => update({ divider: state.divider === null && state.head ? 0.5 : null });

const SHORTCUTS = {
  "[": () => setToolSize(Math.floor(state.sizes[state.tool] / 1.25)),
  "]": () => setToolSize(Math.ceil(state.sizes[state.tool] * 1.25)),
  "+": () => zoomCamera(1.5),
  "=": () => zoomCamera(1.5),
  "-": () => zoomCamera(1 / 1.5),
  0: fitImage,
  1: showActualSize,
  c: toggleDivider,
  h: () => update({ showsMarks: !state.showsMarks }),
  ",": () => stepCandidate(-1),
  ".": () => stepCandidate(1),
  escape: () => (state.picker ? stopPicking() : update({ draft: null, region: null, reviewedId: null })),
  [BEFORE_KEY]: () => update({ isShowingBefore: true }),
  ...Object.fromEntries(Object.entries(TOOLS).map(([tool, { key }]) => [key, () => selectTool(tool)])),
};

function findCanvasAction(event, key) {
  if (key === "enter")
    return () => (state.draft ? finishDraft() : startDraft(getFrameCenter()) || clickCanvas(getFrameCenter()));
  if (!(key in ARROWS)) return undefined;
  return () => {
    panCamera(...ARROWS[key].map((sign) => sign * (event.shiftKey ? 1 : PAN_DISTANCE)));
    extendDraft([getFrameCenter()]);
  };
}

/** `runTask` starts the main job of the current tab. */
export function connectKeyboard(canvas, runTask) {
  const findAction = (event, target) => {
    const key = event.key.toLowerCase();
    if (event.metaKey || (event.ctrlKey && !event.altKey)) {
      // Ctrl with Alt is AltGr, which types brackets.
      return { z: event.shiftKey ? redoEdit : undoEdit, y: redoEdit, enter: runTask }[key];
    }
    if (key === " " && (target === canvas || state.pointer)) return () => (holdsSpace = true);
    return (target === canvas && findCanvasAction(event, key)) || SHORTCUTS[key];
  };

  document.addEventListener("keydown", (event) => {
    const [target] = event.composedPath();
    const isTyping = target.matches?.("textarea, input:is([type=text], [type=number])");
    const action =
      state.project && !state.isBrowsing && canvas.checkVisibility() && !isTyping && findAction(event, target);
    if (!action) return;
    event.preventDefault();
    action();
  });
  document.addEventListener("keyup", ({ key }) => {
    if (key === " ") holdsSpace = false;
    if (key?.toLowerCase() === BEFORE_KEY) update({ isShowingBefore: false });
  });
  window.addEventListener("blur", () => {
    holdsSpace = false;
    update({ isShowingBefore: false });
  });
}
