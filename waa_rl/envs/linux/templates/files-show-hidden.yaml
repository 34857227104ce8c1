format: 1
app: files
instruction:
  - Make the file manager show hidden files.
  - I cannot see the files whose names begin with a dot. Show them.
params:
  a, b, c: word
files:
  Documents/$a.txt: About the $a
  Documents/$b.txt: About the $b
  Documents/.$c: About the $c
open: Documents
check:
  Documents: {holds: [$a.txt, $b.txt]}
  .config/xfce4/xfconf/xfce-perchannel-xml/thunar.xml:
    settings: {last-show-hidden: true}
expert:
  - click: View
    why: What the file manager displays is set in the View menu.
  - click: Show Hidden Files
    why: Show Hidden Files is not ticked, so I tick it.
near_misses:
  - expert:
      - click: View
      - click: Reload
