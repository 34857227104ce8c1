title: Thunar
command: thunar
packages: {thunar: bin/thunar}
opens: {/: inode/directory}
windows: {}
profile:
  # The status bar would show free space, which varies. The icon view has no accessibility tree.
  .config/xfce4/xfconf/xfce-perchannel-xml/thunar.xml: |
    <?xml version="1.0" encoding="UTF-8"?>
    <channel name="thunar" version="1.0">
      <property name="last-statusbar-visible" type="bool" value="false"/>
      <property name="last-view" type="string" value="ThunarDetailsView"/>
    </channel>
learn_noise: false
noise:
  paths:
    - .config/Thunar/accels.scm
    - .config/Thunar/renamerrc
    - .config/xfce4/xfconf/xfce-perchannel-xml/*.new
  settings:
    .config/xfce4/xfconf/xfce-perchannel-xml/thunar.xml:
      noise:
        - last-window-*
        - last-*separator-position
        - last-details-view-column-widths
        - last-tabs-*
        - last-focused-tab-*
        - misc-show-about-templates
      defaults:  # of Thunar 4.18
        default-view: void
        last-compact-view-zoom-level: THUNAR_ZOOM_LEVEL_25_PERCENT
        last-details-view-column-order: THUNAR_COLUMN_NAME,THUNAR_COLUMN_SIZE,THUNAR_COLUMN_SIZE_IN_BYTES,THUNAR_COLUMN_TYPE,THUNAR_COLUMN_DATE_MODIFIED
        last-details-view-fixed-columns: false
        last-details-view-visible-columns: THUNAR_COLUMN_DATE_MODIFIED,THUNAR_COLUMN_NAME,THUNAR_COLUMN_SIZE,THUNAR_COLUMN_TYPE
        last-details-view-zoom-level: THUNAR_ZOOM_LEVEL_38_PERCENT
        last-icon-view-zoom-level: THUNAR_ZOOM_LEVEL_100_PERCENT
        last-image-preview-visible: false
        last-location-bar: ThunarLocationEntry
        last-menubar-visible: true
        last-restore-tabs: false
        last-show-hidden: false
        last-side-pane: ThunarShortcutsPane
        last-sort-column: THUNAR_COLUMN_NAME
        last-sort-order: GTK_SORT_ASCENDING
        last-statusbar-visible: true
        last-toolbar-item-order: '0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16'
        last-toolbar-visible-buttons: '0,1,1,1,1,0,0,0,0,0,0,0,0,0,1,0,1'
        last-view: ThunarIconView
        misc-always-show-tabs: false
        misc-case-sensitive: false
        misc-change-window-icon: true
        misc-compact-view-max-chars: 100
        misc-confirm-close-multiple-tabs: true
        misc-date-custom-style: '%Y-%m-%d %H:%M:%S'
        misc-date-style: THUNAR_DATE_STYLE_SIMPLE
        misc-directory-specific-settings: false
        misc-exec-shell-scripts-by-default: false
        misc-file-size-binary: true
        misc-folder-item-count: THUNAR_FOLDER_ITEM_COUNT_NEVER
        misc-folders-first: true
        misc-full-path-in-tab-title: false
        misc-full-path-in-window-title: false
        misc-highlighting-enabled: false
        misc-horizontal-wheel-navigates: false
        misc-image-preview-mode: THUNAR_IMAGE_PREVIEW_MODE_EMBEDDED
        misc-image-size-in-statusbar: false
        misc-middle-click-in-tab: false
        misc-open-new-window-as-tab: false
        misc-open-new-windows-in-split-view: false
        misc-parallel-copy-mode: THUNAR_PARALLEL_COPY_MODE_ONLY_LOCAL
        misc-recursive-permissions: THUNAR_RECURSIVE_PERMISSIONS_ASK
        misc-recursive-search: THUNAR_RECURSIVE_SEARCH_ALWAYS
        misc-remember-geometry: true
        misc-show-delete-action: true
        misc-single-click-timeout: 500
        misc-single-click: false
        misc-small-toolbar-icons: false
        misc-status-bar-active-info: 15
        misc-switch-to-new-tab: true
        misc-tab-close-middle-click: true
        misc-text-beside-icons: false
        misc-thumbnail-draw-frames: false
        misc-thumbnail-max-file-size: 0
        misc-thumbnail-mode: THUNAR_THUMBNAIL_MODE_ONLY_LOCAL
        misc-transfer-use-partial: THUNAR_USE_PARTIAL_MODE_DISABLED
        misc-transfer-verify-file: THUNAR_VERIFY_FILE_MODE_DISABLED
        misc-undo-redo-history-size: 10
        misc-vertical-split-pane: false
        misc-volume-management: true
        shortcuts-icon-emblems: true
        shortcuts-icon-size: THUNAR_ICON_SIZE_24
        tree-icon-emblems: true
        tree-icon-size: THUNAR_ICON_SIZE_16
