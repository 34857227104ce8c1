format: 1
app: files
instruction:
  - Move $file.txt into the folder $folder.
  - Put $file.txt in $folder, leaving no copy behind.
params:
  file, folder, a, b, c, d: word
  content: sentence
files:
  Documents/$file.txt: $content
  Documents/$a.txt: About the $a
  Documents/$b.txt: About the $b
  Documents/$folder/:
  Documents/$c/:
  Documents/$d/:
open: Documents
check:
  Documents: {holds: [$a.txt, $b.txt, $folder, $c, $d]}
  Documents/$file.txt: absent
  Documents/$folder/$file.txt: {same_as: Documents/$file.txt}
expert:
  - click: $file.txt
    why: I select $file.txt, the file to move.
  - drag: $file.txt
    to: $folder
    why: Dragging $file.txt onto $folder moves it there.
near_misses:
  - with: {folder: $c}
