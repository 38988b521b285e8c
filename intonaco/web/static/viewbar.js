// The bar below the canvas: the view, the comparison and the zoom.

import { fitImage, showActualSize, zoomCamera } from "./camera.js";
import { createButton, createIconButton } from "./controls.js";
import { h } from "./dom.js";
import { toggleDivider } from "./keyboard.js";
import { getStep, listLineage, state, update, watch } from "./state.js";

const hasMap = (role) => listLineage(state.head).some((step) => step.roles?.includes(role));

export const VIEWS = {
  result: { label: "Result", isAvailable: () => true },
  hatched: {
    label: "Hatched",
    isAvailable: () => getStep(state.head)?.hasFill,
    legend: "Generated pixels are hatched",
  },
  uncertainty: {
    label: "Uncertainty",
    isAvailable: () => hasMap("uncertainty"),
    legend: "Expected error",
    hasScale: true,
  },
  disagreement: {
    label: "Disagreement",
    isAvailable: () => hasMap("disagreement"),
    legend: "Candidates differ",
    hasScale: true,
  },
  difference: {
    label: "Difference",
    isAvailable: () => state.head > 0,
    legend: "What this step removed, amplified 4 times",
  },
  structure: {
    label: "Structure",
    isAvailable: () => getStep(state.head)?.roles?.includes("structure"),
    legend: "The first stage of the fill",
  },
};

function createViewSelect() {
  watch(
    () => [VIEWS[state.view].isAvailable()],
    (isAvailable) => isAvailable || update({ view: "result" }),
  );
  const options = Object.entries(VIEWS).map(([value, { label, isAvailable }]) =>
    h("option", { value, hidden: () => !isAvailable(), disabled: () => !isAvailable() }, label),
  );
  const attributes = { "aria-label": "View", value: () => state.view, disabled: () => !state.head };
  return h("select", { ...attributes, onchange: (event) => update({ view: event.target.value }) }, options);
}

function createBeforeButton() {
  const [showBefore, showAfter] = [true, false].map((isShowingBefore) => () => update({ isShowingBefore }));
  return h(
    "button",
    {
      type: "button",
      class: "hold",
      title: "Hold to see the image before (O)",
      disabled: () => !state.head,
      "aria-pressed": () => state.isShowingBefore,
      onpointerdown: showBefore,
      onpointerup: showAfter,
      onpointerleave: showAfter,
      onkeydown: ({ key }) => ["Enter", " "].includes(key) && showBefore(),
      onkeyup: showAfter,
      oncontextmenu: (event) => event.preventDefault(),
    },
    "Before",
  );
}

export function createViewbar() {
  const baselineSelect = h(
    "select",
    {
      "aria-label": "Compare with",
      hidden: () => listLineage(state.head).length < 2,
      onchange: (event) => update({ baseline: event.target.value }),
    },
    h("option", { value: "original" }, "with the original"),
    h("option", { value: "parent" }, "with the previous step"),
  );
  const formatZoom = () =>
    `${state.project ? Number((100 * state.camera.scale).toPrecision(state.camera.scale < 1 ? 2 : 3)) : 100}%`;
  return h(
    "div",
    { class: "bar viewbar", inert: () => !state.project || state.isBrowsing },
    createViewSelect(),
    createBeforeButton(),
    createButton("Compare", toggleDivider, {
      icon: "compare",
      title: "Drag a divider (C)",
      disabled: () => !state.head,
      "aria-pressed": () => state.divider !== null,
    }),
    baselineSelect,
    h(
      "div",
      { class: "group end" },
      createIconButton("marks", "Show marks", () => update({ showsMarks: !state.showsMarks }), {
        shortcut: "H",
        "aria-pressed": () => state.showsMarks,
      }),
      createIconButton("minus", "Zoom out", () => zoomCamera(1 / 1.5), { shortcut: "-", class: "icon wide-only" }),
      createButton("", showActualSize, {
        class: "zoom wide-only",
        title: "Actual pixels (1)",
        textContent: formatZoom,
      }),
      createIconButton("plus", "Zoom in", () => zoomCamera(1.5), { shortcut: "+", class: "icon wide-only" }),
      createIconButton("fit", "Fit the image", fitImage, { shortcut: "0" }),
    ),
  );
}
