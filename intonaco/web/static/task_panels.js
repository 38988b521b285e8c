// The controls of each tab.

import { detectDamage, enhanceImage, refreshLiveResult, runMainAction, suggestLines } from "./actions.js";
import {
  chooseFiles,
  createButton,
  createCheckbox,
  createDetails,
  createHint,
  createInput,
  createJobButton,
  createSection,
  createSelect,
  createSlider,
} from "./controls.js";
import { h } from "./dom.js";
import { editMarks } from "./history.js";
import { createShapeDetails, createStylePicker } from "./materials.js";
import { createPickButton, createPin } from "./picker.js";
import { loadLayer } from "./project.js";
import { createReferenceList } from "./references.js";
import { getSetting } from "./settings.js";
import { state } from "./state.js";
import { createSurveySettings, createSurveyTable } from "./survey_panel.js";

export const MAIN_LABELS = { restore: "Fill the mask", rebuild: "Rebuild", clean: "Clean", survey: "Measure" };
export const createMainButton = () =>
  createJobButton("", runMainAction, {
    class: "primary main",
    title: "Ctrl+Enter",
    textContent: () => MAIN_LABELS[state.task],
  });

const createRow = (...children) => h("div", { class: "row" }, ...children);

function createFillSettings(task) {
  const loadFile = (layer) => () =>
    chooseFiles((files) => loadLayer(layer, files, layer === "mask" && getSetting("invert")));
  return [
    createSection(
      "Pretrained inpainter",
      { hidden: () => !state.catalog.hasInpainter },
      createInput("prompt", "Prompt", { maxlength: 500 }),
    ),
    createDetails(
      "Load a mask or a drawing",
      {},
      createRow(createButton("Load a mask", loadFile("mask")), createButton("Load a drawing", loadFile("sketch"))),
      createCheckbox("invert", "In the mask file, black is to be filled"),
    ),
    createDetails(
      "Fill settings",
      {},
      createSelect(
        `${task}.preset`,
        "Preset",
        state.catalog.presets[task].map((name) => [name, name]),
      ),
      createSlider(`${task}.candidates`, "Candidates", 1, 8, 1),
      createSlider("grow", "Grow mask", 0, 30, 1),
      createInput("seed", "Seed", { type: "number", min: 0, max: 2 ** 50, step: 1, placeholder: "random" }),
    ),
  ];
}

function createDetectionSection(hint) {
  return createSection(
    "Mark the damage",
    {},
    createHint(hint),
    createRow(
      createJobButton("Find damage", () => detectDamage("detect")),
      createJobButton("Find similar", () => detectDamage("detect-similar"), {
        title: "Finds damage like the spots that you painted",
      }),
    ),
    createSlider("sensitivity", "Sensitivity", 0, 1, 0.05),
  );
}

function createEvidenceDetails() {
  const picker = {
    name: "repeats",
    hint: "Click the center of an intact copy of the lost motif",
    onPick: (point) => editMarks([createPin("repeats", point)]),
  };
  return createDetails(
    "Fill from evidence",
    {},
    createHint("An older photograph, a copy or a line drawing of this wall is aligned and transferred."),
    createReferenceList(),
    createHint("A motif that repeats in this image can be transferred too."),
    createSelect("repeats", "Repeats", [
      ["auto", "Only clear matches"],
      ["search", "Also weaker matches"],
      ["off", "Never"],
    ]),
    createPickButton("Point at a source motif", picker),
  );
}

function createEnhancementSection() {
  const sources = [
    ["", "Leave as it is"],
    ["sample", "From the color sample"],
    ["reference", "From a reference"],
  ];
  return createSection(
    "Improve legibility",
    {},
    createHint("These corrections invent no detail."),
    createCheckbox("illumination", "Even out the lighting"),
    createCheckbox("false_color", "False color, to reveal faint traces"),
    createSelect("veil", "Veil", [
      ["", "Leave as it is"],
      ["soot", "Lift dark soot"],
      ["dust", "Lift pale dust"],
    ]),
    createSelect("colorSource", "Faded color", sources),
    createHint("Paint a better-kept area on the Color sample layer.", {
      hidden: () => getSetting("colorSource") !== "sample",
    }),
    h("div", { class: "stack", hidden: () => getSetting("colorSource") !== "reference" }, createReferenceList()),
    createSlider("amount", "Amount", 0, 1, 0.05),
    createJobButton("Enhance", enhanceImage),
  );
}

const PANELS = {
  restore: () => [
    createDetectionSection("Paint the mask, or detect it and correct it. Only masked pixels change."),
    createEvidenceDetails(),
    ...createFillSettings("restore"),
  ],
  clean: () => [
    createSection(
      "Remove specks",
      {},
      createHint(
        "Cleaning needs no mask. Paint over inscriptions or other details to protect them, and check the Difference view afterwards.",
      ),
      createSlider("strength", "Strength", 0, 1, 0.05),
    ),
    createEnhancementSection(),
  ],
  survey: () => [
    createSurveyTable(),
    createDetectionSection("The mask and every filled region are measured, on the original image."),
    ...createSurveySettings(),
  ],
  rebuild: () => {
    const listSuggestions = () => state.marks.filter((mark) => mark.source === "suggested");
    return [
      createSection(
        "Draw what is missing",
        {},
        createHint("Mask the missing part, then draw its outlines on the sketch layer."),
        createRow(
          createJobButton("Suggest lines", suggestLines),
          createButton("Discard them", () => editMarks([], listSuggestions()), {
            hidden: () => !listSuggestions().length,
          }),
        ),
        createCheckbox("live", "Live: rebuild after each stroke", refreshLiveResult),
      ),
      createStylePicker(),
      createShapeDetails(),
      createEvidenceDetails(),
      ...createFillSettings("rebuild"),
    ];
  },
};

export const createTaskPanels = () =>
  Object.entries(PANELS).map(([task, build]) => h("div", { hidden: () => state.task !== task }, build()));
