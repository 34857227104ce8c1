format: 1
app: editor
instruction:
  - Turn on word wrap.
  - Switch on word wrap for this document.
  - Long lines run out of the window. Use word wrap.
params:
  file: word
  first, second, third, fourth: sentence
files:
  Documents/$file.txt: |
    $first $second $third $fourth
open: Documents/$file.txt
check:
  .config/glib-2.0/settings/keyfile:
    settings: {org/xfce/mousepad/preferences/view/word-wrap: true}
expert:
  - click: Document
    why: Word Wrap is in the Document menu.
  - click: Word Wrap
    why: Word Wrap is not ticked, so I tick it.
near_misses:
  - expert:
      - click: View
      - click: Line Numbers
