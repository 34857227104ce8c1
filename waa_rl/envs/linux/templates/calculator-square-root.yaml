format: 1
app: calculator
instruction:
  - Find the square root of $square with the calculator.
  - Show the square root of $square on the display.
params:
  root, other: 32..999
  square: = root * root
allow: [general/mode, general/default_notation_mode, general/*_button_group]  # Any view of the calculator will do.
shows:
  any_of:
    - {role: text, line: $root}
    - {text: $root, in: {role: table cell, nth: -1}}  # the last line of Paper Mode
expert:
  - type: $square
    why: The calculator takes digits from the keyboard, so I type $square.
  - click: {role: toggle button, name: sqrt}
    why: The sqrt key takes the root of what is displayed.
near_misses:
  - with: {root: $other}
  - skip: 2
