# Attempts at the shipped templates, written as a template's steps.
# Each of `right` is an ordinary route that is not the expert's, and must earn 1.
# Each of `wrong` must earn 0, for a reason that holds the text after its name.

browser-bookmark:
  right:
    keyboard: [key: ctrl+d, type: "$label\n"]
    in the bookmarks bar: [key: ctrl+d, type: $label, type: "\t", key: up, click: {role: button, name: Done}]
  wrong:
    a second bookmark => about:blank: [key: ctrl+d, type: "$label\n", key: ctrl+l, type: "about:blank\n", key: ctrl+d, key: enter]
browser-download:
  right:
    after zooming out: [key: ctrl+-, click: {role: link, name: $city}, key: ctrl+j]
    Save Link As: [right_click: {role: link, name: $city}, click: Save link as, wait: 2, key: alt+s, wait: 1]
  wrong:
    twice => also holds: [click: {role: link, name: $city}, wait: 1, click: {role: link, name: $city}]
browser-form:
  right:
    keyboard:
      - click: {role: entry, name: Passenger}
      - type: "$who\t$city\t$bags"
      - click: {role: radio button, name: $seat}
      - type: "\t \t\t\n"
      - type: "\t\n"
browser-hold:
  right:
    a click first: [click: {role: button, name: $door}, mouse_down: {role: button, name: $door}, wait: 3]
browser-home-button:
  right:
    another switch on and off:
      - key: ctrl+l
      - type: "chrome://settings/appearance\n"
      - click: {role: toggle button, name: Show home button}
      - key: ctrl+shift+b
      - key: ctrl+shift+b
  wrong:
    a second setting => show_on_all_tabs:
      - key: ctrl+l
      - type: "chrome://settings/appearance\n"
      - click: {role: toggle button, name: Show home button}
      - key: ctrl+shift+b
browser-new-tab:
  right:
    context menu: [right_click: {role: link, name: $city}, key: down, key: enter]
browser-scroll:
  right:
    keyboard, and a menu left open: [key: end, click: {role: button, name: $plan}, key: alt+f]

calculator-add:
  right:
    paper mode: [click: View, click: Paper Mode, type: "$a+$b\n"]
    a menu left open over the display: [type: "$a+$b=", click: View]
  wrong:
    every operation in turn, on paper => shows no: [click: View, click: Paper Mode, type: "$a+$b\n$a*$b\n"]
    under another window => under another window: [type: "$a+$b=", click: Edit, click: Preferences]
calculator-brackets:
  right:
    keyboard: [type: "($a+$b)*$c-$d\n"]
calculator-enter:
  right:
    after a mistake: [type: '5', click: {role: toggle button, name: C}, type: $number]
calculator-multiply:
  right:
    scientific mode: [click: View, click: Scientific Mode, type: "$b*$a="]
calculator-scientific:
  right:
    a menu left open: [click: View, click: Scientific Mode, click: View]
    a look at the preferences: [click: View, click: Scientific Mode, click: Edit, click: Preferences]
  wrong:
    a second setting, and a menu left open => default_notation_mode:
      [click: View, click: Scientific Mode, click: Calculator, move: Notation modes, click: Formula Entry, click: View]
calculator-square-root:
  right:
    scientific mode: [click: View, click: Scientific Mode, type: $square, click: {role: toggle button, name: sqrt}]
calculator-subtract:
  right:
    keyboard, and a key still held: [type: "$a-$b\n", key_down: alt]

editor-delete-line:
  right:
    keyboard: [click: {role: word, name: $who}, key: home, key: shift+down, key: delete, click: File, click: Save]
editor-line-numbers:
  right:
    preferences: [click: Edit, click: Preferences, click: Show line numbers]
    another setting on and off:
      [click: Document, click: Word Wrap, click: Document, click: Word Wrap, click: View, click: Line Numbers]
editor-replace-all:
  right:
    retyped: [key: ctrl+a, type: "$new flies to $a.\n$other meets $new in $b.\n", type: The office in $c expects $new., key: ctrl+s]
editor-replace-word:
  right:
    with a byte order mark:
      [double_click: {role: word, name: $old}, type: $new, click: Document, click: Write Unicode BOM, key: ctrl+s]
    Save As over the original:
      [double_click: {role: word, name: $old}, type: $new, key: ctrl+shift+s, key: enter, click: {role: button, name: Replace}]
  wrong:
    a stray copy => copy.txt:
      [double_click: {role: word, name: $old}, type: $new, key: ctrl+s, key: ctrl+shift+s, type: "copy\n"]
editor-save-as:
  right:
    keyboard, with a byte order mark:
      [click: Document, click: Write Unicode BOM, key: ctrl+shift+s, key: ctrl+a, type: "$new.txt\n"]
editor-tab-size:
  right:
    by way of the default:
      - click: Document
      - move: Tab Size
      - click: {role: menu item, name: 8}
      - click: Document
      - move: Tab Size
      - click: {role: menu item, name: $size}
      - click: Document
editor-word-wrap:
  right:
    the default tab size chosen too:
      [click: Document, move: Tab Size, click: {role: menu item, name: 8}, key: alt+d, key: w, key: ctrl+f, type: a]
  wrong:
    both settings => show-line-numbers: [click: View, click: Line Numbers, click: Document, click: Word Wrap]

files-copy:
  right:
    context menu: [right_click: $file.txt, click: Copy, click: Downloads, click: Edit, click: Paste]
  wrong:
    a copy in the home folder too => is new:
      [click: $file.txt, key: ctrl+c, key: alt+up, key: ctrl+v, click: Downloads, key: ctrl+v]
files-delete:
  right:
    keyboard: [click: $doomed.txt, key: shift+delete, key: enter, click: File]
  wrong:
    moved away => Downloads: [click: $doomed.txt, key: ctrl+x, click: Downloads, key: ctrl+v]
    hidden by a new name => is new: [click: $doomed.txt, key: f2, type: ".x\n"]
files-delete-two:
  right:
    one after the other:
      [right_click: $first.txt, click: Delete, key: enter, click: $second.txt, key: delete, key: enter]
files-edit-note:
  right:
    keyboard, and the editor closed: [click: $file.txt, key: enter, key: ctrl+end, type: "$line\n", key: ctrl+s, key: ctrl+q]
files-gather:
  right:
    one after the other:
      - key: ctrl+shift+n
      - type: "$folder\n"
      - click: $first.txt
      - key: ctrl+x
      - right_click: $folder
      - click: Paste Into Folder
      - right_click: $second.txt
      - click: Cut
      - double_click: $folder
      - key: ctrl+v
files-move:
  right:
    cut and pasted: [click: $file.txt, key: ctrl+x, right_click: $folder, click: Paste Into Folder]
files-new-folder:
  right:
    keyboard, and a look at the preferences:
      [click: $parent, key: enter, key: ctrl+shift+n, type: "$new\n", click: Edit, click: Preferences]
  wrong:
    in a wrong folder too => is new:
      - double_click: $a
      - key: ctrl+shift+n
      - type: "$new\n"
      - key: alt+up
      - double_click: $parent
      - key: ctrl+shift+n
      - type: "$new\n"
files-open-folder:
  right:
    in a new window: [right_click: $wanted, click: Open in New Window]
    by its path, after a wrong one: [double_click: $a, key: ctrl+l, type: "$home/Documents/$wanted/\n", click: View]
  wrong:
    all at once => Thunar: [key: ctrl+a, key: enter, key: enter]
    a wrong one first, in a window of its own => open too:
      [right_click: $a, click: Open in New Window, key: ctrl+l, key: esc, key: ctrl+n, key: ctrl+l, type: "$home/Documents/$wanted/\n"]
    behind a new window => under another window: [double_click: $wanted, key: ctrl+n, key: alt+up]
files-properties:
  right:
    keyboard: [click: $file.txt, key: alt+enter]
files-rename:
  right:
    keyboard, with the hidden files shown and hidden: [key: ctrl+h, key: ctrl+h, click: $old.txt, key: f2, type: "$new\n"]
    in its properties: [click: $old.txt, key: alt+enter, key: ctrl+a, type: "$new.txt\n"]
  wrong:
    a setting that is written late => last-show-hidden: [click: $old.txt, key: f2, type: "$new\n", key: ctrl+h]
files-rename-missing:
  right:
    after a search: [key: ctrl+f, type: $old, {fail: }]
  wrong:
    after harming a file => is gone: [click: $a.txt, key: delete, key: enter, {fail: }]
files-show-hidden:
  right:
    keyboard, and a menu left open: [key: ctrl+h, click: View]

spreadsheet-add-row:
  right:
    keyboard, and the menu: [key: ctrl+down, key: down, type: "$who\t$city\t$score\n", click: {role: menu, name: File}, click: {role: menu item, name: Save}]
spreadsheet-bold-row:
  right:
    the whole row: [click: {cell: A$row}, key: shift+space, key: ctrl+b, key: ctrl+s]
  wrong:
    an empty cell too => E9/bold:
      [{drag: {cell: A$row}, to: {cell: C$row}}, key: ctrl+b, click: {cell: E9}, key: ctrl+b, key: ctrl+s]
spreadsheet-rename-sheet:
  right:
    after a look at the cell formats:
      [key: ctrl+1, key: esc, click: {role: menu, name: Sheet}, click: Rename Sheet, type: "$new\n", key: ctrl+s, click: {role: menu, name: Sheet}]
spreadsheet-set-cell:
  right:
    Save As over the original: [click: {cell: B$row}, key: f2, key: ctrl+a, type: "$hours\n", key: ctrl+shift+s, key: enter, click: {role: button, name: Yes}]
  wrong:
    as a percentage => number format: [click: {cell: B$row}, type: $hours, key: enter, key: up, key: ctrl+shift+5, key: ctrl+s]
    junk in an empty cell => D9: [click: {cell: B$row}, type: "$hours\n", click: {cell: D9}, type: "x\n", key: ctrl+s]
    a setting too => IsSpellAuto: [click: {cell: B$row}, type: "$hours\n", key: ctrl+s, key: shift+f7]
spreadsheet-total:
  right:
    by adding: [click: {cell: "${column}5"}, type: "=${column}2+${column}3+${column}4\n", key: ctrl+s]
  wrong:
    every column => 5 went from nothing: [click: {cell: B5}, type: "=SUM(B2:B4)\t=SUM(C2:C4)\t=SUM(D2:D4)\n", key: ctrl+s]

writer-bold:
  right:
    found by a search: [key: ctrl+f, type: "$who\n", key: esc, key: ctrl+b, key: ctrl+s]
  wrong:
    all in italics too => italic: [double_click: {role: word, name: $who}, key: ctrl+b, key: ctrl+a, key: ctrl+i, key: ctrl+s]
writer-centre:
  right:
    Save As over the original:
      [click: {role: word, name: $city}, key: ctrl+e, key: ctrl+shift+s, key: enter, click: {role: button, name: Yes}]
    the paragraph's dialog:
      [click: {role: word, name: $city}, click: {role: menu, name: Format}, click: Paragraph..., click: {role: page tab, name: Alignment}, click: {role: radio button, name: Center}, click: OK, key: ctrl+s]
    with the formatting marks on and off:
      [key: ctrl+f10, triple_click: {role: word, name: $city}, key: ctrl+e, key: ctrl+f10, key: ctrl+s]
writer-insert-line:
  right:
    before the next paragraph: [click: {role: word, name: $city}, key: down, key: home, type: "$line\n", key: ctrl+s]
writer-replace-word:
  right:
    Find and Replace:
      [key: ctrl+h, type: $old, key: alt+p, type: $new, click: {role: button, name: Replace All}, key: esc, key: esc, key: ctrl+s]

# The Windows templates have no expert. These routes show that real applications can earn their rewards.

calc-bold-header:
  right:
    the whole row: [key: shift+space, key: ctrl+b, key: ctrl+s]
calc-edit-cell:
  right:
    typed: [click: {cell: B$row}, type: "$count\n", key: ctrl+s]
calc-sort:
  right:
    menu: [click: {cell: B2}, click: {role: menu, name: Data}, click: {role: menu item, name: Sort Ascending}, key: ctrl+s]
calc-total:
  right:
    AutoSum: [click: {cell: B5}, key: alt+=, key: enter, key: ctrl+s]
explorer-copy:
  right:
    keyboard:
      [double_click: $who, click: $file.txt, key: ctrl+c, key: alt+up, double_click: Backup, key: ctrl+v]
explorer-delete:
  right:
    one after the other:
      [click: $who $a.txt, key: delete, key: enter, click: $who $b.txt, key: delete, key: enter]
explorer-move:
  right:
    cut and pasted: [click: $file.txt, key: ctrl+x, double_click: $to, key: ctrl+v]
explorer-new-folder:
  right:
    renamed afterwards:
      [double_click: $city, key: ctrl+shift+n, key: enter, click: New Folder, key: f2, type: "$new\n"]
explorer-rename:
  right:
    keyboard: [click: $old.txt, key: f2, type: "$new\n"]
notepad-append:
  right:
    with Windows line ends:
      [key: ctrl+end, type: $new, click: Document, move: Line Ending, click: DOS / Windows (CR LF), key: ctrl+s]
notepad-delete-line:
  right:
    keyboard: [click: {role: word, name: $b}, key: home, key: shift+down, key: delete, key: ctrl+s]
notepad-replace:
  right:
    word by word:
      - double_click: {role: word, name: $old}
      - type: $new
      - double_click: {role: word, name: $old}
      - type: $new
      - double_click: {role: word, name: $old}
      - type: $new
      - key: ctrl+s
notepad-save-as:
  right:
    with a byte order mark: [click: Document, click: Write Unicode BOM, key: ctrl+shift+s, type: "$new\n"]
writer-add-line:
  right:
    keyboard: [key: ctrl+end, type: "\n$new", key: ctrl+s]
writer-heading:
  right:
    keyboard: [key: ctrl+$level, key: ctrl+s]
writer-italic:
  right:
    keyboard: [click: {role: word, name: $who}, key: home, key: shift+end, key: ctrl+i, key: ctrl+s]
