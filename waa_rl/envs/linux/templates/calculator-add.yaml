format: 1
app: calculator
instruction:
  - Work out $a plus $b on the calculator.
  - What is $a + $b? Leave the result on the display.
params:
  a, b, other: 12..98
  a1: = a // 10
  a2: = a % 10
  b1: = b // 10
  b2: = b % 10
  result: = a + b
allow: [general/mode, general/default_notation_mode, general/*_button_group]  # Any view of the calculator will do.
shows:
  any_of:
    - {role: text, line: $result}
    - {text: $result, in: {role: table cell, nth: -1}}  # the last line of Paper Mode
expert:
  - click: {role: toggle button, name: $a1}
    why: I enter $a, beginning with $a1.
  - click: {role: toggle button, name: $a2}
    why: $a2 completes $a.
  - click: {role: toggle button, name: +}
    why: The plus sign adds.
  - click: {role: toggle button, name: $b1}
    why: I enter $b, beginning with $b1.
  - click: {role: toggle button, name: $b2}
    why: $b2 completes $b.
  - click: {role: toggle button, name: "="}
    why: The equals key shows the sum.
near_misses:
  - with: {b: $other}
