format: 1
app: calculator
instruction:
  - Put the calculator in scientific mode.
  - Switch to the scientific view.
shows:
  - {role: toggle button, name: sin}
expert:
  - click: View
    why: The calculator's modes are in the View menu.
  - click: Scientific Mode
    why: This is the mode that is asked for.
near_misses:
  - expert:
      - click: View
      - click: Paper Mode
