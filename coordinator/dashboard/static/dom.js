// Building and updating elements. A string only ever becomes a text node or an attribute's value.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(child => child || child === 0));
  return element;
}

// A tag may have classes, as in "p.note".
const maker = namespace => (tag, ...children) => {
  const [name, ...classes] = tag.split('.');
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return fill(document.createElementNS(namespace, name), {class: classes.filter(Boolean).join(' ') || null, ...attributes}, children);
};

export const h = maker('http://www.w3.org/1999/xhtml');
export const svg = maker('http://www.w3.org/2000/svg');

// patch gives old the children of fresh, and keeps the nodes that it can, so that focus, selection and scrolling outlast an update.
export function patch(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  wanted.forEach((want, i) => {
    const have = old.childNodes[i];
    if (!have) {
      old.append(want);
    } else if (have.nodeName !== want.nodeName) {
      have.replaceWith(want);
    } else if (have.nodeType === Node.TEXT_NODE) {
      if (have.data !== want.data) have.data = want.data;
    } else if (!have.isEqualNode(want)) {
      for (const {name} of [...have.attributes]) if (!want.hasAttribute(name)) have.removeAttribute(name);
      for (const {name, value} of want.attributes) if (have.getAttribute(name) !== value) have.setAttribute(name, value);
      patch(have, want);
    }
  });
}
