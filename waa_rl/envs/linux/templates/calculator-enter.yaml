format: 1
app: calculator
instruction:
  - Enter $number on the calculator.
  - Make the display show $number.
params:
  number, other: 102..987
  hundreds: = number // 100
  tens: = number // 10 % 10
  ones: = number % 10
allow: [general/mode, general/default_notation_mode, general/*_button_group]  # Any view of the calculator will do.
shows:
  any_of:
    - {role: text, line: $number}
    - {text: $number, in: {role: table cell, nth: -1}}  # the last line of Paper Mode
expert:
  - click: {role: toggle button, name: $hundreds}
    why: The first digit of $number is $hundreds.
  - click: {role: toggle button, name: $tens}
    why: The second digit is $tens.
  - click: {role: toggle button, name: $ones}
    why: The last digit is $ones.
near_misses:
  - with: {number: $other}
