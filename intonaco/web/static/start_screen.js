// Covers the canvas while no project is open: the drop area, the saved projects and the examples.

import { encodePath, getProjectPath, getUrl } from "./api.js";
import { chooseFiles, createButton, createHint, createIconButton } from "./controls.js";
import { h, renderList } from "./dom.js";
import { deleteProject, listProjects, openExample, openFiles, openProject } from "./project.js";
import { catchErrors, state, update, watch } from "./state.js";

const DATE_FORMAT = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "short" });
const formatName = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("-", " ");

export function describeRetention() {
  const { directory, retentionHours } = state.catalog;
  if (retentionHours)
    return `Your projects are private to this browser, and are deleted ${retentionHours} hours after their last use. Download one to keep it.`;
  return `Projects are saved as you work${directory ? `, in ${directory},` : ""} and stay until you delete them.`;
}

function createCard(imagePath, title, subtitle, onclick) {
  const image = h("img", { src: getUrl(imagePath), alt: "", loading: "lazy" });
  return h(
    "button",
    { type: "button", class: "card", onclick: catchErrors(onclick) },
    image,
    h("b", {}, title),
    subtitle && h("small", {}, subtitle),
  );
}

function createProjectList(isShown) {
  const list = h("div", { class: "cards" });
  const section = h("section", { hidden: true, "aria-label": "Your projects" }, h("h2", {}, "Your projects"), list);
  const createItem = ({ id, name, stepCount, modified }) => {
    const removeProject = async () => {
      if (!confirm(`Delete the project ${name}, with its copy of the original and all its steps?`)) return;
      await deleteProject(id);
      await refreshList();
    };
    const subtitle = `${stepCount} step${stepCount === 1 ? "" : "s"} · ${DATE_FORMAT.format(1000 * modified)}`;
    const card = createCard(`${getProjectPath(id)}/thumbnail`, name, subtitle, () => openProject(id));
    return h(
      "div",
      { class: "project", "data-id": id },
      card,
      createIconButton("clear", `Delete ${name}`, removeProject),
    );
  };
  const refreshList = catchErrors(async () => {
    list.replaceChildren(...(await listProjects()).map(createItem));
    section.hidden = !list.children.length;
  });
  watch(
    () => [isShown()],
    (isVisible) => isVisible && refreshList(),
  );
  return section;
}

function createExampleCards(task) {
  const examples = Map.groupBy(state.catalog.examples, (name) => name.split("/")[0]);
  return (examples.get(task) ?? examples.get("restore") ?? []).map((name) =>
    createCard(`examples/${encodePath(name)}`, formatName(name.split("/")[1]), null, () => openExample(name)),
  );
}

export function createStartScreen() {
  const isShown = () => !state.project || state.isBrowsing;
  return h(
    "div",
    { class: "start", hidden: () => !isShown() },
    createButton("Back to the image", () => update({ isBrowsing: false }), {
      class: "back",
      icon: "close",
      hidden: () => !state.project,
    }),
    h(
      "div",
      { class: "drop" },
      h("h2", {}, "Open a scan or a photograph"),
      createButton("Choose a file", () => chooseFiles(openFiles, true), { class: "primary", icon: "open" }),
      createHint("Or drop it here. An image may have 150 megapixels and 16 bits; a downloaded project reopens too."),
    ),
    h(
      "section",
      { "aria-label": "Examples" },
      h("h2", {}, "Examples"),
      renderList(h("div", { class: "cards" }), () => [state.task], createExampleCards),
    ),
    createProjectList(isShown),
    createHint(describeRetention()),
  );
}
