format: 1
app: editor
instruction:
  - Set the editor's tab size to $size.
  - Make a tab $size characters wide.
params:
  size, other: [[2, 3], [3, 4], [4, 2]]
  file: word
  content: sentence
files:
  Documents/$file.txt: $content
open: Documents/$file.txt
check:
  .config/glib-2.0/settings/keyfile:
    settings: {org/xfce/mousepad/preferences/view/tab-width: [$size, uint32 $size]}
expert:
  - click: Document
    why: The tab size is in the Document menu.
  - move: Tab Size
    why: Pointing at Tab Size opens its submenu.
  - click: {role: menu item, name: $size}
    why: The submenu offers $size.
near_misses:
  - with: {size: $other}
