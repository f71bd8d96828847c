// What would trouble a reader of the page as it is now laid out, given the smallest legible letters in pixels.
(smallest) => {
  const faults = new Set(), all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const printing = matchMedia("print").matches, width = document.documentElement.clientWidth;
  const scale = (shown, svg) => shown.getBoundingClientRect().width / svg.viewBox.baseVal.width;
  const legible = (size, text) => size >= smallest || faults.add(`small text: ${text}`);

  for (const fold of all("details")) {
    if (printing && !fold.lastElementChild.checkVisibility()) faults.add("a fold is not printed");
    fold.dataset.wasOpen = fold.open;
    fold.open = true;
  }
  if (document.documentElement.scrollWidth > width) faults.add("wider than the page");
  if (printing && all(".wide").some((it) => it.scrollWidth > it.clientWidth + 1)) faults.add("a table is cut off");

  for (const it of all("body *")) {
    if (![...it.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim())) continue;
    const svg = it.ownerSVGElement;
    legible(parseFloat(getComputedStyle(it).fontSize) * (svg ? scale(svg, svg) : 1), it.textContent);
  }

  for (const image of all("img")) {
    if (!image.naturalWidth) faults.add("an image is broken");
    if (!image.src.startsWith("data:image/svg")) continue;
    const svg = new DOMParser().parseFromString(atob(image.src.split(",")[1]), "image/svg+xml").documentElement;
    for (const text of all("text", svg)) {
      const size = /([\d.]+)px/.exec(text.getAttribute("style"));
      if (size) legible(size[1] * scale(image, svg), text.textContent);
    }
    // Without its colour, what is left of a legend's entry is its dashes and the outline of its marker.
    const looks = all("[id^=legend] > [id^=line2d]", svg).map((entry) => {
      const marker = entry.querySelector("use")?.getAttribute("xlink:href");
      return [/dasharray: [^;]*/.exec(entry.innerHTML), marker && svg.querySelector(marker).getAttribute("d")].join();
    });
    if (new Set(looks).size < looks.length) faults.add("lines differ by colour alone");
  }

  const signs = new Map(all(".finding").map((it) => [it.className, getComputedStyle(it.children[0], "::before").content]));
  if (new Set(signs.values()).size < signs.size) faults.add("findings differ by colour alone");

  for (const fold of all("details")) fold.open = fold.dataset.wasOpen === "true";
  return [...faults];
}
