// The settings of the jobs. They are saved with the project, so a new one starts from the defaults.

import { state } from "./state.js";

const DEFAULTS = {
  "restore.preset": "default",
  "rebuild.preset": "default",
  "restore.candidates": 1, // More are generated on request, for the regions that need them.
  "rebuild.candidates": 1,
  seed: 0,
  grow: 0,
  style: "", // A name in the library, "auto", OWN_STYLE, or "" to match the surroundings.
  styleImage: null,
  style_strength: 1,
  style_scale: 0.5,
  shapeStyle: "opening",
  perspective: true,
  repeats: "auto",
  prompt: "",
  illumination: true,
  veil: "",
  false_color: false,
  colorSource: "", // "sample", "reference", or "" to leave the colors.
  amount: 1,
  distance: "",
  unit: "cm",
  earlier: "",
  live: false,
  invert: false,
  operator: "",
  site: "",
  object_id: "",
};
export const OWN_STYLE = "/own";

export const getSetting = (key) => state.settings[key] ?? DEFAULTS[key] ?? state.catalog.defaults[key];
export const pickSettings = (...keys) => Object.fromEntries(keys.map((key) => [key, getSetting(key)]));
