// Views are trees of `h(...)`. Nothing here parses markup, so whatever a client sent stays text.

const SVG = "http://www.w3.org/2000/svg";
// Control characters, those of no width, and those that reverse the text around them.
const INVISIBLE = /[\0-\b\v\f\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff]/g;

class Tag {
  constructor(name, props, children) {
    Object.assign(this, { name, props, children });
  }
}

/** `h("a.button.small", { href, onclick }, ...children)`. A child that is false or null is left out */
export function h(selector, props, ...children) {
  const [name, ...classes] = selector.split(".");
  const className = [...classes, props?.class].filter(Boolean).join(" ");
  return new Tag(name, { ...props, class: className || null }, children);
}

/** Makes `parent` show `children`, and keeps its elements, so that focus and selection survive */
export function render(parent, ...children) {
  const wanted = children.flat(Infinity);
  wanted.forEach((child, index) => {
    const old = parent.childNodes[index];
    const node = child instanceof Tag ? element(parent, old, child) : text(old, child);
    if (!old) parent.append(node);
    else if (node !== old) old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

/** What is left out becomes empty text, so that its siblings keep their places */
function text(old, value) {
  const escape = (it) => `\\u{${it.codePointAt(0).toString(16)}}`;
  const data = value === false || value == null ? "" : String(value).replace(INVISIBLE, escape);
  if (!(old instanceof Text)) return new Text(data);
  if (old.data !== data) old.data = data;
  return old;
}

function element(parent, old, { name, props, children }) {
  const isReusable = old?.localName === name && old.props.key === props.key;
  const namespace = name === "svg" ? SVG : parent.namespaceURI;
  const node = isReusable ? old : document.createElementNS(namespace, name);
  const before = node.props ?? {};
  node.props = props;
  render(node, children);
  for (const key of Object.keys({ ...before, ...props })) {
    if (props[key] !== before[key]) set(node, key, props[key]);
  }
  return node;
}

function set(node, key, value) {
  if (key === "key") return;
  if (key.startsWith("on") || key === "value" || key === "checked") node[key] = value ?? null;
  else if (key === "style") node.style.cssText = value ?? "";
  else if (value === false || value == null) node.removeAttribute(key);
  else node.setAttribute(key, value === true ? "" : value);
}
