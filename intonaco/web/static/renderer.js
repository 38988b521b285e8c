// Keeps a stack of canvases up to date: the image, one for each layer, and the overlay.

import { encodePath } from "./api.js";
import { toScreenPoint } from "./camera.js";
import { h } from "./dom.js";
import { LAYERS, isLayerShown } from "./layers.js";
import { drawMark, tintTile } from "./marks.js";
import { drawOverlay } from "./overlay.js";
import { getStep, listLineage, state, watch } from "./state.js";
import { TileCache } from "./tiles.js";

const LIVE_MASK_OPACITY = 0.12;
const drawers = new Map(); // By canvas.
const staleCanvases = new Set();
const incompleteCanvases = new Set();
const tileCache = new TileCache(() => incompleteCanvases.forEach(invalidateCanvas));
let imageCanvas;

function invalidateCanvas(canvas) {
  if (!staleCanvases.size) requestAnimationFrame(drawStaleCanvases);
  staleCanvases.add(canvas);
}

function drawStaleCanvases() {
  const [width, height] = [state.frame.width, state.frame.height].map((size) => Math.round(size * devicePixelRatio));
  for (const canvas of staleCanvases) {
    const context = canvas.getContext("2d");
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    context.reset();
    tileCache.resetQueue(context);
    const isComplete = !state.project || drawers.get(canvas)(context) !== false;
    incompleteCanvases[isComplete ? "delete" : "add"](canvas);
    canvas.dataset.drawn = isComplete && state.project ? `${state.project.id}/${state.head}/${state.view}` : "";
  }
  staleCanvases.clear();
  if (state.project) tileCache.requestMissingTiles();
}

/** `draw(context)` runs in the frame after a change of the camera or of `select()`, and returns false to be repeated. */
function createCanvas(properties, select, draw) {
  const canvas = h("canvas", properties);
  drawers.set(canvas, draw);
  watch(
    () => [state.project?.epoch, state.camera, state.frame, ...select()],
    () => invalidateCanvas(canvas),
  );
  return canvas;
}

/** A tile that a step did not change is that of an earlier step, which is usually cached. */
function drawStep(context, number, view) {
  const lineage = listLineage(number);
  return tileCache.drawTiles(context, (level, row, column) => {
    const span = state.project.tileSize * 2 ** level;
    const overlaps = ([top, left, bottom, right]) =>
      top < (row + 1) * span && bottom > row * span && left < (column + 1) * span && right > column * span;
    const changes = lineage.filter((step) => !step.bounds || overlaps(step.bounds)).map((step) => step.number);
    const getPath = (step, name = "result") => `steps/${step}/tiles/${name}/${level}/${row}/${column}`;
    return [...(view === "result" ? [] : [getPath(number, view)]), ...[...changes, 0].map((step) => getPath(step))];
  });
}

function drawImage(context) {
  const before = state.baseline === "original" ? 0 : (getStep(state.head)?.parent ?? 0);
  if (state.isShowingBefore) return drawStep(context, before, "result");
  const isComplete = drawStep(context, state.head, state.view);
  if (state.divider === null) return isComplete;
  context.rect(0, 0, Math.round(state.divider * context.canvas.width), context.canvas.height);
  context.clip();
  return drawStep(context, before, "result") && isComplete;
}

function drawLayer(context, layer) {
  const [[left, top], [right, bottom]] = [
    [0, 0],
    [state.project.width, state.project.height],
  ].map(toScreenPoint);
  context.rect(...[left, top, right - left, bottom - top].map((value) => value * devicePixelRatio));
  context.clip();
  let isComplete = true;
  for (const mark of [...state.marks, ...(state.draft?.shape === "stroke" ? [state.draft] : [])]) {
    if (mark.layer !== layer || mark.id === state.reviewedId) continue; // A region under review is only outlined.
    if (mark.shape !== "raster") drawMark(context, mark);
    else {
      const listPaths = (...indices) => [`rasters/${indices.join("/")}/${encodePath(mark.value)}`];
      isComplete = tileCache.drawTiles(context, listPaths, (tile) => tintTile(tile, LAYERS[layer].color)) && isComplete;
    }
  }
  return isComplete;
}

function createLayerCanvas([layer, { opacity }]) {
  const getOpacity = () => (layer === "mask" && state.isHeadLive && !state.draft ? LIVE_MASK_OPACITY : opacity);
  const getDraft = () => (state.draft?.layer === layer ? state.draft : null);
  const isShown = () => state.showsMarks && !state.isShowingBefore && isLayerShown(layer, state.task);
  const properties = {
    "data-layer": layer,
    style: () => `opacity: ${getOpacity()}`,
    hidden: () => !isShown() || !(getDraft() || state.marks.some((mark) => mark.layer === layer)),
  };
  return createCanvas(
    properties,
    () => [state.marks, state.reviewedId, getDraft()],
    (context) => drawLayer(context, layer),
  );
}

export function createCanvases() {
  watch(
    () => [state.project?.epoch],
    () => tileCache.clear(),
  );
  const selectImage = () => [state.head, state.view, state.baseline, state.divider, state.isShowingBefore];
  const selectOverlay = () => [
    state.region,
    state.marks,
    state.task,
    state.showsMarks,
    state.picker,
    state.reviewedId,
    state.survey,
    state.draft?.shape === "polygon" && state.draft,
  ];
  imageCanvas = createCanvas({ "data-layer": "image" }, selectImage, drawImage);
  return [imageCanvas, ...Object.entries(LAYERS).map(createLayerCanvas), createCanvas({}, selectOverlay, drawOverlay)];
}

/** Return the image's color at a screen point as "#rrggbb", or null outside the image. */
export function readColor([x, y]) {
  const { data } = imageCanvas.getContext("2d").getImageData(x * devicePixelRatio, y * devicePixelRatio, 1, 1);
  return data[3] ? `#${[...data.slice(0, 3)].map((value) => value.toString(16).padStart(2, "0")).join("")}` : null;
}
