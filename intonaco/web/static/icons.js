// Line icons on a grid of 24 by 24.

const PATHS = {
  select: "M6 3.5v15l4-3.8 2.6 5.8 2.6-1.2-2.6-5.6H18z",
  brush:
    "M20 4c-3 1-7 5-9.5 8.5l2 2C16 12 19.5 7 20 4zM9 14c-2.5 0-3.5 1.5-3.5 3 0 1.2-.7 2-1.5 2.5 4 1.2 7.5-.5 7-3.5z",
  lasso:
    "M8 15.5C5.5 14.6 4 13 4 10.5 4 7.5 7.5 5 12 5s8 2.3 8 5.3-3.5 5.7-8 5.7h-1M9.5 14a1.8 1.8 0 1 0 0 3.6 1.8 1.8 0 0 0 0-3.6zM9 17.6c0 1.6-1 2.6-2.5 3",
  rectangle: "M4 6h16v12H4z",
  pen: "M4 20l1-4.5L16.5 4 20 7.5 8.5 19zM14 6.5l3.5 3.5",
  line: "M6.5 17.5l11-11M3.5 17.5h3v3h-3zM17.5 3.5h3v3h-3z",
  eyedropper: "M12 7l5 5M13.5 8.5L5 17l-1 3 3-1 8.5-8.5M14 8l3-3.3a1.7 1.7 0 0 1 2.4 2.4L16 10",
  eraser: "M9 19l-5-5L14 4l6.5 6.5L12 19zM8.5 9.5L15 16M9 19h11",
  undo: "M9 5L4 10l5 5M4 10h10a5 5 0 0 1 0 10h-3",
  redo: "M15 5l5 5-5 5M20 10H10a5 5 0 0 0 0 10h3",
  clear: "M4 7h16M9.5 7V4h5v3M6.5 7l1 13h9l1-13M10 11v5.5M14 11v5.5",
  marks:
    "M2.5 12C5 7.5 8.3 5.5 12 5.5s7 2 9.5 6.5C19 16.5 15.7 18.5 12 18.5S5 16.5 2.5 12zM12 9a3 3 0 1 0 0 6 3 3 0 0 0 0-6z",
  compare: "M12 3v18M9 6H4v12h5M15 6h5v12h-5",
  plus: "M12 6v12M6 12h12",
  minus: "M6 12h12",
  fit: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  open: "M12 15V4M7.5 8.5L12 4l4.5 4.5M4 14v6h16v-6",
  download: "M12 4v11M7.5 10.5L12 15l4.5-4.5M4 15v5h16v-5",
  projects: "M3 19V5h6l2 2.5h10V19z",
  close: "M6 6l12 12M18 6L6 18",
};
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

export function createIcon(name) {
  const icon = document.createElementNS(SVG_NAMESPACE, "svg");
  icon.setAttribute("viewBox", "0 0 24 24");
  icon.setAttribute("aria-hidden", "true");
  icon.appendChild(document.createElementNS(SVG_NAMESPACE, "path")).setAttribute("d", PATHS[name]);
  return icon;
}
