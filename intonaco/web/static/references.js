// Reference images: their list, and the pane in which matching points are clicked.

import { encodePath, getProjectPath, getUrl } from "./api.js";
import { chooseFiles, createButton, createIconButton } from "./controls.js";
import { h, renderList } from "./dom.js";
import { editMarks } from "./history.js";
import { listMarks, startPicking, stopPicking } from "./picker.js";
import { addAsset } from "./project.js";
import { state, update, watch } from "./state.js";

const [THUMBNAIL_SIZE, PREVIEW_SIZE, MAX_ZOOM] = [128, 3072, 16];
const PAIRING_HINT = "Click a detail here and the same detail in the reference; two pairs or more";

export const getFileName = (asset) => asset.split("/").at(-1);
const getPreviewUrl = (asset, size) =>
  getUrl(`${getProjectPath(state.project.id)}/previews/${size}/${encodePath(asset)}`);
const listPairs = (asset) => listMarks("pairs").filter((pair) => pair.value === asset);

/** `index` is 0 for a point in the image, and 1 for one in the reference. They may come in either order. */
function addPairPoint(index, point) {
  const { picker } = state;
  const points = picker.points.with(index, point);
  const isComplete = points.every(Boolean);
  update({ picker: { ...picker, points: isComplete ? [null, null] : points } });
  if (isComplete) editMarks([{ layer: "pairs", shape: "point", points, value: picker.reference.value }]);
}

function createReferenceItem(reference) {
  const [name, pairs] = [getFileName(reference.value), listPairs(reference.value)];
  const startPairing = () =>
    startPicking({
      name: "pairs",
      hint: PAIRING_HINT,
      reference,
      points: [null, null],
      onPick: (point) => addPairPoint(0, point),
    });
  return h(
    "div",
    { class: "reference" },
    h("img", { src: getPreviewUrl(reference.value, THUMBNAIL_SIZE), alt: "" }),
    h(
      "div",
      {},
      h("b", { title: name }, name),
      h("small", {}, pairs.length > 1 ? `${pairs.length} point pairs` : "Aligned automatically"),
    ),
    createButton("Points", startPairing, { title: "Align it by clicking matching points" }),
    createIconButton("close", `Remove ${name}`, () => editMarks([], [reference, ...pairs])),
  );
}

export function createReferenceList() {
  const addReferences = async (files) => {
    for (const file of files) {
      const asset = await addAsset(file);
      if (asset) editMarks([{ layer: "references", shape: "file", points: [asset.size], value: asset.name }]);
    }
  };
  const selectIds = () => [[...listMarks("references"), ...listMarks("pairs")].map((mark) => mark.id).join()];
  return [
    renderList(h("div", { class: "stack references" }), selectIds, () =>
      listMarks("references").map(createReferenceItem),
    ),
    createButton("Add a reference image", () => chooseFiles(addReferences, true)),
  ];
}

export function createReferencePane() {
  const getReference = () => state.picker?.reference;
  const pickPoint = ({ clientX, clientY }) => {
    const [{ left, top, width }, [referenceWidth]] = [image.getBoundingClientRect(), getReference().points[0]];
    addPairPoint(
      1,
      [clientX - left, clientY - top].map((offset) => (offset * referenceWidth) / width),
    );
  };
  const getSource = () => getReference() && getPreviewUrl(getReference().value, PREVIEW_SIZE);
  const image = h("img", { alt: "Reference image", draggable: "false", src: getSource, onclick: pickPoint });
  const createPins = (marks, picker) => {
    if (!picker?.reference) return [];
    const [width, height] = picker.reference.points[0];
    const points = [...listPairs(picker.reference.value).map((pair) => pair.points[1]), picker.points[1]];
    const createPin = ([x, y], index) =>
      h(
        "span",
        { class: "pin", style: `left: ${(100 * x) / width}%; top: ${(100 * y) / height}%` },
        h("b", {}, index + 1),
      );
    return points.filter(Boolean).map(createPin);
  };
  const sheet = h(
    "div",
    { class: "sheet" },
    image,
    renderList(h("div"), () => [state.marks, state.picker], createPins),
  );
  const scroller = h("div", { class: "scroller" }, sheet);
  let zoom = 1;
  const setZoom = (value) => {
    const factor = Math.min(MAX_ZOOM, Math.max(1, value)) / zoom;
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = scroller;
    zoom *= factor;
    sheet.style.width = `${100 * zoom}%`;
    scroller.scrollTo(
      (scrollLeft + clientWidth / 2) * factor - clientWidth / 2,
      (scrollTop + clientHeight / 2) * factor - clientHeight / 2,
    );
  };
  watch(
    () => [getReference()],
    () => setZoom(1),
  );
  watch(
    () => [!getReference() || state.marks.some(({ id }) => id === getReference().id)],
    (isKept) => isKept || stopPicking(),
  );
  const header = h(
    "div",
    { class: "group" },
    h("b", { textContent: () => (getReference() ? getFileName(getReference().value) : "") }),
    createIconButton("minus", "Zoom out of the reference", () => setZoom(zoom / 2)),
    createIconButton("plus", "Zoom into the reference", () => setZoom(zoom * 2)),
    createButton("Done", stopPicking),
  );
  return h("div", { class: "reference-pane", hidden: () => !getReference() }, header, scroller);
}
