// Modes in which a click on the canvas places a pin instead of drawing.

import { createButton } from "./controls.js";
import { editMarks } from "./history.js";
import { state, update } from "./state.js";

export const listMarks = (layer) => state.marks.filter((mark) => mark.layer === layer);
export const createPin = (layer, point, value = "") => ({ layer, shape: "point", points: [point], value });
export const stopPicking = () => state.picker && update({ picker: null, tool: state.picker.previousTool });

/** `picker` is {name, hint, onPick(point)}. Selecting a tool or pressing Escape ends it. */
export function startPicking(picker) {
  update({
    picker: { ...picker, previousTool: state.picker?.previousTool ?? state.tool },
    tool: "pick",
    showsMarks: true,
  });
}

export function createPickButton(label, picker) {
  const isActive = () => state.picker?.name === picker.name;
  return createButton(label, () => (isActive() ? stopPicking() : startPicking(picker)), { "aria-pressed": isActive });
}

/** Return a button that collects `count` pins on `layer`. A further pin starts a new set. */
export function createPinSetButton(label, layer, count, hint) {
  const addPin = (point) => {
    editMarks([createPin(layer, point)], listMarks(layer).length >= count ? listMarks(layer) : []);
    if (listMarks(layer).length === count) stopPicking();
  };
  return createPickButton(label, { name: layer, hint, onPick: addPin });
}
