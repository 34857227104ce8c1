format: 1
app: browser
instruction:
  - Unlock the $door door by holding its button down until it says so.
  - Press and hold the button of the $door door for two seconds, to unlock it.
params:
  a, b, c: word
  door, other: {one_of: [[$a, $b], [$b, $c], [$c, $a]]}
files:
  Documents/doors.html: |
    <title>Doors</title>
    <body style="font: 18px/2 sans-serif; margin: 2em">
    <h1>Doors</h1>
    <p>Hold a button for two seconds.
    <p><button>$a</button> <button>$b</button> <button>$c</button>
    <h2>All locked</h2>
    <script>
      const unlocked = new Set();
      let timer;
      onmouseup = () => clearTimeout(timer);
      for (const button of document.querySelectorAll("button"))
        button.onmousedown = () => timer = setTimeout(() => {
          unlocked.add(button.textContent);
          document.querySelector("h2").textContent = "Unlocked: " + [...unlocked].join(", ");
        }, 2000);
    </script>
open: Documents/doors.html
shows:
  - {role: heading, name: "Unlocked: $door"}
expert:
  - mouse_down: {role: button, name: $door}
    why: I press the button of the $door door and keep it down.
  - wait: 2
    why: It has to be held for two seconds.
  - mouse_up: {role: button, name: $door}
    why: The page says that the door is unlocked, so I let go.
near_misses:
  - with: {door: $other}
  - expert:
      - click: {role: button, name: $door}
