// The canvas area: the canvases, the brush outline, the divider and the legend.

import { clamp, getFrameCenter, resizeFrame } from "./camera.js";
import { h } from "./dom.js";
import { connectPointer } from "./pointer.js";
import { createCanvases } from "./renderer.js";
import { state, update } from "./state.js";
import { getStrokeWidth } from "./tools.js";
import { VIEWS } from "./viewbar.js";

const CANVAS_LABEL = "Image. Arrow keys pan; Enter starts and ends a stroke at the center.";
const getBaselineLabel = () => (state.baseline === "original" ? "Original" : "Previous step");

function createBrushOutline() {
  const getStyle = () => {
    const [x, y] = state.pointer ?? getFrameCenter();
    return `translate: ${x}px ${y}px; --size: ${Math.max(4, getStrokeWidth() * state.camera.scale || 0)}px`;
  };
  return h("div", {
    class: () => (state.pointer ? "outline" : "outline centered"),
    style: getStyle,
    "data-sized": () => state.tool in state.sizes,
  });
}

function createDivider(canvas) {
  const moveDivider = (fraction) => update({ divider: clamp(fraction, 0, 1) });
  const divider = h(
    "div",
    {
      class: "divider",
      role: "slider",
      tabindex: 0,
      "aria-label": "Divider",
      "aria-valuenow": () => Math.round(100 * state.divider),
      hidden: () => state.divider === null || state.isShowingBefore,
      style: () => `left: ${100 * state.divider}%`,
      onpointerdown: (event) => divider.setPointerCapture(event.pointerId),
      onpointermove: (event) => {
        if (divider.hasPointerCapture(event.pointerId))
          moveDivider((event.clientX - canvas.getBoundingClientRect().left) / state.frame.width);
      },
      onkeydown: ({ key }) => moveDivider(state.divider + ({ ArrowLeft: -0.02, ArrowRight: 0.02 }[key] ?? 0)),
    },
    h("span", { class: "tag before", textContent: getBaselineLabel }),
    h("span", { class: "tag after", textContent: () => VIEWS[state.view].label }),
  );
  return divider;
}

function createLegend() {
  const getText = () => (state.isShowingBefore ? getBaselineLabel() : VIEWS[state.view].legend);
  const scale = h(
    "span",
    { class: "scale", hidden: () => state.isShowingBefore || !VIEWS[state.view].hasScale },
    "low",
    h("i"),
    "high",
  );
  return h(
    "div",
    { class: "tag legend", hidden: () => !getText() },
    h("span", { textContent: () => getText() ?? "" }),
    scale,
  );
}

/** Return the viewport, and its element that takes the input. */
export function createViewport() {
  const attributes = {
    class: "canvas",
    role: "application",
    tabindex: 0,
    "aria-label": CANVAS_LABEL,
    "data-draws": () => state.tool !== "select",
    "data-camera": () => JSON.stringify(state.camera),
  };
  const canvas = h("div", attributes, createCanvases(), createBrushOutline());
  connectPointer(canvas);
  new ResizeObserver(
    ([{ contentRect }]) => contentRect.width && resizeFrame(contentRect.width, contentRect.height),
  ).observe(canvas);
  const viewport = h(
    "div",
    { class: "viewport", inert: () => !state.project || state.isBrowsing },
    canvas,
    createDivider(canvas),
    createLegend(),
    h("div", { class: "tag instruction", hidden: () => !state.picker, textContent: () => state.picker?.hint ?? "" }),
  );
  return { viewport, canvas };
}
