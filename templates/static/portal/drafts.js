// Keeps a submitted form's fields across signing in again. They stay in this tab's session
// storage, so the server stores nothing for a visitor who is not signed in.
"use strict";

const DRAFT_KEY = "draft";
const signedInUser = document.querySelector("[data-user]")?.dataset.user;

function saveDraft(draft) {
  try {
    sessionStorage.setItem(DRAFT_KEY, JSON.stringify(draft));
  } catch {
    // Storage is disabled or full. The form is still submitted.
  }
}

function popDraft() {
  try {
    const draft = JSON.parse(sessionStorage.getItem(DRAFT_KEY));
    sessionStorage.removeItem(DRAFT_KEY);
    return draft;
  } catch {
    return null;
  }
}

// With `is_draft`, the server renders the form with these fields and performs nothing.
function reopenForm({ url, fields }) {
  const form = Object.assign(document.createElement("form"), { method: "post", action: url });
  const csrfToken = document.querySelector("[name=csrfmiddlewaretoken]").value;
  for (const [name, value] of [...fields, ["csrfmiddlewaretoken", csrfToken], ["is_draft", "1"]]) {
    form.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
  }
  document.body.append(form);
  form.submit();
}

// A draft lasts only until the next page, unless that page interrupted the submission. It then
// lasts until someone is signed in, and is reopened only for the user who typed it.
function resumeDraft() {
  const draft = popDraft();
  if (!draft) return;
  draft.isInterrupted ||= document.querySelector("[data-interrupts-form]") !== null;
  if (!draft.isInterrupted) return;
  if (signedInUser === undefined) saveDraft(draft);
  else if (signedInUser === draft.user) reopenForm(draft);
}

document.addEventListener("submit", ({ target: form, submitter }) => {
  if (!form.matches("[data-keeps-draft]")) return;
  const fields = [...new FormData(form)].filter(([name]) => name !== "csrfmiddlewaretoken");
  const url = submitter?.getAttribute("formaction") ?? location.href;
  saveDraft({ url, fields, user: signedInUser });
});

resumeDraft();
