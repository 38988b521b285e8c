// The material of a rebuild: one for the whole mask, or one for each sketched shape.

import { refreshLiveResult } from "./actions.js";
import { encodePath, getUrl } from "./api.js";
import {
  chooseFiles,
  createButton,
  createCheckbox,
  createDetails,
  createHint,
  createSection,
  createSelect,
  createSlider,
} from "./controls.js";
import { h, renderList } from "./dom.js";
import { editMarks, saveSettings } from "./history.js";
import { createPickButton, createPin, createPinSetButton } from "./picker.js";
import { addAsset } from "./project.js";
import { OWN_STYLE, getSetting } from "./settings.js";
import { state } from "./state.js";

const SHAPE_STYLES = ["opening", "sky", "surroundings"];

function selectStyle(style, otherSettings) {
  saveSettings({ style, ...otherSettings });
  refreshLiveResult();
}

export function createStylePicker() {
  const createChoice = (style, label, onclick = () => selectStyle(style)) =>
    createButton(label, onclick, { "aria-pressed": getSetting("style") === style });
  const createSwatch = (name) => {
    const button = createChoice(name, name.replaceAll("-", " "));
    button.prepend(h("img", { src: getUrl(`swatches/${encodePath(name)}`), alt: "", loading: "lazy" }));
    return button;
  };
  const chooseImage = () =>
    chooseFiles(async ([file]) => {
      const asset = await addAsset(file);
      if (asset) selectStyle(OWN_STYLE, { styleImage: asset.name });
    });
  const select = () => [getSetting("style"), state.catalog.styles.join("/")];
  const createModes = () => [
    createChoice("", "Surroundings"),
    state.catalog.styles.length > 0 && createChoice("auto", "Closest"),
    createChoice(OWN_STYLE, "My image…", chooseImage),
  ];
  return createSection(
    "Material",
    { "aria-label": "Material", hidden: () => state.catalog.hasInpainter },
    renderList(h("div", { class: "group segmented" }), select, createModes),
    renderList(h("div", { class: "swatches" }), select, () => state.catalog.styles.map(createSwatch)),
    h(
      "div",
      { class: "stack", hidden: () => !getSetting("style") },
      createSlider("style_strength", "Strength", 0, 1, 0.05, refreshLiveResult),
      createSlider("style_scale", "Texture size", 0.1, 4, 0.05, refreshLiveResult),
    ),
  );
}

export function createShapeDetails() {
  const field = createSelect("shapeStyle", "Material", []);
  const createOptions = () =>
    [...SHAPE_STYLES, ...state.catalog.styles].map((value) =>
      h("option", { value, selected: value === getSetting("shapeStyle") }, value.replaceAll("-", " ")),
    );
  renderList(field.querySelector("select"), () => [state.catalog.styles.join("/")], createOptions);
  const addStyle = (point) => editMarks([createPin("styles", point, getSetting("shapeStyle"))]);
  return createDetails(
    "Shapes and perspective",
    { hidden: () => state.catalog.hasInpainter },
    createHint("Give a sketched shape its own material. Click a pin again to remove it."),
    field,
    createPickButton("Click shapes", { name: "styles", hint: "Click inside a sketched shape", onPick: addStyle }),
    createCheckbox("perspective", "Materials follow the perspective", refreshLiveResult),
    createPinSetButton(
      "Mark the wall's corners",
      "corners",
      4,
      "Click the corners of a rectangle on the wall, clockwise from top left",
    ),
  );
}
