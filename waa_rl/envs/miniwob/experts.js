// Scripted experts. Each reads the DOM as it stands, and gives an element to click or a text to type.
(() => {
  const one = (selector) => document.querySelector(selector);
  const all = (selector) => [...document.querySelectorAll(selector)];
  const labelled = (selector, text) => all(selector).find((element) => element.textContent.trim() === text);
  const quoted = (asked) => [...asked.matchAll(/"([^"]*)"/g)].map((match) => match[1]);
  const fill = (field, text) => field.value !== text && (document.activeElement === field ? text : field);

  const EXPERTS = {
    "click-test": () => one("#subbtn"),
    "click-test-2": () => one("#subbtn"),
    "click-button": (asked) => labelled("#area button", quoted(asked)[0]),
    "click-button-sequence": () => one(buttonsPushed.length ? "#subbtn2" : "#subbtn"),
    "click-checkboxes": (asked) => {
      const wanted = asked.match(/^Select (.*) and click/)[1].split(", ");
      const wrong = (label) => label.control.checked !== wanted.includes(label.textContent.trim());
      return all("#area label").find(wrong) ?? one("#subbtn");
    },
    "click-collapsible": () => one(one(".ui-accordion-content-active") ? "#subbtn" : "#area h3"),
    "click-color": (asked) => one(`#area [data-color="${asked.split(" ")[3]}"]`),
    "click-dialog": () => one("button.ui-button"),
    "click-dialog-2": (asked) => labelled("button.ui-button", quoted(asked)[0].replace(/^x$/, "Close")),
    "click-link": (asked) => labelled(".alink", quoted(asked)[0]),
    "click-option": (asked) => {
      const label = labelled("#area label", asked.match(/^Select (.*) and click/)[1]);
      return label.control.checked ? one("#subbtn") : label;
    },
    "click-tab": (asked) => one(`a[href="#tabs-${asked.match(/\d/)[0]}"]`),
    "click-widget": (asked) => one(`[data-type="${quoted(asked)[0]}"]`),
    "enter-text": (asked) => fill(one("#tt"), quoted(asked)[0]) || one("#subbtn"),
    "focus-text": () => one("#tt"),
    "focus-text-2": (asked) => one(`#tt${asked.match(/\d/)[0]}`),
    "login-user": (asked) =>
      fill(one("#username"), quoted(asked)[0]) || fill(one("#password"), quoted(asked)[1]) || one("#subbtn"),
  };

  // The uncovered point nearest the centre: on a tenth of the screen if one is inside, as one digit can name that.
  function pointIn(element, width, height) {
    const box = element.getBoundingClientRect();
    const distance = ([x, y]) => Math.hypot(x - (box.left + box.right) / 2, y - (box.top + box.bottom) / 2);
    for (const parts of [10, 50]) {
      const points = Array.from({ length: parts ** 2 }, (_, index) => [
        Math.floor(((index % parts) * width) / parts),
        Math.floor((Math.floor(index / parts) * height) / parts),
      ]);
      const found = points
        .filter(([x, y]) => x >= box.left && x < box.right && y >= box.top && y < box.bottom)
        .sort((a, b) => distance(a) - distance(b))
        .find(([x, y]) => element.contains(document.elementFromPoint(x, y)));
      if (found) return { type: "click", x: found[0], y: found[1] };
    }
    return null;
  }

  waaRl.expert = (task, width, height) => {
    const next = EXPERTS[task](core.getUtterance());
    return typeof next === "string" ? { type: "type", text: next } : next && pointIn(next, width, height);
  };
})();
