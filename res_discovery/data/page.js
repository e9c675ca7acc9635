
// The form of `offers --html`. page_form.py describes the data. A "row" is a vnode's number.
"use strict";

const GIB = 2 ** 30;
const ROUNDING = 1e-9;
const OLD_MINUTES = 60;
const data = JSON.parse(byId("data").textContent);
const sets = data.sets.map((bitmap) => atob(bitmap));

function byId(id) {
  return document.getElementById(id);
}

function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function isIn(set, row) {
  return (sets[set].charCodeAt(row >> 3) >> (row & 7)) & 1;
}

// What the user has picked.

function numberIn(id) {
  const field = byId(id);
  return field && field.value ? Number(field.value) : null;
}

function pickedFields() {
  return [...document.querySelectorAll("[data-resource]")].filter((field) => field.value);
}

// Asking for a card is asking for a GPU, and asking for none is giving the card up.
function keepGpusAndCardsTogether(changed) {
  const cards = pickedFields().filter((field) => "card" in field.dataset);
  if (!cards.length || numberIn("gpu_number")) {
    return;
  }
  if (changed.id !== "gpu_number") {
    byId("gpu_number").value = "1";
  } else if (changed.value === "0") {
    cards.forEach((field) => (field.value = ""));
  }
}

function readAmounts() {
  const amounts = [];
  if (numberIn("ncpus")) {
    amounts.push({ name: "ncpus", text: numberIn("ncpus"), need: numberIn("ncpus") });
  }
  if (numberIn("mem")) {
    amounts.push({ name: "mem", text: `${numberIn("mem")}gb`, need: numberIn("mem") * GIB });
  }
  const hasCard = pickedFields().some((field) => "card" in field.dataset);
  const gpus = numberIn("gpu_number") || (hasCard ? 1 : 0);
  if (gpus) {
    amounts.push({ name: byId("counter").value, text: gpus, need: gpus, isGpus: true });
  }
  return amounts;
}

function qsubLine(queue, amounts) {
  const terms = amounts.map((amount) => `${amount.name}=${amount.text}`);
  for (const field of pickedFields()) {
    terms.push(`${field.dataset.resource}=${field.selectedOptions[0].text}`);
  }
  return [queue.qsub, ...terms].join(":");
}

// The queue that would run it.

function termsOn(route, amounts) {
  const terms = new Map(Object.entries(route.defaults));
  const gpus = amounts.find((amount) => amount.isGpus);
  if (gpus && route.with_gpus) {
    Object.entries(route.with_gpus[gpus.name]).forEach(([name, term]) => terms.set(name, term));
  }
  for (const { name, need } of amounts) {
    const isHeeded = !(route.unheeded || []).includes(name);
    terms.set(name, { ...terms.get(name), total: need, need: isHeeded ? need : 0 });
  }
  for (const field of pickedFields()) {
    terms.set(field.dataset.resource, route.choices ? route.choices[field.value] : {});
  }
  return terms;
}

function isWithinLimits(route, terms) {
  const totalOf = (name) => (terms.get(name) || {}).total;
  const isTooSmall = route.least.some(([name, least]) => totalOf(name) < least);
  const isTooLarge = route.most.some(([name, most]) => totalOf(name) > most);
  return !isTooSmall && !isTooLarge;
}

// The hosts.

function sum(name, rows, column) {
  const amounts = data.amounts[name];
  const byHolder = new Map(); // An amount that several vnodes share counts once.
  for (const row of rows) {
    byHolder.set(amounts.holders ? amounts.holders[row] : row, amounts[column][row]);
  }
  return [...byHolder.values()].reduce((total, amount) => total + amount, 0);
}

// Return the hosts that have room on their vnodes in all of these sets. `column` is "all" or "idle".
function hostsFor(terms, within, column) {
  const needs = [...terms].filter(([, term]) => term.need > 0);
  const picking = [...terms.values()].filter((term) => "vnodes" in term);
  const required = [...within, ...picking.map((term) => term.vnodes)];
  const found = [];
  let firstRow = 0;
  for (const [name, kind, rowCount] of data.hosts) {
    const own = Array.from({ length: rowCount }, (_, index) => firstRow + index);
    const rows = own.filter((row) => required.every((set) => isIn(set, row)));
    const hasEnough = ([resource, term]) => sum(resource, rows, column) >= term.need * (1 - ROUNDING);
    if (rows.length && needs.every(hasEnough)) {
      found.push({ name, kind });
    }
    firstRow += rowCount;
  }
  return found;
}

function judge(queue, amounts) {
  for (const route of queue.routes) {
    const terms = termsOn(route, amounts);
    if ([...terms.values()].some((term) => term.refused)) {
      break;
    }
    if (!isWithinLimits(route, terms)) {
      continue;
    }
    const within = [route.vnodes];
    const groups = route.groups;
    if (groups && (groups.only || hostsFor(terms, [...within, groups.vnodes], "all").length)) {
      within.push(groups.vnodes);
    }
    const hosts = hostsFor(terms, [...within, data.up], "all");
    if (!hosts.length) {
      return { hosts, free: [] };
    }
    return { hosts, free: hostsFor(terms, [...within, data.up, route.taking_jobs], "idle") };
  }
  return { hosts: [], free: [], isRefused: true };
}

// Showing the answer. Only `textContent` is set, so a host's text stays text.

function element(tag, text) {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}

function conclusion({ hosts, free, isRefused }) {
  if (isRefused) {
    return "This queue does not take that request. Try another queue, or other numbers.";
  }
  if (!hosts.length) {
    return "No host of this queue that is up has all of that. Try another queue, or ask for less.";
  }
  return `${count(hosts.length, "host")} can run it, ${free.length.toLocaleString("en")} right now.`;
}

function itemsByKind({ hosts, free }) {
  const namesByKind = new Map();
  for (const { name, kind } of hosts) {
    if (!namesByKind.has(kind)) {
      namesByKind.set(kind, []);
    }
    namesByKind.get(kind).push(name);
  }
  return [...namesByKind].map(([kind, names]) => {
    const freeHere = free.filter((host) => host.kind === kind).length;
    const details = element("details", "");
    const title = `${count(names.length, "host")}, ${freeHere} with room: ${data.kinds[kind]}`;
    details.append(element("summary", title), element("p", names.join(" ")));
    const item = element("li", "");
    item.append(details);
    return item;
  });
}

function update() {
  byId("copy").textContent = "Copy";
  byId("copy").disabled = !byId("needs").checkValidity();
  if (byId("copy").disabled) {
    byId("qsub").textContent = "";
    byId("answer").textContent = "Give whole numbers, and at least 1 CPU and 1 GB.";
    byId("matches").replaceChildren();
    return;
  }
  const queue = data.queues[byId("queue").value];
  const amounts = readAmounts();
  const answer = judge(queue, amounts);
  byId("qsub").textContent = qsubLine(queue, amounts);
  byId("answer").textContent = conclusion(answer);
  byId("matches").replaceChildren(...itemsByKind(answer));
}

function copyLine() {
  getSelection().selectAllChildren(byId("qsub"));
  // The newer clipboard API does not exist on a page that comes over plain HTTP.
  byId("copy").textContent = document.execCommand("copy") ? "Copied" : "Selected";
}

function showAge() {
  const minutes = Math.floor((Date.now() - Date.parse(byId("made").dateTime)) / 60000);
  const isOld = minutes >= OLD_MINUTES;
  const age = isOld ? count(Math.floor(minutes / 60), "hour") : count(minutes, "minute");
  byId("age").textContent = minutes > 0 ? `, ${age} ago` : "";
  byId("age").className = isOld ? "old" : "";
}

showAge();
setInterval(showAge, 60000);
if (byId("needs")) {
  for (const type of ["input", "change"]) {
    byId("needs").addEventListener(type, (event) => {
      keepGpusAndCardsTogether(event.target);
      update();
    });
  }
  byId("needs").addEventListener("submit", (event) => event.preventDefault());
  byId("copy").addEventListener("click", copyLine);
  update();
}
