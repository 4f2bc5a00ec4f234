// The server's native API, under whatever prefix the console itself was served from.

const ROOT = new URL("../", import.meta.url);
const KEY_ITEM = `jitserve key for ${ROOT.pathname}`;
const LONG_INTEGER = /[[,:]-?\d{16,}[,\]}]/;
const PATIENCE_SECONDS = 5;

class ApiError extends Error {
  constructor(status, { code, message, path, traceback }) {
    super(message);
    Object.assign(this, { status, code, path, traceback });
  }
}

export const urlOf = (path) => new URL(path, ROOT).href;
export const modulePath = (name) => `v1/modules/${encodeURIComponent(name)}`;
export const methodPath = (name, method) =>
  `${modulePath(name)}/methods/${encodeURIComponent(method)}`;

export const apiKey = () => sessionStorage.getItem(KEY_ITEM) ?? "";
export const setApiKey = (key) => sessionStorage.setItem(KEY_ITEM, key);

export const isDenied = (error) => error.status === 401 || error.status === 403;

export async function request(path, options) {
  return parseJson(await requestText(path, options));
}

/** For what is polled: a server that takes long over it counts as one that does not answer. */
export async function promptText(path, signal = new AbortController().signal) {
  const patience = AbortSignal.timeout(PATIENCE_SECONDS * 1000);
  try {
    return await requestText(path, { signal: AbortSignal.any([signal, patience]) });
  } catch (error) {
    throw patience.aborted ? unreachable() : error;
  }
}

export const promptly = async (path, signal) => parseJson(await promptText(path, signal));

export async function requestText(path, { method = "GET", body, signal } = {}) {
  let response, text;
  try {
    response = await fetch(urlOf(path), { method, body, signal, headers: headers() });
    text = await response.text();
  } catch (error) {
    throw signal?.aborted ? error : unreachable();
  }
  if (!response.ok) throw refusal(response.status, text);
  return text;
}

/** A PUT that reports the fraction sent, which `fetch` cannot do. */
export function upload(path, body, { signal, onProgress }) {
  return new Promise((resolve, reject) => {
    const transfer = new XMLHttpRequest();
    transfer.open("PUT", urlOf(path));
    for (const header of Object.entries(headers())) transfer.setRequestHeader(...header);
    transfer.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    transfer.onloadend = () => {
      const { status, responseText } = transfer;
      if (status >= 200 && status < 300) resolve(parseJson(responseText));
      else reject(status ? refusal(status, responseText) : unreachable());
    };
    signal.addEventListener("abort", () => transfer.abort());
    transfer.send(body);
  });
}

/** An integer past 2^53 becomes a BigInt, in browsers that show a reviver its digits. */
export function parseJson(text) {
  if (!LONG_INTEGER.test(text)) return JSON.parse(text || "null");
  return JSON.parse(text, (_, value, context) =>
    !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source)
      ? BigInt(context.source)
      : value,
  );
}

function headers() {
  const keyAsBytes = String.fromCharCode(...new TextEncoder().encode(apiKey()));
  return keyAsBytes ? { Authorization: `Bearer ${keyAsBytes}` } : {};
}

function unreachable() {
  return new ApiError(0, { code: "unreachable", message: "The server did not answer." });
}

function refusal(status, text) {
  try {
    return new ApiError(status, JSON.parse(text).error);
  } catch {
    return new ApiError(status, {
      code: `HTTP ${status}`,
      message: "The reply is not jitserve's.",
    });
  }
}
