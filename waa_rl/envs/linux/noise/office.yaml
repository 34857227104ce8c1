# LibreOffice Calc and Writer share one profile.
paths:
  - .config/libreoffice
settings:
  .config/libreoffice/4/user/registrymodifications.xcu:
    defaults: libreoffice
    # The rest holds recent files, the places of windows, toolbars and side panes, and the last entries of dialogs.
    only:
      - org.openoffice.Office.Calc
      - org.openoffice.Office.Writer
      - org.openoffice.Office.Common
      - org.openoffice.Office.Linguistic/SpellChecking
      - org.openoffice.Office.Recovery/AutoSave
      - org.openoffice.Office.UI.ToolbarMode/ActiveWriter
      - org.openoffice.Office.UI.ToolbarMode/ActiveCalc
      - org.openoffice.UserProfile
    noise:
      - org.openoffice.Office.Calc/Input/LastFunctions
      - org.openoffice.Office.Calc/Dialogs
      - org.openoffice.Office.Calc/Layout/Zoom
      - org.openoffice.Office.Writer/Layout/Zoom
      - org.openoffice.Office.Writer/Layout/ViewLayout
      - org.openoffice.Office.Writer/Navigator
      - org.openoffice.Office.Common/History
      - org.openoffice.Office.Common/Misc/LastTipOfTheDay*
      - org.openoffice.Office.Common/Misc/FilePicker*
      - org.openoffice.Office.Common/Path
      - org.openoffice.Office.Common/RecentCharacters
      - org.openoffice.Office.Common/SearchOptions
      - org.openoffice.Office.Common/StylesAndFormatting
      - org.openoffice.Office.Common/UserColors
      - org.openoffice.Office.Common/Filter
