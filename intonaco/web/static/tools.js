// What each tool does with a press, a drag and a release, whichever device they come from.

import { clamp, toImagePoint } from "./camera.js";
import { editMarks } from "./history.js";
import { LAYERS, TASK_LAYERS, TOOLS, isLayerShown } from "./layers.js";
import { findMark } from "./marks.js";
import { selectRegion } from "./region.js";
import { readColor } from "./renderer.js";
import { decideMarks } from "./review_panel.js";
import { catchErrors, state, update } from "./state.js";

export const MAX_TOOL_SIZE = 200;
const HIT_RADIUS = 6; // In screen pixels.

/** Return the width of the tool's stroke in image pixels. */
export const getStrokeWidth = (tool = state.tool) =>
  clamp(Math.round(state.sizes[tool] / state.camera.scale), 1, 10_000);
export const selectLayer = (layer) => update({ layer, tool: LAYERS[layer].tools[0], picker: null, showsMarks: true });

/** If the current layer lacks `tool`, switch to the first layer that has it. */
export function selectTool(tool) {
  const layer = [state.layer, ...TASK_LAYERS[state.task]].find((name) => LAYERS[name].tools?.includes(tool));
  if (layer || tool === "select") update({ tool, layer: layer ?? state.layer, picker: null });
}

export function setToolSize(size) {
  if (state.tool in state.sizes) update({ sizes: { ...state.sizes, [state.tool]: clamp(size, 1, MAX_TOOL_SIZE) } });
}

const getRoundedPoint = (position) => toImagePoint(position).map((value) => Math.round(value * 10) / 10);

/** Start a mark at the screen point `position`. Return false if `tool` draws none. */
export function startDraft(position, tool = state.tool) {
  const shape = TOOLS[tool]?.shape;
  if (!shape) return false;
  const color = state.layer === "colors" ? state.color : null;
  const width = shape === "stroke" ? getStrokeWidth(tool) : 1;
  const draft = {
    layer: state.layer,
    shape,
    width,
    color,
    erase: tool === "eraser",
    points: [getRoundedPoint(position)],
  };
  update({ draft, showsMarks: true });
  return true;
}

export function extendDraft(positions) {
  if (!state.draft) return;
  const added = positions.map(getRoundedPoint);
  const [start, end] = [state.draft.points[0], added.at(-1)];
  const shapes = { line: [start, end], rectangle: [start, [end[0], start[1]], end, [start[0], end[1]]] };
  const points = (!state.draft.erase && shapes[state.tool]) || [...state.draft.points, ...added];
  update({ draft: { ...state.draft, points } });
}

export function finishDraft() {
  const { draft } = state;
  update({ draft: null });
  if (draft && (draft.shape === "stroke" || draft.points.length > 2)) editMarks([draft]);
}

/** Apply a tool that draws nothing. */
export const clickCanvas = catchErrors(async (position) => {
  if (state.tool === "eyedropper") return update({ color: readColor(position) ?? state.color, tool: "brush" });
  const [point, radius] = [toImagePoint(position), HIT_RADIUS / state.camera.scale];
  const isRemovable = (mark) => mark.source === "suggested" || mark.shape === "point";
  const isShown = (mark) => isLayerShown(mark.layer, state.task) || mark.value === state.picker?.reference?.value;
  const isClickable = (mark) =>
    state.picker ? mark.layer === state.picker.name : isRemovable(mark) || mark.layer === "review";
  const mark = state.showsMarks && findMark(state.marks.filter(isShown).filter(isClickable), point, radius);
  if (mark) return isRemovable(mark) ? editMarks([], [mark]) : decideMarks([mark], true);
  const isInside = point[0] >= 0 && point[1] >= 0 && point[0] < state.project.width && point[1] < state.project.height;
  if (state.picker) return isInside && state.picker.onPick(point);
  await selectRegion(point, radius);
});
