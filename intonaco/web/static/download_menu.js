// The Download button and its menu.

import { createButton, createHint } from "./controls.js";
import { h } from "./dom.js";
import { createIcon } from "./icons.js";
import { downloadFile } from "./project.js";
import { describeRetention } from "./start_screen.js";
import { getStep, state } from "./state.js";
import { VIEWS } from "./viewbar.js";

const hasMarks = (layer) => () => state.marks.some((mark) => mark.layer === layer && !mark.erase);
const hasResult = () => state.head > 0;

// [kind, label, description, isAvailable]
const DOWNLOADS = [
  ["image", "Image", "Full size, depth and profile", hasResult],
  ["record", "Record", "Keep it beside the image", hasResult],
  ["report", "Report", "For a committee; prints on A4", hasResult],
  ["layers", "Layers", "A PSD with each step as a layer", hasResult],
  ["files", "All files", "Also the fill as a layer, and the maps", hasResult],
  ["generated", "Generated pixels", "A mask of all fills", () => getStep(state.head)?.hasFill],
  ["uncertainty", "Uncertainty map", "", VIEWS.uncertainty.isAvailable],
  ["difference", "Difference", "What this step removed", hasResult],
  ["mask", "Mask", "As now painted", hasMarks("mask")],
  ["sketch", "Sketch", "As now drawn", hasMarks("sketch")],
  ["survey-report", "Survey report", "Map and table; prints on A4", hasMarks("survey")],
  ["survey-files", "Survey data", "CSV, GeoJSON, SVG and Labelme", hasMarks("survey")],
  ["project", "Project", "One file that reopens everything", () => true],
];

export function createDownloadMenu() {
  const createItem = ([kind, label, description, isAvailable]) => {
    const startDownload = () => {
      menu.hidePopover();
      return downloadFile(kind);
    };
    const button = createButton(label, startDownload, {
      "aria-label": `Download: ${label}`,
      hidden: () => !isAvailable(),
    });
    button.append(h("small", {}, description));
    return button;
  };
  const retention = state.catalog.retentionHours && createHint(describeRetention());
  const menu = h(
    "div",
    { id: "downloads", class: "menu", popover: true },
    h("div", { class: "list" }, DOWNLOADS.map(createItem)),
    retention,
  );
  return [
    h(
      "button",
      { type: "button", class: "download", popovertarget: menu.id, disabled: () => !state.project },
      createIcon("download"),
      "Download",
    ),
    menu,
  ];
}
