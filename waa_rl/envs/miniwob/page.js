// Starts an episode in a MiniWoB++ page, and reads the page's verdict on it.
(() => {
  let begun = false;

  // A screenshot shows neither the browser's dialogs and menus nor its drop-down lists, and they would swallow input.
  window.alert = window.confirm = window.prompt = window.open = () => null;
  for (const kind of ["contextmenu", "dragstart"]) addEventListener(kind, (event) => event.preventDefault());
  // On Linux the middle button pastes the last selection, which may be an earlier episode's. Windows has no such thing.
  for (const kind of ["mouseup", "auxclick"]) {
    addEventListener(kind, (event) => event.button === 1 && event.preventDefault(), true);
  }
  const style = new CSSStyleSheet();
  style.replaceSync(`
    * { caret-animation: manual }
    select:not([multiple], [size]), ::picker(select) { appearance: base-select }
    :where(select:not([multiple], [size])) { min-block-size: 0; padding: 1px 3px; font: 13.333px Arial }
    :where(select:not([multiple], [size]) option) { min-block-size: 0 }
  `);
  document.adoptedStyleSheets = [style];

  waaRl.begin = async (seed, split, milliseconds) => {
    while (document.readyState !== "complete" || !window.core?.cover_div) await waaRl.pause(2);
    core.endEpisode(0);
    document.activeElement?.blur();
    Math.seedrandom(seed);
    core.setDataMode(split);
    core.startEpisodeReal();
    // The page pays only while EP_TIMER is set, so its time limit is cancelled and the variable left alone.
    clearTimeout(core.EP_TIMER);
    core.clearTimer();
    while (!WOB_TASK_READY) await waaRl.pause(2);
    begun = true;
    await waaRl.advance(milliseconds);
    const asked = core.getUtterance();
    return asked.utterance ?? asked;
  };

  // Null until the page has judged. The raw reward is the one without the penalty for time.
  waaRl.verdict = async (milliseconds) => {
    if (!begun) throw new Error("the page was replaced during the episode");
    await waaRl.advance(milliseconds);
    if (WOB_DONE_GLOBAL && !Number.isFinite(WOB_RAW_REWARD_GLOBAL)) {
      throw new Error(`the page gave the reward ${WOB_RAW_REWARD_GLOBAL}`);
    }
    return WOB_DONE_GLOBAL ? WOB_RAW_REWARD_GLOBAL : null;
  };
})();
