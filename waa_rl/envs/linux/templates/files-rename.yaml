format: 1
app: files
instruction:
  - Rename $old.txt to $new.txt.
  - Give the file $old.txt the name $new.txt.
  - The file $old.txt should be called $new.txt. Change its name.
params:
  old, new, a, b, c, d: word
  content: sentence
files:
  Documents/$old.txt: $content
  Documents/$a.txt: About the $a
  Documents/$b.txt: About the $b
  Documents/$c.txt: About the $c
  Documents/$d.txt: About the $d
open: Documents
check:
  Documents: {holds: [$new.txt, $a.txt, $b.txt, $c.txt, $d.txt]}
  Documents/$old.txt: absent
  Documents/$new.txt: {same_as: Documents/$old.txt}
expert:
  - right_click: $old.txt
    why: The file to rename is $old.txt, so I open its menu.
  - click: Rename
    why: The menu has a Rename entry.
  - type: "$new\n"
    why: The name is selected without its ending, so I type $new over it and confirm.
near_misses:
  - with: {old: $a}
  - with: {new: $new$new}
