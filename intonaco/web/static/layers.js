// The layers of marks, and the tools that draw on each.

const AREA_TOOLS = ["brush", "lasso", "rectangle", "eraser"];

// In drawing order. A layer without `tools` is not offered in the toolbar.
export const LAYERS = {
  protect: { label: "Protect", color: "#12b886", opacity: 0.4, tools: AREA_TOOLS },
  sample: { label: "Color sample", color: "#9d6bff", opacity: 0.4, tools: AREA_TOOLS },
  review: { color: "#ffbe00", opacity: 0.45 },
  mask: { label: "Mask", color: "#ff2d55", opacity: 0.45, tools: AREA_TOOLS },
  colors: { label: "Color", opacity: 1, tools: ["brush", "eyedropper", "eraser"] },
  sketch: { label: "Sketch", color: "#0a84ff", opacity: 1, tools: ["pen", "line", "eraser"] },
};
export const SUGGESTION_COLOR = "#ffbe00";

// For each tab, the layers that can be drawn on, and the other marks that it shows.
const FILL_LAYERS = ["mask", "sketch", "colors", "protect"];
export const TASK_LAYERS = {
  restore: FILL_LAYERS,
  rebuild: FILL_LAYERS,
  clean: ["protect", "sample"],
  survey: ["mask"],
};
const TASK_MARKS = {
  restore: ["review", "repeats"],
  rebuild: ["repeats", "styles", "corners"],
  clean: [],
  survey: ["review", "scale"],
};
export const isLayerShown = (layer, task) => TASK_LAYERS[task].includes(layer) || TASK_MARKS[task].includes(layer);

export const TOOLS = {
  select: { label: "Select", key: "v", hint: "Click a filled region, or drag to pan" },
  brush: { label: "Brush", key: "b", shape: "stroke" },
  lasso: { label: "Lasso", key: "l", shape: "polygon" },
  rectangle: { label: "Rectangle", key: "r", shape: "polygon" },
  pen: { label: "Pen", key: "p", shape: "stroke" },
  line: { label: "Straight line", key: "s", shape: "stroke" },
  eyedropper: { label: "Eyedropper", key: "i" },
  eraser: { label: "Eraser", key: "e", shape: "stroke", hint: "Erases on this layer only" },
};
