title: Mousepad
command: mousepad
packages: {mousepad: bin/mousepad}
opens: {.txt: text/plain}
windows:
  command: notepad.exe  # Windows would ask which program to use, once several have registered for text files.
learn_noise: false
noise:
  paths:
    - .config/Mousepad/accels.scm
    - .local/share/Mousepad
    - .config/enchant
  settings:
    .config/glib-2.0/settings/keyfile:
      noise:
        - org/xfce/mousepad/state/window
        - org/xfce/mousepad/state/search  # The options of the last search.
        - org/xfce/mousepad/state/application/session
