// Draws vector marks, and finds the one under a point.

import { applyCamera } from "./camera.js";
import { LAYERS, SUGGESTION_COLOR } from "./layers.js";
import { state } from "./state.js";

const paths = new WeakMap();
const hitContext = new OffscreenCanvas(1, 1).getContext("2d");

export function createPath(points, isClosed) {
  const path = new Path2D();
  path.moveTo(...points[0]);
  for (const point of points) path.lineTo(point[0] + 1e-3, point[1]); // A segment of no length would have no caps.
  if (isClosed) path.closePath();
  return path;
}

export function getPath(mark) {
  if (!paths.has(mark)) paths.set(mark, createPath(mark.points, mark.shape === "polygon"));
  return paths.get(mark);
}

export function drawMark(context, mark) {
  const color = mark.source === "suggested" ? SUGGESTION_COLOR : (mark.color ?? LAYERS[mark.layer].color ?? "#000");
  applyCamera(context);
  context.globalCompositeOperation = mark.erase ? "destination-out" : "source-over";
  context.strokeStyle = context.fillStyle = color;
  context.lineCap = context.lineJoin = "round";
  context.lineWidth = mark.erase ? mark.width : Math.max(mark.width, 1.5 / state.camera.scale);
  if (mark.shape === "polygon") context.fill(getPath(mark), "evenodd");
  // A detected outline runs through the centers of its border pixels.
  if (mark.shape === "stroke" || mark.source === "detected") context.stroke(getPath(mark));
  context.globalCompositeOperation = "source-over";
}

/** Return a copy of a raster tile in `color`. */
export function tintTile(bitmap, color) {
  const context = new OffscreenCanvas(bitmap.width, bitmap.height).getContext("2d");
  context.drawImage(bitmap, 0, 0);
  context.globalCompositeOperation = "source-in";
  context.fillStyle = color;
  context.fillRect(0, 0, bitmap.width, bitmap.height);
  return context.canvas.transferToImageBitmap();
}

/** Return the topmost of `marks` within `radius` of the image point. */
export function findMark(marks, [x, y], radius) {
  return marks.findLast((mark) => {
    if (mark.shape === "point") return Math.hypot(mark.points[0][0] - x, mark.points[0][1] - y) <= 2 * radius;
    hitContext.lineJoin = "round";
    hitContext.lineWidth = mark.width + 2 * radius;
    const path = getPath(mark);
    return hitContext.isPointInStroke(path, x, y) || (mark.shape === "polygon" && hitContext.isPointInPath(path, x, y));
  });
}
