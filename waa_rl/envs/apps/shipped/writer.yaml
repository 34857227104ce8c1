like: spreadsheet  # They share one profile.
title: LibreOffice Writer
command: /usr/lib/libreoffice/program/soffice.bin --norestore --nologo --writer
packages:
  libreoffice-writer: lib/libreoffice/program/libswuilo.so
  libreoffice-gtk3: lib/libreoffice/program/libvclplug_gtk3lo.so
opens:
  .docx: application/vnd.openxmlformats-officedocument.wordprocessingml.document
windows: {}
learn_noise: false
