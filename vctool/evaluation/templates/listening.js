const DEBOUNCE_MS = 500; // an earlier click on an answered trial was meant for the previous screen
const storagePrefix = `vctool-${test.id}`;
const getElement = (id) => document.getElementById(id);
const player = new Audio();
const unstoredSittings = new Map(); // by id, when localStorage is unavailable
const answeredSittingIds = new Set(); // of the sittings that were answered in this tab
let state = null; // the current sitting, which is one listener's pass through the test
let renderTime = 0;

const getRevision = (sitting) => sitting?.revision ?? 0;
const countAnswers = (sitting) => Object.keys(sitting.answers).length;
const isDownloaded = (sitting) => sitting.saved === getRevision(sitting);
const hasUnsavedAnswers = (sitting) => countAnswers(sitting) > 0 && !isDownloaded(sitting);
const getFileName = (sitting) => `results-${sitting.sitting}-${getRevision(sitting)}.json`;
const normaliseName = (name) => name.normalize("NFC").toLowerCase().replace(/\s+/g, " ");

// Each sitting has a storage key of its own, so that no listener's answers replace another's.
function listStoredEntries() {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(storagePrefix));
    return keys.map((key) => [key, JSON.parse(localStorage.getItem(key))]).filter(([, sitting]) => sitting);
  } catch {
    getElement("blocked").hidden = false;
    return [];
  }
}

function loadSittings() {
  const sittings = new Map();
  for (const [, sitting] of listStoredEntries()) {
    if (getRevision(sitting) >= getRevision(sittings.get(sitting.sitting))) sittings.set(sitting.sitting, sitting);
  }
  return new Map([...sittings, ...unstoredSittings]);
}

function storeSitting(sitting) {
  try {
    localStorage.setItem(`${storagePrefix}-${sitting.sitting}`, JSON.stringify(sitting));
  } catch {
    unstoredSittings.set(sitting.sitting, sitting);
    getElement("blocked").hidden = false;
  }
  renderSitting(sitting);
}

// If another tab has stored a later revision, this tab shows it and discards `values`.
function updateSitting(values) {
  const stored = loadSittings().get(state.sitting) ?? state;
  if (getRevision(stored) > getRevision(state)) renderSitting(stored);
  else storeSitting({ ...(getRevision(stored) < getRevision(state) ? state : stored), ...values });
}

function removeSitting(id) {
  const sitting = loadSittings().get(id);
  const caution = sitting && isDownloaded(sitting) ? "Check first that the results file was downloaded." : "They are not saved.";
  if (sitting && !confirm(`Remove the answers of ${sitting.listener} from this browser? ${caution}`)) return;
  for (const [key, stored] of listStoredEntries()) if (stored.sitting === id) localStorage.removeItem(key);
  unstoredSittings.delete(id);
  renderSitting(null);
}

// Trials are grouped by kind, and shuffled within each group.
function shuffleTrials() {
  const sortKeys = test.trials.map((trial) => test.blocks.indexOf(trial.kind) + Math.random());
  return [...sortKeys.keys()].sort((a, b) => sortKeys[a] - sortKeys[b]);
}

function createButton(key, label, onclick) {
  const button = Object.assign(document.createElement("button"), { type: "button", onclick });
  if (key) {
    button.dataset.key = key.toLowerCase();
    button.append(Object.assign(document.createElement("kbd"), { textContent: key }));
  }
  button.append(label);
  return button;
}

function renderTrial(trial) {
  const kind = test.kinds[trial.kind];
  const unplayedClips = new Set(trial.id in state.answers ? [] : trial.clips);
  const choiceButtons = kind.choices.map((label, index) => {
    const button = createButton(`${index + 1}`, label, (event) => {
      if (event.detail > 1 || (performance.now() - renderTime < DEBOUNCE_MS && trial.id in state.answers)) return;
      const answers = { ...state.answers, [trial.id]: index + 1 };
      answeredSittingIds.add(state.sitting);
      updateSitting({ answers, place: state.place + 1, revision: getRevision(state) + 1 });
    });
    button.classList.toggle("on", state.answers[trial.id] === index + 1);
    return button;
  });
  const updateChoices = () => {
    for (const button of choiceButtons) button.disabled = unplayedClips.size > 0;
    getElement("hint").textContent = unplayedClips.size ? "Hear every clip to its end, then choose." : "Choose one, or listen again.";
  };
  const highlightClip = (active) => clipButtons.forEach((button, index) => button.classList.toggle("on", index === active));
  const clipButtons = kind.clips.map(([key, label], index) =>
    createButton(key, label, () => {
      player.src = `audio/${trial.clips[index]}.wav`;
      player.onplaying = () => highlightClip(index);
      player.onended = () => {
        highlightClip(null);
        unplayedClips.delete(trial.clips[index]);
        updateChoices();
      };
      player.onerror = () => {
        player.onended = null; // without an output device, Firefox fires "ended" straight after "error"
        highlightClip(null);
        getElement("hint").textContent =
          "This clip cannot be played. Check your sound output, and that the audio folder is beside this page.";
      };
      player.play().catch(() => {}); // starting another clip rejects the promise
    }),
  );
  getElement("progress").value = state.place;
  getElement("count").textContent = `Question ${state.place + 1} of ${test.trials.length}`;
  getElement("question").textContent = kind.question;
  getElement("clips").replaceChildren(...clipButtons);
  getElement("choices").replaceChildren(...choiceButtons);
  updateChoices();
}

function renderWelcome() {
  const rows = [...loadSittings().values()].map((sitting) => {
    const progress = `${countAnswers(sitting)} of ${test.trials.length} answered`;
    const label = `Continue as ${sitting.listener}: ${progress}, ${isDownloaded(sitting) ? "download started" : "not saved"}`;
    const row = document.createElement("p");
    row.append(
      createButton("", label, () => renderSitting(loadSittings().get(sitting.sitting))),
      createButton("", "Remove", () => removeSitting(sitting.sitting)),
    );
    return row;
  });
  getElement("sittings").replaceChildren(...rows);
  getElement("listener").focus();
}

// A page cannot tell whether the browser completed a download, so the status does not say that it did.
function renderStatus(isFinished) {
  const status = getElement("status");
  status.className = isDownloaded(state) ? "note" : "warning";
  status.textContent = isFinished ? "Your results are not saved yet." : "";
  if (isDownloaded(state)) {
    status.textContent =
      `The browser was asked to download ${getFileName(state)}. Check that it is among your downloads, and send it ` +
      "to the person who asked you to listen. If it is missing, allow downloads and save again.";
  }
}

function renderSitting(sitting) {
  state = sitting;
  renderTime = performance.now();
  player.pause();
  player.onplaying = player.onended = player.onerror = null;
  document.activeElement?.blur();
  const trial = state && test.trials[state.order[state.place]];
  getElement("welcome").hidden = !!state;
  for (const id of ["who", "status", "navigation"]) getElement(id).hidden = !state;
  getElement("trial").hidden = !trial;
  getElement("end").hidden = getElement("remove").hidden = !state || !!trial;
  if (!state) return renderWelcome();
  getElement("name").textContent = state.listener;
  getElement("back").disabled = !state.place;
  getElement("forward").disabled = !trial || !(trial.id in state.answers);
  getElement("save").disabled = !countAnswers(state);
  getElement("save").classList.toggle("main", !trial);
  renderStatus(!trial);
  if (trial) renderTrial(trial);
}

function downloadResults() {
  const stored = loadSittings().get(state.sitting);
  if (getRevision(stored) > getRevision(state)) state = stored;
  const { listener, sitting, answers, revision = 0 } = state;
  const text = JSON.stringify({ test: test.id, listener, sitting, revision, answers });
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: getFileName(state) }).click();
  updateSitting({ saved: revision });
}

// A key that types a Latin letter or a digit goes by that character, as its label says. Any other goes by position.
function getShortcut(event) {
  return (/^[a-z0-9]$/i.test(event.key) ? event.key : event.code.replace(/^(Key|Digit)/, "")).toLowerCase();
}

getElement("welcome").onsubmit = (event) => {
  event.preventDefault();
  const listener = getElement("listener").value.trim();
  event.target.reset();
  const existing = [...loadSittings().values()].find((item) => normaliseName(item.listener) === normaliseName(listener));
  if (existing) {
    const progress = `${existing.listener} has answered ${countAnswers(existing)} of ${test.trials.length} here.`;
    if (confirm(`${progress} Continue with those answers? If you are someone else, cancel and use another name.`)) {
      renderSitting(existing);
    }
    return;
  }
  const sitting = Math.random().toString(36).slice(2, 10);
  storeSitting({ listener, sitting, order: shuffleTrials(), place: 0, answers: {}, revision: 0 });
};
getElement("back").onclick = () => updateSitting({ place: state.place - 1 });
getElement("forward").onclick = () => updateSitting({ place: state.place + 1 });
getElement("restart").onclick = () => renderSitting(null);
getElement("remove").onclick = () => removeSitting(state.sitting);
getElement("save").onclick = downloadResults;
window.onstorage = (event) => {
  if (!state) renderWelcome();
  else if (event.key === `${storagePrefix}-${state.sitting}`) renderSitting(JSON.parse(event.newValue));
};
// localStorage is no guarantee: a page on file:// occasionally finds it empty after a reload.
window.onbeforeunload = (event) => {
  const sittings = [...loadSittings().values()].filter((sitting) => answeredSittingIds.has(sitting.sitting));
  if ([...sittings, ...(state ? [state] : [])].some(hasUnsavedAnswers)) event.preventDefault();
};
// A click does not move the focus, so that Space presses only a button that was focused by keyboard.
document.onmousedown = (event) => {
  if (event.target.closest("button")) event.preventDefault();
};
document.onkeydown = (event) => {
  if (!state || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const shortcut = getShortcut(event);
  if (shortcut === "space" && event.target.closest("button")) return;
  const button = [...document.querySelectorAll("[data-key]")].find((item) => item.dataset.key === shortcut && item.offsetParent);
  if (button) {
    event.preventDefault();
    button.click();
  }
};
renderSitting(null);
