format: 1
app: browser
instruction:
  - Download the report for $city.
  - Get me the $city report from this page.
params:
  a, b, c, d, e: city
  city, other: {one_of: [[$a, $b], [$b, $c], [$c, $d], [$d, $e], [$e, $a]]}
files:
  Documents/reports.html: |
    <title>Reports</title>
    <body style="font: 18px/2 sans-serif; margin: 2em">
    <h1>Reports</h1>
    <a download="$a.txt" href="data:,$a">$a</a><br>
    <a download="$b.txt" href="data:,$b">$b</a><br>
    <a download="$c.txt" href="data:,$c">$c</a><br>
    <a download="$d.txt" href="data:,$d">$d</a><br>
    <a download="$e.txt" href="data:,$e">$e</a>
open: Documents/reports.html
check:
  Downloads: {holds: [$city.txt]}
  Downloads/$city.txt: {text: $city}
expert:
  - click: {role: link, name: $city}
    why: The link named $city downloads that report.
near_misses:
  - with: {city: $other}
