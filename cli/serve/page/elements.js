// Making and updating elements. Task names are other users' text: they go into the page only as
// text nodes, never as markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const nameOf = (text) => html("bdi", {}, visible(text));

function tinted(node, band) {
  node.style.setProperty("--band", `var(--band-${band})`);
  return node;
}

const swatch = (band) => tinted(html("span", {class: "swatch"}), band);

// These two leave alone what has not changed, so that a selection or a screen reader keeps its
// place.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function setChildren(parent, wanted) {
  wanted.forEach((node, index) => {
    const present = parent.children[index];
    if (!present)
      parent.append(node);
    else if (present.isEqualNode(node))
      return;
    else if (node.tagName === "TR" && present.cloneNode().isEqualNode(node.cloneNode()))
      setChildren(present, [...node.children]);
    else
      present.replaceWith(node);
  });
  while (parent.children.length > wanted.length) parent.lastElementChild.remove();
}
