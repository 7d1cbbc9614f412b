const AT_ONCE = 2;

for (const browser of document.querySelectorAll(".browser")) {
  const examples = [...browser.querySelectorAll(".example")];
  const [words, file, earlier, later] = browser.querySelectorAll(".controls input, .controls select, .controls button");
  let start = 0;

  function show(step) {
    const sought = words.value.trim().toLowerCase();
    const matching = examples.filter(
      (example) => [example.dataset.file, ""].includes(file.value) && example.textContent.toLowerCase().includes(sought),
    );
    start = step ? start + step : 0;
    const shown = matching.slice(start, start + AT_ONCE);
    for (const example of examples) example.hidden = !shown.includes(example);
    browser.querySelector("output").value = `${shown.length ? start + 1 : 0}–${start + shown.length} / ${matching.length}`;
    earlier.disabled = start === 0;
    later.disabled = start + AT_ONCE >= matching.length;
  }

  words.oninput = file.onchange = () => show(0);
  earlier.onclick = () => show(-AT_ONCE);
  later.onclick = () => show(AT_ONCE);
  show(0);
}

for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.onclick = () => (document.querySelector(link.hash).open = true);
}

let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const section of folded) section.open = true;
});
addEventListener("afterprint", () => folded.forEach((section) => (section.open = false)));
