// Buttons, and fields that are bound to a setting.

import { h } from "./dom.js";
import { saveSettings } from "./history.js";
import { createIcon } from "./icons.js";
import { getSetting } from "./settings.js";
import { catchErrors, getRunningJob, state } from "./state.js";

export const createButton = (label, onclick, { icon, ...attributes } = {}) =>
  h("button", { type: "button", onclick: catchErrors(onclick), ...attributes }, icon && createIcon(icon), label);

export const createIconButton = (icon, label, onclick, { shortcut, ...attributes } = {}) =>
  createButton("", onclick, {
    icon,
    class: "icon",
    "aria-label": label,
    title: shortcut ? `${label} (${shortcut})` : label,
    ...attributes,
  });

/** Return a button that starts a job. */
export const createJobButton = (label, onclick, attributes) =>
  createButton(label, onclick, { disabled: () => !state.project || Boolean(getRunningJob()), ...attributes });

/** Ask for files, and pass them to `onFiles`. */
export function chooseFiles(onFiles, multiple = false) {
  const input = h("input", {
    type: "file",
    multiple,
    onchange: catchErrors(() => input.files.length && onFiles([...input.files])),
  });
  input.click();
}

export const createHint = (text, attributes) => h("p", { class: "hint", ...attributes }, text);
export const createSection = (title, attributes, ...children) =>
  h("section", attributes, title && h("h2", {}, title), ...children);
export const createDetails = (title, attributes, ...children) =>
  h("details", attributes, h("summary", {}, title), h("div", { class: "stack" }, ...children));

export function createSlider(key, label, min, max, step, onChange) {
  const output = h("output", { textContent: () => getSetting(key) });
  const input = h("input", {
    type: "range",
    min,
    max,
    step,
    "aria-label": label,
    value: () => getSetting(key),
    oninput: () => (output.textContent = input.value),
    onchange: () => {
      saveSettings({ [key]: input.valueAsNumber });
      onChange?.();
    },
  });
  return h("label", { class: "field" }, h("span", {}, label), input, output);
}

export function createCheckbox(key, label, onChange) {
  const saveValue = (event) => {
    saveSettings({ [key]: event.target.checked });
    onChange?.();
  };
  return h(
    "label",
    { class: "check" },
    h("input", { type: "checkbox", checked: () => getSetting(key), onchange: saveValue }),
    label,
  );
}

/** `options` is a list of [value, label]. */
export function createSelect(key, label, options) {
  const attributes = {
    "aria-label": label,
    value: () => getSetting(key),
    onchange: (event) => saveSettings({ [key]: event.target.value }),
  };
  const select = h(
    "select",
    attributes,
    options.map(([value, text]) => h("option", { value }, text)),
  );
  return h("label", { class: "field" }, h("span", {}, label), select);
}

/** A number field saves "" when it is empty. A value that fails the `attributes` is refused with the browser's message. */
export function createInput(key, label, attributes) {
  const saveValue = ({ target }) => {
    if (!target.reportValidity()) return;
    saveSettings({ [key]: target.type === "number" && target.value !== "" ? target.valueAsNumber : target.value });
  };
  const input = h("input", { type: "text", value: () => getSetting(key), onchange: saveValue, ...attributes });
  return h("label", { class: "field" }, h("span", {}, label), input);
}
