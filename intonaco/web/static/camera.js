// Maps between screen pixels, relative to the canvas, and image pixels.

import { state, update } from "./state.js";

const MAX_SCALE = 64;
const FIT_MARGIN = 0.96;

export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
export const getFrameCenter = () => [state.frame.width / 2, state.frame.height / 2];

export function toImagePoint([x, y]) {
  const { camera, frame } = state;
  return [camera.x + (x - frame.width / 2) / camera.scale, camera.y + (y - frame.height / 2) / camera.scale];
}

export function toScreenPoint([x, y]) {
  const { camera, frame } = state;
  return [(x - camera.x) * camera.scale + frame.width / 2, (y - camera.y) * camera.scale + frame.height / 2];
}

export function getFitScale() {
  const { frame, project } = state;
  return Math.min(MAX_SCALE, FIT_MARGIN * Math.min(frame.width / project.width, frame.height / project.height));
}

function setCamera(x, y, scale) {
  update({ camera: { x: clamp(x, 0, state.project.width), y: clamp(y, 0, state.project.height), scale } });
}

export const fitImage = () => setCamera(state.project.width / 2, state.project.height / 2, getFitScale());

export function panCamera(dx, dy) {
  const { x, y, scale } = state.camera;
  setCamera(x - dx / scale, y - dy / scale, scale);
}

/** Zoom by `factor`, and keep the image point under the screen point `anchor` in place. */
export function zoomCamera(factor, anchor = getFrameCenter()) {
  const scale = clamp(state.camera.scale * factor, Math.min(1, getFitScale() / 2), MAX_SCALE);
  const [x, y] = toImagePoint(anchor);
  const [centerX, centerY] = getFrameCenter();
  setCamera(x - (anchor[0] - centerX) / scale, y - (anchor[1] - centerY) / scale, scale);
}

export const showActualSize = () => zoomCamera(1 / state.camera.scale);

/** Center the box [top, left, bottom, right], with some of its surroundings. */
export function showBox([top, left, bottom, right]) {
  const scale = 0.5 * Math.min(state.frame.width / (right - left), state.frame.height / (bottom - top));
  setCamera((left + right) / 2, (top + bottom) / 2, clamp(scale, getFitScale(), 8));
}

/** An image that was shown whole stays whole. */
export function resizeFrame(width, height) {
  const wasFitted = state.project && state.camera.scale === getFitScale();
  update({ frame: { width, height } });
  if (wasFitted) fitImage();
}

/** Make `context` draw in image pixels. */
export function applyCamera(context) {
  const [x, y] = toScreenPoint([0, 0]);
  const scale = state.camera.scale * devicePixelRatio;
  context.setTransform(scale, 0, 0, scale, x * devicePixelRatio, y * devicePixelRatio);
}
