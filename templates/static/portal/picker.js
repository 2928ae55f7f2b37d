// The ARIA combobox of `broker.portal.pickers`. Without this script, it is a plain text input.
"use strict";

const PICKER_DEBOUNCE_MS = 120;

class Picker {
  static instances = new WeakMap();

  static find(element) {
    const root = element.closest?.(".picker");
    if (root && !Picker.instances.has(root)) Picker.instances.set(root, new Picker(root));
    return Picker.instances.get(root);
  }

  constructor(root) {
    this.root = root;
    this.input = root.querySelector("[role=combobox]");
    this.chosen = root.querySelector(".chosen"); // Null unless several values can be picked.
    this.popup = root.querySelector(".popup");
    this.list = root.querySelector("[role=listbox]");
    this.status = root.querySelector("[aria-live]");
    this.choices = [];
    this.activeIndex = -1;
  }

  // Resolves to whether the popup is open. An error, such as an expired session, leaves it closed.
  async open(query = this.input.value) {
    this.cancelRequest();
    const { signal } = (this.request = new AbortController());
    const { choices: url, kind, kindField } = this.root.dataset;
    const parameters = { kind: kind || this.input.form.elements[kindField].value, q: query };
    try {
      const response = await fetch(`${url}?${new URLSearchParams(parameters)}`, { signal });
      const { choices, hasMore } = await response.json();
      const isComplete = !this.chosen && choices?.length === 1 && choices[0].value === query;
      if (choices && !isComplete) this.show(choices, hasMore);
      else this.close();
    } catch {
      if (!signal.aborted) this.close();
    }
    return !signal.aborted && !this.popup.hidden;
  }

  show(choices, hasMore) {
    this.choices = choices;
    this.list.replaceChildren(...choices.map((choice, index) => this.buildOption(choice, index)));
    const hint = hasMore ? "There are more. Keep typing." : choices.length ? "" : "Nothing in the list matches.";
    this.popup.querySelector("p").textContent = hint;
    this.status.textContent = `${choices.length} suggested. ${hint}`;
    this.popup.hidden = false;
    this.input.ariaExpanded = String(choices.length > 0);
    this.activate(-1);
  }

  buildOption(choice, index) {
    const option = Object.assign(document.createElement("li"), { id: `${this.list.id}-${index}`, role: "option" });
    option.append(this.buildText(choice));
    return option;
  }

  buildText({ value, detail }) {
    const text = Object.assign(document.createElement("span"), { textContent: value });
    if (detail) text.append(" ", Object.assign(document.createElement("small"), { textContent: detail }));
    return text;
  }

  activate(index) {
    this.activeIndex = index;
    [...this.list.children].forEach((option, n) => (option.ariaSelected = String(n === index)));
    const option = this.list.children[index];
    option?.scrollIntoView({ block: "nearest" });
    if (option) this.input.setAttribute("aria-activedescendant", option.id);
    else this.input.removeAttribute("aria-activedescendant");
  }

  pick(choice) {
    this.close();
    this.input.value = this.chosen ? "" : choice.value;
    if (!this.chosen) return;
    const existing = [...this.chosen.querySelectorAll("input")].find((box) => box.value === choice.value);
    const box = existing ?? document.createElement("input");
    Object.assign(box, { type: "checkbox", name: this.input.name, value: choice.value, checked: true });
    if (!existing) this.chosen.appendChild(document.createElement("label")).append(box, this.buildText(choice));
    this.status.textContent = `Added ${choice.value}.`;
  }

  cancelRequest() {
    clearTimeout(this.timer);
    this.request?.abort();
  }

  close() {
    this.cancelRequest();
    this.popup.hidden = true;
    this.input.ariaExpanded = "false";
    this.activate(-1);
  }

  handleInput() {
    this.cancelRequest();
    this.choices = []; // They match the previous text, so no key may pick one.
    this.activate(-1);
    this.timer = setTimeout(() => this.open(), PICKER_DEBOUNCE_MS);
  }

  async handleKey(event) {
    const isCurrent = !this.popup.hidden && this.choices.length > 0;
    if (event.key === "Escape") {
      this.close();
    } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      if (!isCurrent && !(await this.open(this.popup.hidden && this.isUnedited() ? "" : undefined))) return;
      const count = this.choices.length;
      const next = event.key === "ArrowDown" ? this.activeIndex + 1 : Math.max(this.activeIndex, 0) - 1;
      if (count) this.activate((next + count) % count);
    } else if (event.key === "Enter" && this.activeIndex >= 0) {
      event.preventDefault();
      this.pick(this.choices[this.activeIndex]);
    } else if (event.key === "Enter" && this.chosen && this.input.value.trim()) {
      event.preventDefault(); // It ends one member's name, and must not submit the form.
      if ((await this.open()) && this.choices.length === 1) this.pick(this.choices[0]);
    }
  }

  // A value that the form opened with would otherwise hide every alternative to it.
  isUnedited() {
    return this.input.value === this.input.defaultValue;
  }
}

function onCombobox(type, handler) {
  document.addEventListener(type, (event) => {
    if (event.target.matches?.(".picker [role=combobox]")) handler(Picker.find(event.target), event);
  });
}

onCombobox("input", (picker) => picker.handleInput());
onCombobox("keydown", (picker, event) => event.isComposing || picker.handleKey(event));
onCombobox("click", (picker) => picker.open(picker.isUnedited() ? "" : undefined));
onCombobox("focusout", (picker) => picker.close());

// The input keeps the focus, or the popup would close before the click.
document.addEventListener("mousedown", (event) => {
  if (event.target.closest(".picker .popup")) event.preventDefault();
});
document.addEventListener("click", (event) => {
  const option = event.target.closest(".picker [role=option]");
  const picker = option && Picker.find(option);
  const choice = picker?.choices[[...picker.list.children].indexOf(option)];
  if (choice) picker.pick(choice);
});
