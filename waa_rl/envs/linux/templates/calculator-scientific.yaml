format: 1
app: calculator
instruction:
  - I need the $function of $number. Put the calculator in scientific mode, and leave the sum to me.
  - Switch to the scientific view, so that I can work out the $function of $number myself.
params:
  number: 2..89
  function: {one_of: [sine, cosine, tangent, logarithm]}
  mode: {one_of: [0, 2]}  # It starts in Basic Mode or in Paper Mode.
files:
  .config/galculator/galculator.conf: ['[general]', mode=$mode]
check:
  .config/galculator/galculator.conf:
    settings: {general/mode: 1}
expert:
  - click: View
    why: The calculator's modes are in the View menu.
  - click: Scientific Mode
    why: This is the mode that is asked for.
near_misses:
  - expert:
      - click: View
      - click: Paper Mode
