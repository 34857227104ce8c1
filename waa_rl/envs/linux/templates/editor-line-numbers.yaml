format: 1
app: editor
instruction:
  - Show line numbers in the editor.
  - Turn on line numbers.
  - I want to see the number of each line in the margin.
params:
  file: word
  first, second: sentence
files:
  Documents/$file.txt: |
    $first
    $second
open: Documents/$file.txt
check:
  .config/glib-2.0/settings/keyfile:
    settings: {org/xfce/mousepad/preferences/view/show-line-numbers: true}
expert:
  - click: View
    why: What the editor displays is set in the View menu.
  - click: Line Numbers
    why: Line Numbers is not ticked, so I tick it.
near_misses:
  - expert:
      - click: Document
      - click: Word Wrap
