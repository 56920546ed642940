// Builds and updates the page. A string only ever becomes a text node or an attribute's value.

export const byId = (id) => document.getElementById(id);

function fill(node, classes, content) {
  if (classes.length) node.setAttribute("class", classes.join(" "));
  for (const item of content.flat(Infinity)) {
    if (item === null || item === undefined || item === false || item === "") continue;
    if (item instanceof Node || typeof item !== "object") node.append(item);
    else for (const [name, value] of Object.entries(item)) node.setAttribute(name, value);
  }
  return node;
}

// html("a.quiet", {href: "#"}, "text", child)
export function html(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, content);
}

export function svg(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, content);
}

// Changes only what differs, so that focus, selection and scrolling outlive a refresh.
export function show(parent, ...content) {
  patchChildren(parent, html("div", content));
}

function patchChildren(parent, model) {
  const wanted = [...model.childNodes];
  wanted.forEach((next, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old instanceof Text) old.data !== next.data && (old.data = next.data);
    else patch(old, next);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function patch(old, next) {
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, next);
}
