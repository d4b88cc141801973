// The form that submits a policy.

import { requestJson } from "./api.js";
import { byId, showElapsedTime } from "./dom.js";
import { state } from "./state.js";

const form = byId("submit");
let isSubmitting = false;

// A job's stored error is worded for API clients.
export const translateFieldNames = (text) => text.replace(/\bin task_name\b/g, "in the Contract field");

function updateFieldVisibility() {
  const show = (label, shown) => (label.hidden = label.querySelector("input").disabled = !shown);
  for (const label of form.querySelectorAll("[data-source]")) show(label, label.dataset.source === byId("source").value);
  show(byId("contract-file"), byId("own-contract").selected);
}

// Name each rejected field by its label, mark it and focus it.
function showError({ message, fields = {} }) {
  const controls = [...form.elements].filter((control) => !control.disabled && Object.hasOwn(fields, control.name));
  const lines = controls.map((control) => `${control.labels[0].firstChild.data.trim()}: ${fields[control.name]}`);
  byId("submit-error").textContent = lines.join("\n") || message;
  for (const control of controls) control.ariaInvalid = "true";
  controls[0]?.focus();
}

// A browser reports a rejection in mid-upload as a lost connection, so the size is validated before sending.
function validateUploadSize(body) {
  const files = [...body].filter(([, value]) => value instanceof File).toSorted(([, a], [, b]) => b.size - a.size);
  const limitMb = state.server?.max_upload_mb;
  if (files.reduce((byteCount, [, file]) => byteCount + file.size, 0) > limitMb * 1e6) {
    const message = `The files are larger than ${limitMb} MB, this server's limit.`;
    throw Object.assign(new Error(message), { fields: { [files[0][0]]: message } });
  }
}

async function submitForm(event) {
  event.preventDefault();
  if (isSubmitting) return; // disabling the button would drop its focus
  isSubmitting = true;
  byId("submit-error").textContent = "";
  for (const control of form.elements) control.ariaInvalid = null;
  try {
    const body = new FormData(form);
    validateUploadSize(body);
    const reply = requestJson("jobs", { method: "POST", body });
    location.hash = (await showElapsedTime(byId("submit-status"), "Submitting…", reply)).task_id;
  } catch (error) {
    showError(error);
  }
  byId("submit-status").textContent = "";
  isSubmitting = false;
}

export function renderForm({ server }) {
  const select = byId("contract");
  if (select.lastElementChild === byId("own-contract")) select.append(...server.contracts.map((name) => new Option(name)));
}

form.onchange = updateFieldVisibility;
form.onsubmit = submitForm;
updateFieldVisibility();
