// The bar above the canvas: layers, tools, size and color, and undo.

import { createButton, createIconButton } from "./controls.js";
import { h } from "./dom.js";
import { editMarks, redoEdit, undoEdit } from "./history.js";
import { LAYERS, TASK_LAYERS, TOOLS, isLayerShown } from "./layers.js";
import { state, update } from "./state.js";
import { MAX_TOOL_SIZE, getStrokeWidth, selectLayer, selectTool, setToolSize } from "./tools.js";

const createGroup = (label, attributes, ...children) =>
  h("div", { class: "group", role: "group", "aria-label": label, ...attributes }, ...children);

function createLayerButton(layer) {
  const button = createButton(LAYERS[layer].label, () => selectLayer(layer), {
    "aria-pressed": () => state.layer === layer,
    hidden: () => !TASK_LAYERS[state.task].includes(layer),
  });
  button.prepend(h("span", { class: "dot", style: () => `background: ${LAYERS[layer].color ?? state.color}` }));
  return button;
}

function createToolButton([tool, { label, key, hint }]) {
  return createIconButton(tool, label, () => selectTool(tool), {
    title: `${label} (${key.toUpperCase()})${hint ? `. ${hint}.` : ""}`,
    "aria-pressed": () => state.tool === tool,
    hidden: () => tool !== "select" && !LAYERS[state.layer].tools.includes(tool),
  });
}

/** The slider is logarithmic, and the number is the width in image pixels. */
function createSizeControl() {
  const slider = h("input", {
    type: "range",
    "aria-label": "Size",
    min: 0,
    max: Math.log(MAX_TOOL_SIZE),
    step: "any",
    value: () => Math.log(state.sizes[state.tool] ?? 1),
    oninput: () => setToolSize(Math.exp(slider.valueAsNumber)),
  });
  const output = h("output", { textContent: () => `${getStrokeWidth() || 1} px` });
  return h(
    "label",
    { class: "size", title: "Size ([ and ])", inert: () => !(state.tool in state.sizes) },
    slider,
    output,
  );
}

export function createToolbar() {
  const listShownMarks = () => state.marks.filter((mark) => isLayerShown(mark.layer, state.task));
  const colorInput = h("input", {
    type: "color",
    "aria-label": "Stroke color",
    value: () => state.color,
    hidden: () => state.layer !== "colors",
    oninput: (event) => update({ color: event.target.value }),
  });
  return h(
    "div",
    { class: "bar toolbar", inert: () => !state.project || state.isBrowsing },
    createGroup(
      "Layer",
      { class: "group segmented" },
      [...new Set(Object.values(TASK_LAYERS).flat())].map(createLayerButton),
    ),
    createGroup("Tool", {}, Object.entries(TOOLS).map(createToolButton), colorInput),
    createSizeControl(),
    createGroup(
      "History",
      { class: "group end" },
      createIconButton("undo", "Undo", undoEdit, { shortcut: "Ctrl+Z", disabled: () => !state.cursor }),
      createIconButton("redo", "Redo", redoEdit, {
        shortcut: "Ctrl+Shift+Z",
        disabled: () => state.cursor === state.entries.length,
      }),
      createIconButton("clear", "Clear all marks", () => editMarks([], listShownMarks()), {
        disabled: () => !listShownMarks().length,
      }),
    ),
  );
}
