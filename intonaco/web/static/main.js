// Assembles the editor, and moves it to the tab that is shown.

import { connectLiveMode, runMainAction } from "./actions.js";
import { getUrl, sendRequest } from "./api.js";
import { h } from "./dom.js";
import { createDownloadMenu } from "./download_menu.js";
import { connectKeyboard } from "./keyboard.js";
import { TASK_LAYERS } from "./layers.js";
import { stopPicking } from "./picker.js";
import { openFiles, releaseProject, resumeProject } from "./project.js";
import { createProjectDetails, createProjectHeader, createStatus } from "./project_panel.js";
import { createReferencePane } from "./references.js";
import { trackRegion } from "./region.js";
import { createRegionPanel } from "./region_panel.js";
import { createReviewPanel } from "./review_panel.js";
import { createStartScreen } from "./start_screen.js";
import { catchErrors, showError, state, update } from "./state.js";
import { readStored, writeStored } from "./storage.js";
import { createMainButton, createTaskPanels } from "./task_panels.js";
import { createToolbar } from "./toolbar.js";
import { selectLayer } from "./tools.js";
import { createViewbar } from "./viewbar.js";
import { createViewport } from "./viewport.js";

const STYLE_SHEETS = ["controls.css", "layout.css"];
let editorPromise;

const refreshCatalog = async () => update({ catalog: await sendRequest("GET", "catalog") });

function createLayout() {
  const { viewport, canvas } = createViewport();
  connectKeyboard(canvas, runMainAction);
  const dropFiles = catchErrors((event) => {
    event.preventDefault();
    return event.dataTransfer.files.length && openFiles([...event.dataTransfer.files]);
  });
  return h(
    "div",
    {
      class: "editor",
      "data-task": () => state.task,
      "data-empty": () => !state.project,
      ondragover: (event) => event.preventDefault(),
      ondrop: dropFiles,
    },
    h(
      "div",
      { class: "stage" },
      createToolbar(),
      h("div", { class: "frame" }, viewport, createReferencePane(), createStartScreen()),
      createViewbar(),
    ),
    createProjectHeader(),
    h("div", { class: "action" }, h("div", { class: "row" }, createMainButton(), createDownloadMenu()), createStatus()),
    h(
      "div",
      { class: "panels", inert: () => !state.project },
      createReviewPanel(),
      createRegionPanel(),
      createTaskPanels(),
      createProjectDetails(),
    ),
  );
}

async function createEditor() {
  const previousTask = readStored("task", null, "sessionStorage");
  const loadText = async (name) => (await fetch(getUrl(`static/${name}`))).text();
  const [, ...styles] = await Promise.all([refreshCatalog(), ...STYLE_SHEETS.map(loadText)]);
  const editor = document.createElement("intonaco-editor");
  editor.attachShadow({ mode: "open" }).append(h("style", {}, styles), createLayout());
  trackRegion();
  connectLiveMode();
  window.addEventListener("pagehide", () => {
    writeStored("task", state.task, "sessionStorage");
    if (state.project) writeStored(`camera.${state.project.id}`, state.camera, "sessionStorage");
    releaseProject();
  });
  if (previousTask) document.querySelector(`[role=tab][data-tab-id="${CSS.escape(previousTask)}"]`)?.click();
  resumeProject().catch(showError);
  return editor;
}

/** Show the editor in `element`, with the controls of `task`, whenever that element is visible. */
export async function mountEditor(element, task) {
  const editor = await (editorPromise ??= createEditor());
  let wasVisible = false;
  const showEditor = () => {
    if (editor.parentNode !== element) element.replaceChildren(editor);
    const hasOtherLayers = TASK_LAYERS[task] !== TASK_LAYERS[state.task];
    stopPicking();
    update({ task });
    if (hasOtherLayers) selectLayer(TASK_LAYERS[task][0]);
    refreshCatalog().catch(showError); // The Models tab may have changed the styles.
  };
  new ResizeObserver(([{ contentRect }]) => {
    if (contentRect.width && !wasVisible) requestAnimationFrame(showEditor);
    wasVisible = contentRect.width > 0;
  }).observe(element);
}
