# What GTK, GLib and the desktop write in any application.
paths:
  - .cache
  - .dbus
  - .gnupg
  - .pki
  - .config/dconf
  - .config/openbox
  - .local/share/applications
  - .local/share/mime
  - .local/share/pki
  - .local/share/recently-used.xbel*
  - .local/share/Trash  # To put a file in the trash is to delete it.
  - .local/state
settings:
  .config/QtProject.conf:
    noise: [FileDialog]
  .config/glib-2.0/settings/keyfile:
    defaults: gsettings
    noise: [org/gtk/settings]  # The dialogs for files and colours keep their size, order and last choice there.
  .config/mimeapps.list:
    noise: [Added Associations]  # Open With notes each application that it has started.
