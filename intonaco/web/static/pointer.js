// Mouse, pen and touch input on the canvas.

import { panCamera, zoomCamera } from "./camera.js";
import { isSpaceHeld } from "./keyboard.js";
import { state, update } from "./state.js";
import { clickCanvas, extendDraft, finishDraft, startDraft } from "./tools.js";

const MAX_CLICK_DISTANCE = 5;
const PEN_ERASER_BUTTON = 32;
const WHEEL_LINE_PIXELS = 33;

export function connectPointer(element) {
  const positions = new Map(); // Of the pointers that are down.
  let gesture = null; // "draw", "click" or "pan".
  let distance = 0;
  let hasSeenPen = false; // After that, a finger only pans, so that a resting hand draws nothing.

  const getPosition = (event) => {
    const { left, top } = element.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };

  const measureTouches = () => {
    const [first, second = first] = positions.values();
    const center = [(first[0] + second[0]) / 2, (first[1] + second[1]) / 2];
    return { center, spread: Math.hypot(first[0] - second[0], first[1] - second[1]) || 1 };
  };

  element.addEventListener("pointerdown", (event) => {
    hasSeenPen ||= event.pointerType === "pen";
    const isPalm = event.pointerType === "touch" && hasSeenPen;
    if (!state.project || (isPalm && gesture === "draw")) return;
    if (event.pointerType === "pen") positions.clear();
    element.setPointerCapture(event.pointerId);
    positions.set(event.pointerId, getPosition(event));
    distance = 0;
    update({ draft: null });
    if (positions.size > 1 || isPalm || isSpaceHeld() || event.button === 1 || event.button === 2) gesture = "pan";
    else
      gesture = startDraft(getPosition(event), event.buttons & PEN_ERASER_BUTTON ? "eraser" : state.tool)
        ? "draw"
        : "click";
  });

  element.addEventListener("pointermove", (event) => {
    update({ pointer: event.pointerType === "touch" ? null : getPosition(event) });
    if (!positions.has(event.pointerId)) return;
    const before = measureTouches();
    positions.set(event.pointerId, getPosition(event));
    if (gesture === "draw")
      return extendDraft([...(event.getCoalescedEvents?.() ?? []).slice(0, -1), event].map(getPosition));
    const after = measureTouches();
    const [dx, dy] = after.center.map((value, axis) => value - before.center[axis]);
    distance += Math.hypot(dx, dy);
    if (distance > MAX_CLICK_DISTANCE) gesture = "pan";
    if (gesture !== "pan") return;
    panCamera(dx, dy);
    if (positions.size > 1) zoomCamera(after.spread / before.spread, after.center);
  });

  const releasePointer = (event) => {
    if (!positions.delete(event.pointerId)) return;
    if (gesture === "draw") finishDraft();
    if (gesture === "click" && event.type === "pointerup") clickCanvas(getPosition(event));
    gesture = positions.size ? "pan" : null;
  };
  element.addEventListener("pointerup", releasePointer);
  element.addEventListener("pointercancel", releasePointer);
  element.addEventListener("pointerleave", () => update({ pointer: null }));
  element.addEventListener("contextmenu", (event) => event.preventDefault());

  const zoomWithWheel = (event) => {
    if (!state.project) return;
    event.preventDefault();
    const rate = event.ctrlKey && Math.abs(event.deltaY) < 50 ? 0.01 : 0.002; // A touchpad's pinch sets ctrlKey.
    zoomCamera(Math.exp(-rate * event.deltaY * (event.deltaMode ? WHEEL_LINE_PIXELS : 1)), getPosition(event));
  };
  element.addEventListener("wheel", zoomWithWheel, { passive: false });
}
