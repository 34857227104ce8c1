# LibreOffice Calc and Writer share one profile.
paths:
  - .config/libreoffice
settings:
  .config/libreoffice/4/user/registrymodifications.xcu:
    defaults: libreoffice
    # The rest holds recent files, the places of windows, toolbars and side panes, and the last entries of dialogs.
    only:
      - org.openoffice.Office.Calc/Calculate
      - org.openoffice.Office.Calc/Content
      - org.openoffice.Office.Calc/Grid/Option
      - org.openoffice.Office.Calc/Input
      - org.openoffice.Office.Calc/Layout/Line
      - org.openoffice.Office.Calc/Layout/Window
      - org.openoffice.Office.Writer/AutoFunction
      - org.openoffice.Office.Writer/Content
      - org.openoffice.Office.Writer/Cursor
      - org.openoffice.Office.Writer/Grid/Option
      - org.openoffice.Office.Writer/Layout/Line
      - org.openoffice.Office.Writer/Layout/Window/*Ruler*
      - org.openoffice.Office.Common/Accessibility
      - org.openoffice.Office.Common/AutoCorrect
      - org.openoffice.Office.Common/Help
      - org.openoffice.Office.Common/Misc/ShowTipOfTheDay
      - org.openoffice.Office.Common/Misc/Symbol*
      - org.openoffice.Office.Common/Save
      - org.openoffice.Office.Common/Security
      - org.openoffice.Office.Linguistic/SpellChecking
      - org.openoffice.Office.Recovery/AutoSave
      - org.openoffice.Office.UI.ToolbarMode/ActiveWriter
      - org.openoffice.Office.UI.ToolbarMode/ActiveCalc
      - org.openoffice.UserProfile
    noise:
      - org.openoffice.Office.Calc/Input/LastFunctions
