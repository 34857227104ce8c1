format: 1
app: browser
instruction:
  - At the end of the terms, choose the $plan plan.
  - Read to the bottom of this page, and pick the plan called $plan.
params:
  a, b, c: word
  length: 900..1800
  plan, other: {one_of: [[$a, $b], [$b, $c], [$c, $a]]}
files:
  Documents/terms.html: |
    <title>Terms</title>
    <body style="font: 18px/2 sans-serif; margin: 2em">
    <h1>Terms</h1>
    <div style="height: ${length}px; background: repeating-linear-gradient(#ddd 0 12px, #fff 12px 36px)"></div>
    <p onclick="if (event.target.value) document.title = 'Plan: ' + event.target.value">
      <input type="button" value="$a"> <input type="button" value="$b"> <input type="button" value="$c">
open: Documents/terms.html
shows:
  - {role: page tab, name: "Plan: $plan"}
expert:
  - scroll: down
    on: {role: document web}
    notches: 20
    why: The plans are at the end of a long page, so I scroll down.
  - click: {role: button, name: $plan}
    why: The button for $plan is now in view.
near_misses:
  - with: {plan: $other}
