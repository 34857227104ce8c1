format: 1
app: browser
instruction:
  - Open the page about $city in a new tab, and keep this one open.
  - I want the $city guide in a second tab, beside this list.
params:
  a, b, c, d: city
  city, other: {one_of: [[$a, $b], [$b, $c], [$c, $d], [$d, $a]]}
files:
  Documents/guides.html: |
    <title>Guides</title>
    <body style="font: 18px/2 sans-serif; margin: 2em">
    <h1>City guides</h1>
    <a href="$a.html">$a</a> · <a href="$b.html">$b</a> · <a href="$c.html">$c</a> · <a href="$d.html">$d</a>
  Documents/$a.html: <title>$a</title><h1>A weekend in $a</h1>
  Documents/$b.html: <title>$b</title><h1>A weekend in $b</h1>
  Documents/$c.html: <title>$c</title><h1>A weekend in $c</h1>
  Documents/$d.html: <title>$d</title><h1>A weekend in $d</h1>
open: Documents/guides.html
shows:
  - {role: page tab, name: Guides}
  - {name: $city, in: {role: page tab, nth: 2}}
  - {name: $city, in: {role: page tab, nth: -1}}  # so that opening every link does not pay
expert:
  - middle_click: {role: link, name: $city}
    why: A middle click opens the link to $city in a new tab.
near_misses:
  - with: {city: $other}
  - expert:
      - click: {role: link, name: $city}
  - expert:
      - middle_click: {role: link, name: $city}
      - middle_click: {role: link, name: $other}
