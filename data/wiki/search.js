// Hides the entries that lack a word of the query, which `?q=` can give too.
const box = /** @type {HTMLInputElement} */ (document.getElementById("_search"));
const found = /** @type {HTMLElement} */ (document.getElementById("_found"));
const entries = [...document.querySelectorAll("article")].map((element) => ({
  element,
  text: `${element.closest("section")?.querySelector("h2")?.textContent ?? ""} ${element.textContent}`.toLowerCase(),
}));

/** @returns {void} */
function search() {
  const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const { element, text } of entries) element.hidden = !words.every((word) => text.includes(word));
  for (const section of document.querySelectorAll("section")) section.hidden = !section.querySelector("article:not([hidden])");
  const count = entries.filter(({ element }) => !element.hidden).length;
  found.textContent = !words.length ? "" : count ? `${count} found` : "Nothing has all of those words.";
  document.body.classList.toggle("searching", words.length > 0);
}

box.hidden = false;
box.value = new URLSearchParams(location.search).get("q") ?? "";
box.addEventListener("input", search);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === box) return;
  event.preventDefault();
  box.focus();
});
search();
