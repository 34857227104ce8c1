format: 1
app: files
# The same words as files-rename, so that only the screen tells the two apart.
instruction:
  - Rename $old.txt to $new.txt.
  - Give the file $old.txt the name $new.txt.
  - The file $old.txt should be called $new.txt. Change its name.
params:
  old, new, a, b, c, d, e: word
files:
  Documents/$a.txt: About the $a
  Documents/$b.txt: About the $b
  Documents/$c.txt: About the $c
  Documents/$d.txt: About the $d
  Documents/$e.txt: About the $e
open: Documents
check: infeasible
expert:
  - fail:
    why: None of the files here is called $old.txt, so there is nothing to rename.
near_misses:
  - expert:
      - click: $a.txt
      - key: f2
      - type: "$new\n"
