// The dialog that takes an API key. Its markup is in index.html.

import { apiKey, setApiKey } from "./api.js";

const dialog = document.getElementById("key");
const form = dialog.querySelector("form");

export function setUpKeyDialog(onNewKey) {
  document.getElementById("open-key").onclick = askForKey;
  form.cancel.onclick = () => dialog.close();
  form.onsubmit = (event) => {
    event.preventDefault();
    setApiKey(form.key.value.trim());
    dialog.close();
    onNewKey();
  };
}

export function askForKey() {
  form.key.value = apiKey();
  dialog.showModal();
}
