// The dialogs that add a model and take an API key. Their markup is in index.html.

import { apiKey, modulePath, setApiKey, upload } from "./api.js";
import { errorBox, fill } from "./dom.js";

const uploadDialog = document.getElementById("upload");
const uploadForm = uploadDialog.querySelector("form");
const uploadStatus = document.getElementById("upload-status");
const progress = uploadDialog.querySelector("progress");
const fileLabel = document.getElementById("upload-file");
const NO_FILE = fileLabel.textContent;

const keyDialog = document.getElementById("key");
const keyForm = keyDialog.querySelector("form");

export function setUpDialogs({ onUploaded, onNewKey }) {
  document.getElementById("open-upload").onclick = openUpload;
  document.getElementById("open-key").onclick = askForKey;
  uploadForm.cancel.onclick = () => uploadDialog.close();
  keyForm.cancel.onclick = () => keyDialog.close();

  uploadForm.file.onchange = showChosenFile;
  uploadForm.text.oninput = () => {
    uploadForm.file.value = "";
    showChosenFile();
  };
  uploadForm.onsubmit = (event) => {
    event.preventDefault();
    send(onUploaded);
  };
  keyForm.onsubmit = (event) => {
    event.preventDefault();
    setApiKey(keyForm.key.value.trim());
    keyDialog.close();
    onNewKey();
  };
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", takeDroppedFile);
}

export function askForKey() {
  keyForm.key.value = apiKey();
  keyDialog.showModal();
}

export function openUpload() {
  uploadForm.reset();
  showChosenFile();
  fill(uploadStatus);
  uploadDialog.showModal();
}

function takeDroppedFile(event) {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  if (!uploadDialog.open) openUpload();
  uploadForm.file.files = event.dataTransfer.files;
  showChosenFile();
}

function showChosenFile() {
  const [file] = uploadForm.file.files;
  fileLabel.textContent = file?.name ?? NO_FILE;
  if (file) uploadForm.module.value = file.name.replace(/\.[^.]*$/, "").replace(/[^\w.+@-]+/g, "_");
}

async function send(onUploaded) {
  const body = uploadForm.file.files[0] ?? uploadForm.text.value;
  if (!body) {
    fill(uploadStatus, errorBox({ message: "Choose a file, or paste some text." }));
    return;
  }
  const closing = new AbortController();
  uploadDialog.onclose = () => closing.abort();
  setBusy(true);
  try {
    const path = modulePath(uploadForm.module.value.trim());
    await onUploaded(
      await upload(path, body, { signal: closing.signal, onProgress: showProgress }),
    );
    uploadDialog.close();
  } catch (error) {
    fill(uploadStatus, errorBox(error));
  } finally {
    setBusy(false);
  }
}

function setBusy(isBusy) {
  uploadForm.add.disabled = isBusy;
  progress.hidden = !isBusy;
  if (isBusy) showProgress(0);
}

function showProgress(fraction) {
  if (fraction < 1) progress.value = fraction;
  else progress.removeAttribute("value");
  fill(
    uploadStatus,
    fraction < 1 ? `Uploading: ${Math.floor(fraction * 100)}%` : "Loading the model…",
  );
}
