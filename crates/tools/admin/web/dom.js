// Building pages from nodes. A string always becomes text, never markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties A string is its classes.
 * @param {...(Child | Child[])} children
 */
export function h(tag, properties, ...children) {
  const node = document.createElement(tag);
  Object.assign(node, typeof properties === "string" ? properties && { className: properties } : properties);
  node.append(...present(children));
  return node;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...Node} children
 */
export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/** @param {(Child | Child[])[]} children */
function present(children) {
  return children.flat().flatMap((child) => (child ? [child] : []));
}

/**
 * Gives `parent` these children. Nodes that are there already stay, and so keep their focus and selection.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, children) {
  patch(parent, h("div", "", children));
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function patch(old, fresh) {
  const wanted = [...fresh.childNodes];
  for (const surplus of [...old.childNodes].slice(wanted.length)) surplus.remove();
  wanted.forEach((node, place) => {
    const there = old.childNodes[place];
    if (!there) old.append(node);
    else if (there instanceof Element && node instanceof Element && there.cloneNode().isEqualNode(node.cloneNode())) {
      if (there instanceof HTMLElement && node instanceof HTMLElement) there.onclick = node.onclick;
      patch(there, node);
    } else if (!there.isEqualNode(node)) there.replaceWith(node);
  });
}
