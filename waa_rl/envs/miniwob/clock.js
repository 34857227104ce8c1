// The page's time stands still but for `waaRl.advance`. So a slow model sees what a fast one would, an animation
// costs no waiting, and equal actions give equal screens.
window.waaRl = (() => {
  const START = Date.UTC(2017, 2, 1, 12);
  const FRAME = 16;
  const timers = new Map();
  const realTimeout = window.setTimeout.bind(window);
  let now = 0;
  let lastId = 0;

  function schedule(callback, delay, args, repeats) {
    const wait = Math.max(1, Number(delay) || 0);
    const run = typeof callback === "function" ? () => callback.apply(window, args) : () => window.eval(callback);
    timers.set(++lastId, { due: now + wait, wait, repeats, run });
    return lastId;
  }

  window.setTimeout = (callback, delay, ...args) => schedule(callback, delay, args, false);
  window.setInterval = (callback, delay, ...args) => schedule(callback, delay, args, true);
  window.requestAnimationFrame = (callback) => schedule(() => callback(now), FRAME, [], false);
  window.webkitRequestAnimationFrame = window.requestAnimationFrame;
  window.clearTimeout = window.clearInterval = window.cancelAnimationFrame = (id) => void timers.delete(id);
  performance.now = () => now;
  Date.now = () => START + now;
  window.Date = new Proxy(Date, {
    construct: (Real, args) => new Real(...(args.length ? args : [START + now])),
    apply: (Real) => new Real(START + now).toString(),
  });

  function nextDue(end) {
    let first = null;
    for (const entry of timers) if (entry[1].due <= (first ? first[1].due - 1 : end)) first = entry;
    return first;
  }

  async function advance(milliseconds) {
    const end = now + milliseconds;
    for (let entry; (entry = nextDue(end)); ) {
      const [id, timer] = entry;
      now = timer.due;
      if (timer.repeats) timer.due += timer.wait;
      else timers.delete(id);
      try {
        timer.run();
      } catch (error) {
        reportError(error);
      }
      await null; // promises that the timer settled
    }
    now = end;
    for (let index = 0; index < frames.length; index++) await frames[index].waaRl?.advance(milliseconds);
    // CSS keeps the real time, so its transitions are skipped, and what would run for ever is stopped.
    for (const animation of document.getAnimations()) {
      if (animation.effect.getComputedTiming().endTime === Infinity) animation.cancel();
      else animation.finish();
    }
    void document.documentElement.offsetHeight; // laying the page out is what requests its icons
  }

  return { advance, pause: (milliseconds) => new Promise((resume) => realTimeout(resume, milliseconds)) };
})();
