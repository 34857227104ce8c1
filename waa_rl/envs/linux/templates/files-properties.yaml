format: 1
app: files
instruction:
  - Show the properties of $file.txt.
  - Open the Properties window for the file $file.txt.
params:
  file, a, b, c, d, e: word
files:
  Documents/$file.txt: About the $file
  Documents/$a.txt: About the $a
  Documents/$b.txt: About the $b
  Documents/$c.txt: About the $c
  Documents/$d.txt: About the $d
  Documents/$e.txt: About the $e
open: Documents
check:
  Documents: {holds: [$file.txt, $a.txt, $b.txt, $c.txt, $d.txt, $e.txt]}
shows:
  - {role: dialog, name: $file.txt - Properties}
expert:
  - right_click: $file.txt
    why: The menu of $file.txt leads to its properties.
  - click: Properties
    why: Properties is the menu's last entry.
near_misses:
  - with: {file: $a}
  - skip: 2
