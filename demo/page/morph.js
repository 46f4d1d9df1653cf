// Redraw a part in place. Nodes that stay are kept, so an answer that arrives between the press and the
// release of a button, or while a name is being typed, disturbs neither.

function redraw(part, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  morphChildren(part, template.content);
}

function morphChildren(parent, wanted) {
  const ids = new Set([...wanted.children].map((child) => child.id));
  for (const child of [...parent.children]) if (child.id && !ids.has(child.id)) child.remove();
  const byId = new Map([...parent.children].map((child) => [child.id, child]));
  let next = parent.firstChild;
  for (const fresh of [...wanted.childNodes]) {
    const old = fresh.id ? byId.get(fresh.id) : next && !next.id && next;
    if (old?.nodeName !== fresh.nodeName) {
      parent.insertBefore(fresh, next);
      continue;
    }
    while (next !== old && !next.id) {
      next = next.nextSibling; // moving `old` up instead would take its focus away
      next.previousSibling.remove();
    }
    if (next === old) next = old.nextSibling;
    else parent.insertBefore(old, next);
    morph(old, fresh);
  }
  while (next) {
    const stale = next;
    next = next.nextSibling;
    stale.remove();
  }
}

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    const held = name === "style" && old.edited; // a box that is being dragged
    if (!held && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.matches("input") && !old.edited) {
    old.checked = fresh.checked;
    if (old.hasAttribute("value") && old.value !== fresh.value) old.value = fresh.value;
  }
  morphChildren(old, fresh);
}
