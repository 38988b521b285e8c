// Fetches and draws the visible tiles of a pyramid. Until a tile arrives, an earlier or coarser one stands in.

import { RETRY_DELAY_MS, getProjectPath, getUrl, sleep } from "./api.js";
import { clamp, toImagePoint, toScreenPoint } from "./camera.js";
import { state } from "./state.js";

const MAX_TILE_COUNT = 256;
const MAX_REQUEST_COUNT = 4; // A browser opens six connections; edits and polling need the other two.

export class TileCache {
  #tiles = new Map(); // By path, the least recently drawn first.
  #loading = new Set();
  #queues = new Map(); // For each canvas, the tiles that its last frame lacked.
  #onLoad;

  constructor(onLoad) {
    this.#onLoad = onLoad;
  }

  clear() {
    this.#tiles = new Map();
    this.#loading = new Set();
    this.#queues.clear();
  }

  resetQueue(context) {
    this.#queues.set(context, []);
  }

  #getTile(path) {
    const tile = this.#tiles.get(path);
    if (tile && this.#tiles.delete(path)) this.#tiles.set(path, tile);
    return tile;
  }

  async #loadTile(path, prepareTile) {
    const [tiles, loading] = [this.#tiles, this.#loading];
    loading.add(path);
    try {
      const response = await fetch(getUrl(`${getProjectPath(state.project.id)}/${path}`));
      const bitmap = await createImageBitmap(await response.blob());
      tiles.set(path, prepareTile?.(bitmap) ?? bitmap);
      if (tiles.size > MAX_TILE_COUNT) tiles.delete(tiles.keys().next().value);
    } catch {
      await sleep(RETRY_DELAY_MS); // The next frame requests it again, if it is still visible.
    }
    loading.delete(path);
    this.#onLoad();
  }

  requestMissingTiles() {
    for (const [path, prepareTile] of [...this.#queues.values()].flat()) {
      if (this.#loading.size >= MAX_REQUEST_COUNT) break;
      if (!this.#loading.has(path) && !this.#tiles.has(path)) this.#loadTile(path, prepareTile);
    }
  }

  /**
   * Draw the visible tiles, and return whether none was missing.
   * `listPaths(level, row, column)` returns a tile's path, and then those of tiles that may stand in for it.
   */
  drawTiles(context, listPaths, prepareTile) {
    const { width, height, tileSize } = state.project;
    const topLevel = Math.max(0, Math.ceil(Math.log2(Math.max(width, height) / tileSize)));
    const zoom = state.camera.scale * devicePixelRatio;
    const level = clamp(Math.floor(-Math.log2(zoom)), 0, topLevel);
    const span = tileSize * 2 ** level;
    const [left, top] = toImagePoint([0, 0]).map((edge) => Math.max(0, Math.floor(edge / span)));
    const [right, bottom] = toImagePoint([state.frame.width, state.frame.height]);
    const toDevicePoint = (x, y) => toScreenPoint([x, y]).map((value) => Math.round(value * devicePixelRatio));
    const queue = this.#queues.get(context);
    const queueLength = queue.length;
    context.resetTransform();
    context.imageSmoothingEnabled = zoom < 3;

    const drawTile = (row, column) => {
      const [x, y] = [column * span, row * span];
      const [tileWidth, tileHeight] = [Math.min(span, width - x), Math.min(span, height - y)];
      const [start, stop] = [toDevicePoint(x, y), toDevicePoint(x + tileWidth, y + tileHeight)];
      for (let sourceLevel = level; sourceLevel <= topLevel; sourceLevel++) {
        const shift = sourceLevel - level;
        const paths = listPaths(sourceLevel, row >> shift, column >> shift);
        if (!shift && !this.#tiles.has(paths[0])) queue.push([paths[0], prepareTile]);
        const tile = this.#getTile(paths.find((path) => this.#tiles.has(path)));
        if (!tile) continue;
        const factor = 2 ** sourceLevel;
        const source = [(x / factor) % tileSize, (y / factor) % tileSize, tileWidth / factor, tileHeight / factor];
        return context.drawImage(tile, ...source, ...start, stop[0] - start[0], stop[1] - start[1]);
      }
    };
    for (let row = top; row * span < Math.min(height, bottom); row++) {
      for (let column = left; column * span < Math.min(width, right); column++) drawTile(row, column);
    }
    return queue.length === queueLength;
  }
}
