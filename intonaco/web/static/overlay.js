// Draws what is shown above the marks: outlines, pins, and the numbers of surveyed regions.

import { applyCamera, toScreenPoint } from "./camera.js";
import { isLayerShown } from "./layers.js";
import { createPath, getPath } from "./marks.js";
import { state } from "./state.js";

const PIN_LABELS = {
  repeats: () => "Source",
  styles: (mark) => mark.value.replaceAll("-", " "),
  corners: (mark, index) => `Corner ${index + 1}`,
  scale: (mark, index) => "AB"[index],
};
const LABEL_HEIGHT = 18;

/** A light line on a dark one shows on any image. */
function strokeOutline(context, path, color = "#fff", dash = [5, 4], lineWidth = 1.5) {
  const { scale } = state.camera;
  applyCamera(context);
  for (const [style, width, pattern] of [
    ["#000a", lineWidth + 1, []],
    [color, lineWidth, dash],
  ]) {
    Object.assign(context, { strokeStyle: style, lineWidth: width / scale, lineJoin: "round" });
    context.setLineDash(pattern.map((length) => length / scale));
    context.stroke(path);
  }
}

/** Return brackets at the corners of a box, which leave the edge of the fill visible. */
function createBracketPath([top, left, bottom, right]) {
  const [margin, length] = [6 / state.camera.scale, 12 / state.camera.scale];
  const path = new Path2D();
  for (const [x, dx] of [
    [left - margin, length],
    [right + margin, -length],
  ]) {
    for (const [y, dy] of [
      [top - margin, length],
      [bottom + margin, -length],
    ]) {
      path.addPath(
        createPath([
          [x + dx, y],
          [x, y],
          [x, y + dy],
        ]),
      );
    }
  }
  return path;
}

/** Draw a dot at the image point, with `text` beside it. It is skipped if it would cover one of `takenBoxes`. */
function drawPin(context, point, text, takenBoxes = []) {
  const [x, y] = toScreenPoint(point);
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  Object.assign(context, { font: "600 12px system-ui, sans-serif", textBaseline: "middle", lineWidth: 1.5 });
  const [left, top, width] = [x + 5, y - LABEL_HEIGHT - 2, context.measureText(text).width + 10];
  const overlaps = (box) =>
    Math.abs(box.top - top) < LABEL_HEIGHT + 4 && box.left < left + width + 4 && left < box.left + box.width + 4;
  if (takenBoxes.some(overlaps)) return;
  takenBoxes.push({ left, top, width });
  context.setLineDash([]);
  context.beginPath();
  context.arc(x, y, 3, 0, 2 * Math.PI);
  Object.assign(context, { fillStyle: "#000c", strokeStyle: "#fff" }).stroke();
  context.roundRect(left, top, width, LABEL_HEIGHT, 4);
  context.fill();
  Object.assign(context, { fillStyle: "#fff" }).fillText(text, left + 5, top + LABEL_HEIGHT / 2 + 1);
}

function drawPins(context) {
  for (const [layer, getLabel] of Object.entries(PIN_LABELS)) {
    const marks = isLayerShown(layer, state.task) ? state.marks.filter((mark) => mark.layer === layer) : [];
    if (["corners", "scale"].includes(layer) && marks.length > 1) {
      strokeOutline(
        context,
        createPath(
          marks.map((mark) => mark.points[0]),
          marks.length === 4,
        ),
        "#fff",
        [],
      );
    }
    marks.forEach((mark, index) => drawPin(context, mark.points[0], getLabel(mark, index)));
  }
  if (!state.picker?.reference) return;
  const pairs = state.marks.filter((mark) => mark.layer === "pairs" && mark.value === state.picker.reference.value);
  [...pairs, state.picker].forEach(({ points: [point] }, index) => point && drawPin(context, point, index + 1));
}

export function drawOverlay(context) {
  const { region, draft, survey, task } = state;
  if (draft?.shape === "polygon") strokeOutline(context, createPath(draft.points, true));
  if (!state.showsMarks) return;
  if (region && ["restore", "rebuild"].includes(task))
    strokeOutline(context, createBracketPath(region.box), "#fff", []);
  const uncertainPath = new Path2D();
  for (const mark of isLayerShown("review", task) ? state.marks : [])
    if (mark.layer === "review") uncertainPath.addPath(getPath(mark));
  strokeOutline(context, uncertainPath, "#fff", [3, 3], 1);
  const reviewed = isLayerShown("review", task) && state.marks.find((mark) => mark.id === state.reviewedId);
  if (reviewed) strokeOutline(context, getPath(reviewed), "#3ce0ff", [], 2);
  const takenBoxes = [];
  for (const { centroid, cells } of task === "survey" ? (survey?.regions ?? []) : [])
    drawPin(context, centroid, cells[0], takenBoxes);
  drawPins(context);
}
