// Uncertain detections. Each is a polygon that is not filled until it is accepted.

import { showBox } from "./camera.js";
import { createButton, createHint, createIconButton } from "./controls.js";
import { h } from "./dom.js";
import { editMarks } from "./history.js";
import { listMarks } from "./picker.js";
import { state, update } from "./state.js";

export const getReviewedMark = () => listMarks("review").find((mark) => mark.id === state.reviewedId);

function getBounds({ points }) {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return [Math.min(...ys) - 1, Math.min(...xs) - 1, Math.max(...ys) + 1, Math.max(...xs) + 1];
}

function showMark(mark) {
  update({ reviewedId: mark?.id ?? null, showsMarks: true });
  if (mark) showBox(getBounds(mark));
}

function showNextMark() {
  const marks = listMarks("review");
  showMark(marks[(marks.indexOf(getReviewedMark()) + 1) % marks.length]);
}

/** A rejected region is erased from the mask, so that a later detection does not offer it again. */
export function decideMarks(marks, isAccepted) {
  editMarks(
    marks.map((mark) => ({ ...mark, layer: "mask", erase: !isAccepted })),
    marks,
  );
}

function decideCurrentMark(isAccepted) {
  const index = listMarks("review").indexOf(getReviewedMark());
  decideMarks([getReviewedMark()], isAccepted);
  showMark(listMarks("review")[index] ?? listMarks("review")[0]);
}

export function createReviewPanel() {
  const describeProgress = () => {
    const [marks, mark] = [listMarks("review"), getReviewedMark()];
    return mark ? `${marks.indexOf(mark) + 1} of ${marks.length} · confidence ${mark.value}` : `${marks.length} left`;
  };
  const closeButton = createIconButton("close", "Stop reviewing", () => showMark(null), {
    hidden: () => !getReviewedMark(),
  });
  return h(
    "section",
    {
      "aria-label": "Uncertain regions",
      hidden: () => !listMarks("review").length || !["restore", "survey"].includes(state.task),
    },
    h(
      "header",
      {},
      h("span", { class: "dot review" }),
      h("h2", {}, "Uncertain"),
      h("small", { textContent: describeProgress }),
      closeButton,
    ),
    createHint(
      "The dashed regions may be part of the painting. Click one with the Select tool to add it to the mask, or review them in turn.",
    ),
    h(
      "div",
      { class: "row", hidden: () => Boolean(getReviewedMark()) },
      createButton("Review them", showNextMark),
      createButton("Accept all", () => decideMarks(listMarks("review"), true)),
    ),
    h(
      "div",
      { class: "row", hidden: () => !getReviewedMark() },
      createButton("Damage", () => decideCurrentMark(true)),
      createButton("Not damage", () => decideCurrentMark(false)),
      createButton("Skip", showNextMark),
    ),
  );
}
