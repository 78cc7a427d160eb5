const MINUTE = 60_000, opened = Date.now();
const { written, staleMinutes } = document.body.dataset;

// A page that nothing rewrites would stay green for ever, so it watches its own age.
function showAge() {
  if (!staleMinutes || Date.now() - Date.parse(written) < staleMinutes * MINUTE) return;
  document.body.classList.add("stale");
  document.getElementById("stale").hidden = false;
  document.title = "Out of date · positions";
}

// A reload would close the section that a person is reading, or drop what they have selected.
function reloadIfIdle() {
  const isInUse = document.querySelector("details[open], :focus-visible") || String(getSelection());
  if (Date.now() - opened >= 5 * MINUTE && !isInUse) location.reload();
}

showAge();
setInterval(() => (showAge(), reloadIfIdle()), MINUTE / 2);

for (const button of document.querySelectorAll(".copyable button")) {
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(button.previousElementSibling);
    // Unlike navigator.clipboard, this also works on a page that is served over plain HTTP.
    if (document.execCommand("copy")) button.textContent = "Copied";
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
}
