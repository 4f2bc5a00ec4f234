// The dialog that adds a model. Its markup is in index.html.

import { modulePath, upload } from "./api.js";
import { errorBox, fill, update } from "./dom.js";

const NAME = /^[\p{L}\p{N}_][\p{L}\p{M}\p{N}_.+@-]*$/u;
const NAME_RULE = "A name is letters, digits and _.+@-, and begins with a letter, a digit or _.";

const dialog = document.getElementById("upload");
const form = dialog.querySelector("form");
const progress = dialog.querySelector("progress");
const [status, fileLabel, nameNote, newVersion, keptOptions] = [
  "status",
  "file",
  "name-note",
  "new-version",
  "options",
].map((part) => document.getElementById(`upload-${part}`));
const NO_FILE = fileLabel.textContent;

let findModule;
let suggestedName = "";

export function setUpUpload({ moduleNamed, onUploaded }) {
  findModule = moduleNamed;
  document.getElementById("open-upload").onclick = openUpload;
  form.cancel.onclick = () => dialog.close();
  form.file.onchange = showChosenFile;
  form.module.oninput = showName;
  form.text.oninput = () => {
    form.file.value = "";
    showChosenFile();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    send(onUploaded);
  };
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", takeDroppedFile);
}

export function openUpload() {
  form.reset();
  showChosenFile();
  fill(status);
  dialog.showModal();
}

function takeDroppedFile(event) {
  if (!event.dataTransfer.files.length || event.target.type === "file") return;
  event.preventDefault();
  if (!dialog.open) openUpload();
  form.file.files = event.dataTransfer.files;
  showChosenFile();
}

/** The file suggests a name, unless one was typed. */
function showChosenFile() {
  const [file] = form.file.files;
  fileLabel.textContent = file?.name ?? NO_FILE;
  if (file && ["", suggestedName].includes(form.module.value)) {
    const stem = file.name.normalize().replace(/(\.tar)?\.[^.]*$/, "");
    suggestedName = stem.replace(/[^\p{L}\p{M}\p{N}_.+@-]+/gu, "_").replace(/^[\p{M}.+@-]+/u, "");
    form.module.value = suggestedName;
  }
  showName();
}

const typedName = () => form.module.value.trim().normalize();

/** Says what adding under the name would do. */
function showName() {
  const [name, module] = [typedName(), findModule(typedName())];
  const problem = form.module.value && !NAME.test(name) ? NAME_RULE : "";
  form.module.setCustomValidity(problem);
  const inUse = module && `${name} is in use, so this will be a new version of it.`;
  update(nameNote, problem || inUse);
  newVersion.hidden = !module;
  update(keptOptions, decodeURIComponent(optionsOf(module)).replaceAll("&", ", "));
  form.keep.parentElement.hidden = !keptOptions.textContent;
}

const optionsOf = (module) => new URLSearchParams(module?.options_query);

async function send(onUploaded) {
  const body = form.file.files[0] ?? form.text.value;
  if (!body) {
    fill(status, errorBox({ message: "Choose a file, or paste some text." }));
    return;
  }
  const query = optionsOf(form.keep.checked ? findModule(typedName()) : null);
  query.set("default", form.takeOver.checked);
  const closing = new AbortController(); // The server drops an upload whose sender has left.
  dialog.onclose = () => closing.abort();
  setBusy(true);
  try {
    const path = `${modulePath(typedName())}?${query}`;
    await onUploaded(await upload(path, body, { signal: closing.signal, onProgress }));
    dialog.close();
  } catch (error) {
    fill(status, !closing.signal.aborted && errorBox(error));
  } finally {
    setBusy(false);
  }
}

function setBusy(isBusy) {
  form.add.disabled = isBusy;
  progress.hidden = !isBusy;
  if (isBusy) onProgress(0);
}

function onProgress(fraction) {
  if (fraction < 1) progress.value = fraction;
  else progress.removeAttribute("value");
  fill(status, fraction < 1 ? `Uploading: ${Math.floor(fraction * 100)}%` : "Loading the model…");
}
