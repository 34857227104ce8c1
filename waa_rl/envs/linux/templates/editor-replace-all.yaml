format: 1
app: editor
instruction:
  - Replace every "$old" with "$new", and save the file.
  - $old has handed everything over to $new. Change the name throughout this file and save it.
params:
  old, new, other: name
  a, b, c: city
  file: word
files:
  Documents/$file.txt: |
    $old flies to $a.
    $other meets $old in $b.
    The office in $c expects $old.
open: Documents/$file.txt
check:
  Documents/$file.txt:
    text: |
      $new flies to $a.
      $other meets $new in $b.
      The office in $c expects $new.
expert:
  - click: Search
    why: The Search menu has Find and Replace.
  - click: Find and Replace
    why: This opens the dialog for replacing text.
  - type: $old
    why: The search field has the focus, so I type $old.
  - click: {role: text, nth: 2, in: {role: dialog}}
    why: The second field takes the replacement.
  - type: $new
    why: The replacement is $new.
  - click: {role: check box, name: Replace all in}
    why: Every occurrence must change, so I tick this box.
  - click: {role: button, name: Replace All}
    why: This replaces them all.
  - click: {role: button, name: Close}
    why: The text has changed, so I close the dialog.
  - key: ctrl+s
    why: Ctrl+S saves the file.
near_misses:
  - with: {old: $other}
