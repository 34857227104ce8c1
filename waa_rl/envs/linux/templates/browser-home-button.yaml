format: 1
app: browser
instruction:
  - Make the browser show its Home button.
  - Add the Home button to the browser's toolbar.
params:
  city: city
files:
  Documents/guide.html: <title>$city</title><h1>A weekend in $city</h1>
open: Documents/guide.html
check:
  .config/chromium/Default/Preferences:
    settings: {browser/show_home_button: true}
expert:
  - click: {role: entry, name: Address and search bar}
    why: The address bar is the quickest way to the settings.
  - type: "chrome://settings/appearance\n"
    why: The Home button is among the settings for appearance.
  - click: {role: toggle button, name: Show home button}
    why: The switch for the Home button is off, so I turn it on.
near_misses:
  - skip: 3
