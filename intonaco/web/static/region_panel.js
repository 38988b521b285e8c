// The candidates of the selected region.

import { generateMore } from "./actions.js";
import { getProjectPath, getUrl } from "./api.js";
import { showBox } from "./camera.js";
import { createButton, createHint, createIconButton, createJobButton } from "./controls.js";
import { h, renderList } from "./dom.js";
import { chooseCandidate } from "./region.js";
import { getRunningJob, getStep, state, update } from "./state.js";

const isFillTask = () => state.task === "restore" || state.task === "rebuild";

function createCandidateButtons(region) {
  return (region?.candidates.slice(1) ?? []).map(({ step, role, description }, offset) => {
    const number = offset + 1;
    const src = getUrl(`${getProjectPath(state.project.id)}/steps/${step}/thumbnails/${role}/${region.box.join("/")}`);
    const attributes = {
      "aria-label": `Candidate ${number}`,
      "aria-pressed": region.selected === number,
      title: description,
    };
    const button = createButton("", () => chooseCandidate(number), attributes);
    button.append(h("img", { src, alt: "" }), h("b", {}, number));
    return button;
  });
}

export function createRegionPanel() {
  const describeRegion = () => {
    if (!state.region) return "";
    const { selected, candidates } = state.region;
    if (selected === null) return "This region combines several fills.";
    return selected
      ? `Candidate ${selected}: ${candidates[selected].description || "generated"}.`
      : "Rejected: the region is unfilled.";
  };
  const panel = h(
    "section",
    { class: "region", "aria-label": "Selected region", hidden: () => !state.region || !isFillTask() },
    h(
      "header",
      {},
      h("h2", {}, "Region"),
      h("small", { textContent: () => `${state.region?.pixelCount.toLocaleString("en")} px` }),
      createIconButton("fit", "Zoom to the region", () => showBox(state.region.box)),
      createIconButton("close", "Deselect the region", () => update({ region: null }), { shortcut: "Esc" }),
    ),
    renderList(h("div", { class: "candidates" }), () => [state.region], createCandidateButtons),
    createHint("", { textContent: describeRegion }),
    h(
      "div",
      { class: "row" },
      createJobButton("Generate more", generateMore, {
        title: "Fills only this region, with the current settings and material",
      }),
      createButton("Reject", () => chooseCandidate(0), {
        title: "Brings back this region's unfilled pixels",
        disabled: () => Boolean(getRunningJob()) || state.region?.selected === 0,
      }),
    ),
  );
  const hint = createHint("Click any fill with the Select tool to revise it.", {
    class: "hint padded",
    hidden: () => (state.region && state.tool === "select") || !isFillTask() || !getStep(state.head)?.hasFill,
  });
  return [panel, hint];
}
