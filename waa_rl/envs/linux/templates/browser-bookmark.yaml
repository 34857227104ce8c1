format: 1
app: browser
instruction:
  - Bookmark this page under the name $label.
  - Add a bookmark for this page, and call it $label.
params:
  label, other: word
  city: city
files:
  Documents/guide.html: <title>$city</title><h1>A weekend in $city</h1>
open: Documents/guide.html
check:
  .config/chromium/Default/Bookmarks:
    settings:
      file://$home/Documents/guide.html: $label
expert:
  - click: Bookmark this tab
    why: The star in the address bar bookmarks the page.
  - type: $label
    why: The bookmark's name is selected, so I type $label over it.
  - click: {role: button, name: Done}
    why: The name is right, so I confirm.
near_misses:
  - with: {label: $other}
