format: 1
app: calculator
instruction:
  - Calculate ($a + $b) × $c - $d.
  - Add $a and $b, multiply the sum by $c, and subtract $d. Leave the result on the display.
params:
  a, b: 11..99
  c: 2..9
  d: 10..30
  a1: = a // 10
  a2: = a % 10
  b1: = b // 10
  b2: = b % 10
  d1: = d // 10
  d2: = d % 10
  result: = (a + b) * c - d
allow: [general/mode, general/default_notation_mode, general/*_button_group]  # Any view of the calculator will do.
shows:
  any_of:
    - {role: text, line: $result}
    - {text: $result, in: {role: table cell, nth: -1}}  # the last line of Paper Mode
expert:
  - click: {role: toggle button, name: (}
    why: The sum comes first, so I open a bracket.
  - click: {role: toggle button, name: $a1}
    why: I enter $a, beginning with $a1.
  - click: {role: toggle button, name: $a2}
    why: $a2 completes $a.
  - click: {role: toggle button, name: +}
    why: Next comes the plus sign.
  - click: {role: toggle button, name: $b1}
    why: I enter $b, beginning with $b1.
  - click: {role: toggle button, name: $b2}
    why: $b2 completes $b.
  - click: {role: toggle button, name: )}
    why: The sum is complete, so I close the bracket.
  - click: {role: toggle button, name: "*"}
    why: The star multiplies the sum.
  - click: {role: toggle button, name: $c}
    why: The factor is $c.
  - click: {role: toggle button, name: "-"}
    why: What remains is to subtract $d.
  - click: {role: toggle button, name: $d1}
    why: I enter $d, beginning with $d1.
  - click: {role: toggle button, name: $d2}
    why: $d2 completes $d.
  - click: {role: toggle button, name: "="}
    why: The equals key shows the result.
near_misses:
  - skip: [1, 7]
