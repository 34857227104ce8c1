format: 1
app: files
instruction:
  - Copy $file.txt to the Downloads folder.
  - Put a copy of $file.txt in Downloads, and keep the original where it is.
params:
  file, a, b, c, d: word
  content: sentence
files:
  Documents/$file.txt: $content
  Documents/$a.txt: About the $a
  Documents/$b.txt: About the $b
  Documents/$c.txt: About the $c
  Documents/$d.txt: About the $d
open: Documents
check:
  Documents: {holds: [$file.txt, $a.txt, $b.txt, $c.txt, $d.txt]}
  Downloads: {holds: [$file.txt]}
  Downloads/$file.txt: {same_as: Documents/$file.txt}
expert:
  - click: $file.txt
    why: I select $file.txt, the file to copy.
  - key: ctrl+c
    why: Ctrl+C copies it.
  - click: Downloads
    why: Downloads is in the side pane.
  - key: ctrl+v
    why: Downloads is open, so I paste the copy.
near_misses:
  - with: {file: $a}
