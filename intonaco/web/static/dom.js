// Builds elements. Text is always added as text, never as markup.

import { watch } from "./state.js";

const PROPERTIES = ["value", "checked", "textContent"];

function setAttribute(element, name, value) {
  if (PROPERTIES.includes(name)) element[name] = value;
  else if (name.startsWith("aria-")) element.setAttribute(name, value);
  else if (value === false || value === null || value === undefined) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}

/**
 * Create an element. An attribute named on* is a listener. Any other function is evaluated after each change of the
 * state, for the life of the page, so the elements that `renderList` builds must not use one.
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  element.append(...children.flat().filter((child) => child || child === 0));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (typeof value === "function")
      watch(
        () => [value()],
        (current) => setAttribute(element, name, current),
      );
    else setAttribute(element, name, value);
  }
  return element;
}

/** Replace the children of `element` by `build(...select())` whenever those values change. Focus keeps its index. */
export function renderList(element, select, build) {
  watch(select, (...values) => {
    const listControls = () => [...element.querySelectorAll("button")];
    const focusedIndex = listControls().indexOf(element.getRootNode().activeElement);
    element.replaceChildren(...build(...values).filter(Boolean));
    listControls()[focusedIndex]?.focus({ preventScroll: true });
  });
  return element;
}
