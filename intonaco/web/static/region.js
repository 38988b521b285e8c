// The selected filled region, and the choice among its candidates.

import { getProjectPath, sendRequest } from "./api.js";
import { runJob } from "./jobs.js";
import { catchErrors, showError, state, update, watch } from "./state.js";

const MAX_RADIUS = 500;
let requestCount = 0;

/** Select the region within `radius` of the image point. Without a point, select the newest fill's largest. */
export async function selectRegion(point, radius = 0) {
  const [requestIndex, { id }] = [++requestCount, state.project];
  const query = point
    ? new URLSearchParams({ x: point[0], y: point[1], radius: Math.min(MAX_RADIUS, Math.ceil(radius)) })
    : "";
  const region = await sendRequest("GET", `${getProjectPath(id)}/steps/${state.head}/region?${query}`);
  if (requestIndex === requestCount && state.project?.id === id) update({ region });
}

export const chooseCandidate = catchErrors(async (candidate) => {
  if (candidate !== state.region.selected) await runJob({ action: "select", point: state.region.point, candidate });
});

export function stepCandidate(offset) {
  if (!state.region) return;
  const count = state.region.candidates.length - 1; // Index 0 is the unfilled image.
  chooseCandidate((((state.region.selected || 1) - 1 + offset + count) % count) + 1);
}

/** Keep the selection on the same region when the head moves. */
export function trackRegion() {
  watch(
    () => [state.head],
    () => state.region && selectRegion(state.region.point).catch(showError),
  );
}
