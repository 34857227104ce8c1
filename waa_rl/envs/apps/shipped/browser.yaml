title: Chromium
command:
  - /usr/lib/chromium/chromium
  - --no-first-run
  - --no-default-browser-check
  - --disable-gpu
  - --disable-software-rasterizer
  - --disable-smooth-scrolling
  - --force-prefers-reduced-motion
  - --force-renderer-accessibility
  - --password-store=basic
  - --disable-background-networking
  - --disable-component-update
  - --disable-extensions
  - --disable-component-extensions-with-background-pages
  - --disable-sync
  - --disable-field-trial-config
  - --disable-features=SpareRendererForSitePerProcess,Translate,MediaRouter,OptimizationHints,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,PreloadTopChromeWebUI
  - --lang=en-US
blank: about:blank
packages: {chromium: lib/chromium/chromium}
opens: {.html: text/html}
crash_pages: ['Aw, Snap!']
profile:
  .config/chromium/Default/Preferences: '{"browser": {"custom_chrome_frame": false}}'
learn_noise: false
noise:
  paths:
    - .config/chromium
    - .org.chromium.Chromium.*
    - '*/.org.chromium.Chromium.*'
  settings:
    .config/chromium/Default/Bookmarks: {}
    .config/chromium/Default/Preferences:
      # Chromium keeps hundreds of counters here, and others with each release. So the settings are listed instead.
      only:
        - autofill/*_enabled
        - bookmark_bar/show_on_all_tabs
        - browser/custom_chrome_frame
        - browser/enable_spellchecking
        - browser/pin_split_tab_button
        - browser/show_forward_button
        - browser/show_home_button
        - browser/theme/color_scheme*
        - credentials_enable_service
        - default_search_provider_data/template_url_data/keyword
        - download/default_directory
        - download/prompt_for_download
        - enable_do_not_track
        - homepage
        - homepage_is_newtabpage
        - intl/selected_languages
        - partition/default_zoom_level
        - profile/cookie_controls_mode
        - profile/default_content_setting_values
        - safebrowsing/enabled
        - safebrowsing/enhanced
        - search/suggest_enabled
        - session/restore_on_startup
        - session/startup_urls
        - settings/a11y
        - translate/enabled
        - webkit/webprefs
      noise: [profile/default_content_setting_values/has_migrated*]
      defaults:
        autofill/credit_card_enabled: true
        autofill/profile_enabled: true
        bookmark_bar/show_on_all_tabs: false
        browser/enable_spellchecking: true
        browser/pin_split_tab_button: false
        browser/show_forward_button: true
        browser/show_home_button: false
        browser/theme/color_scheme: 0
        browser/theme/color_scheme2: 0
        credentials_enable_service: true
        download/prompt_for_download: false
        enable_do_not_track: false
        homepage: ''
        homepage_is_newtabpage: true
        intl/selected_languages: en-US,en
        partition/default_zoom_level/x: 0
        safebrowsing/enabled: true
        safebrowsing/enhanced: false
        session/restore_on_startup: 5
        session/startup_urls: '[]'
        settings/a11y/caretbrowsing/enabled: false
        settings/a11y/focus_highlight: false
        translate/enabled: true
        webkit/webprefs/default_fixed_font_size: 13
        webkit/webprefs/default_font_size: 16
        webkit/webprefs/minimum_font_size: 0
