// The survey tab's scale and comparison, and the table of the measured regions.

import { encodePath, getProjectPath, sendRequest } from "./api.js";
import { showBox } from "./camera.js";
import {
  chooseFiles,
  createButton,
  createDetails,
  createHint,
  createInput,
  createSection,
  createSelect,
} from "./controls.js";
import { h, renderList } from "./dom.js";
import { saveSettings } from "./history.js";
import { createPinSetButton, listMarks } from "./picker.js";
import { addAsset } from "./project.js";
import { getFileName } from "./references.js";
import { getSetting } from "./settings.js";
import { catchErrors, state, update, watch } from "./state.js";

const getSurveyAsset = () => listMarks("survey").at(-1)?.value;

/** Return whether the mask or the scale's points have been edited since the survey. */
function isOutdated() {
  const entries = state.entries.slice(0, state.cursor);
  const index = entries.findLastIndex((entry) => entry.add.some((mark) => mark.layer === "survey"));
  return entries
    .slice(index + 1)
    .some(
      (entry) =>
        entry.step === null &&
        (entry.remove.length || entry.add.some((mark) => ["mask", "scale"].includes(mark.layer))),
    );
}

export function createSurveyTable() {
  const loadSurvey = catchErrors(async (asset) => {
    const survey = asset
      ? await sendRequest("GET", `${getProjectPath(state.project.id)}/surveys/${encodePath(asset)}`)
      : null;
    if (asset === getSurveyAsset()) update({ survey });
  });
  watch(() => [getSurveyAsset()], loadSurvey);
  const createRow = ({ cells: [number, ...cells], box }) =>
    h(
      "tr",
      { onclick: () => showBox(box) },
      h("td", {}, h("button", { type: "button", "aria-label": `Show region ${number}` }, number)),
      cells.map((cell) => h("td", {}, cell)),
    );
  const createTable = (survey) => {
    if (!survey) return [];
    const table = h(
      "table",
      {},
      h(
        "tr",
        {},
        survey.header.map((title) => h("th", {}, title)),
      ),
      survey.regions.map(createRow),
    );
    return [h("p", {}, survey.remarks.join(" ")), survey.regions.length > 0 && h("div", { class: "table" }, table)];
  };
  return createSection(
    "Measured damage",
    { "aria-label": "Measured damage", hidden: () => !state.survey },
    createHint("The marks have changed since; measure again.", {
      class: "hint warning",
      hidden: () => !state.survey || !isOutdated(),
    }),
    renderList(h("div", { class: "stack" }), () => [state.survey], createTable),
  );
}

export function createSurveySettings() {
  const describeScale = () => {
    const [first, second] = listMarks("scale").map((mark) => mark.points[0]);
    if (!second) return "Without a scale or georeferencing, sizes are in pixels.";
    return `The points are ${Math.round(Math.hypot(first[0] - second[0], first[1] - second[1])).toLocaleString("en")} px apart.`;
  };
  const chooseEarlier = () =>
    chooseFiles(async ([file]) => {
      const asset = await addAsset(file);
      if (asset) saveSettings({ earlier: asset.name });
    });
  return [
    createSection(
      "Scale",
      {},
      createPinSetButton("Click two points", "scale", 2, "Click both ends of a known distance, such as a scale bar"),
      createInput("distance", "Distance", { type: "number", min: 1e-6, step: "any" }),
      createSelect(
        "unit",
        "Unit",
        ["mm", "cm", "m"].map((unit) => [unit, unit]),
      ),
      createHint("", { textContent: describeScale }),
    ),
    createDetails(
      "Compare with an earlier state",
      {},
      createHint("", {
        textContent: () =>
          getFileName(getSetting("earlier")) || "An earlier photograph shows which damage is new or has grown.",
      }),
      h(
        "div",
        { class: "row" },
        createButton("Choose a photograph", chooseEarlier),
        createButton("Remove", () => saveSettings({ earlier: "" }), { hidden: () => !getSetting("earlier") }),
      ),
    ),
  ];
}
