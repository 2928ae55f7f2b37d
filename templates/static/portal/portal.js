// Progressive enhancement of server-rendered pages.
"use strict";

function setCookie(name, value) {
  const secure = location.protocol === "https:" ? "; secure" : "";
  document.cookie = `${name}=${value}; path=/admin/; max-age=31536000; samesite=lax${secure}`;
}

setCookie("zone", Intl.DateTimeFormat().resolvedOptions().timeZone);

const currentMenuItem = document.querySelector(".sidebar [aria-current]");
currentMenuItem?.closest("nav").scrollTo(0, currentMenuItem.offsetTop - innerHeight + 160);

function onClick(selector, handler) {
  document.addEventListener("click", (event) => {
    const element = event.target.closest(selector);
    if (element) handler(element);
  });
}

onClick("[data-toggles]", (button) => {
  const isOpen = document.getElementById(button.dataset.toggles).classList.toggle("open");
  button.setAttribute("aria-expanded", isOpen);
});

onClick("[data-switches-theme]", () => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  setCookie("theme", root.dataset.theme);
});

onClick("[data-copies]", async (button) => {
  const source = document.getElementById(button.dataset.copies);
  const label = button.querySelector("span");
  button.dataset.label ??= label.textContent;
  try {
    await navigator.clipboard.writeText(source.textContent);
    label.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(source);
    label.textContent = "Press Ctrl+C";
  }
  setTimeout(() => (label.textContent = button.dataset.label), 3000);
});

onClick("body", () => {
  document.querySelector(".account[open]:not(:hover, :focus-within)")?.removeAttribute("open");
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".account[open]")?.removeAttribute("open");
  if (event.key === "/" && !event.target.closest("input, textarea, select")) {
    event.preventDefault();
    document.getElementById("search")?.select();
    document.getElementById("search")?.focus();
  }
});

// A double click must not post twice.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.ariaBusy === "true") return event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => (form.ariaBusy = null), 5000); // A download does not navigate away.
});

for (const form of document.querySelectorAll("[data-selection]:has([name=all])")) {
  const all = form.elements.all;
  const page = form.querySelector("[data-selects-page]");
  const rows = [...form.querySelectorAll("[name=selected]")];
  const update = ({ target }) => {
    if (target === all || target === page) rows.forEach((row) => (row.checked = target.checked));
    const count = rows.filter((row) => row.checked).length;
    page.checked = count === rows.length;
    all.checked &&= page.checked;
    const statusText = count ? `${count} selected` : "Select rows to act on them";
    form.querySelector("[data-selected]").textContent = all.checked ? "On every page" : statusText;
    form.querySelectorAll(".bulk button").forEach((button) => (button.disabled = !count));
  };
  form.addEventListener("change", update);
  addEventListener("pageshow", update);
  update({});
}

// Reloading a page that showed a secret must not post its form again.
const secretCard = document.querySelector("[data-shown-once]");
if (secretCard) history.replaceState(null, "", secretCard.dataset.shownOnce);

document.querySelector("[data-prints]")?.addEventListener("click", () => print());
