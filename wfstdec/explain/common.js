"use strict";
// The scripts are joined into one, in the order of `_SCRIPTS` in page.py.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

// A child that is a string becomes a text node, so text from the data never becomes markup.
function fill(element, attributes, children) {
  setAttributes(element, attributes);
  for (const child of children.flat(Infinity)) element.append(child);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Null stands for minus infinity. A number that rounds to zero has no sign.
function number(value, digits = 2) {
  if (value === null) return "−∞";
  return value.toFixed(digits).replace(/^-(?=[0.]*$)/, "").replace("-", "−");
}

// Centres the element in its scrolling box if it is not all in view. The page does not move.
function reveal(box, element) {
  const view = box.getBoundingClientRect();
  const target = element.getBoundingClientRect();
  if (target.left < view.left || target.right > view.left + box.clientWidth) {
    box.scrollLeft += target.left - view.left - (box.clientWidth - target.width) / 2;
  }
  if (target.top < view.top || target.bottom > view.top + box.clientHeight) {
    box.scrollTop += target.top - view.top - (box.clientHeight - target.height) / 2;
  }
}

// The marks of a hypothesis are listed in beam_view.py.
const has = (node, mark) => node.marks.includes(mark);
